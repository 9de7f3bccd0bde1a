// Row maps along a short outer axis. Each lane of a tile has a row of its own, so a reduction only
// combines tiles, and all stages run on a tile of rows while that is in cache.

#include "backends/cpu/rows/short_rows.hpp"

#include <cstring>
#include <deque>

#include "backends/cpu/map/interpreter.hpp"
#include "backends/cpu/rows/row_slot.hpp"
#include "backends/cpu/runtime/task_array.hpp"
#include "ir/row_stages.hpp"
#include "platform/thread_pool.hpp"

namespace plait::detail::cpu {
namespace {

/// A row is summed as one chain, so a longer one would lose accuracy.
constexpr std::int64_t longest_short_row = 64;
/// Fewer lanes spend more time starting than computing.
constexpr std::int64_t least_lanes = 16;
constexpr std::int64_t least_lane_work = 1 << 16;

const Bytecode& bytecode_of(const RowStages::Stage& stage) {
  return stage.program->attachment<BytecodeFor<OutputUse::stored>>();
}

/// Runs one stage on a tile of rows.
class LaneStage {
 public:
  LaneStage(const RowMap& map, const RowStages::Stage& stage, const std::vector<RowSlot>& slots,
            std::int64_t lanes, Prefetcher& prefetcher)
      : steps_(stage.is_per_row ? 1 : map.width()) {
    for (const int slot : stage.sources) add_operand(slots[slot]);
    for (const auto& [use, slot, output, is_product] : stage.results) {
      const DType dtype = slots[slot].array->dtype;
      if (use == RowStages::Use::store) {
        add_operand(slots[slot]);
      } else if (is_product) {
        totals_.push_back({&slots[slot], output, arithmetic_kernel(Op::multiply, dtype),
                           multiply_then_add_kernel(dtype)});
      } else {
        const Op op = use == RowStages::Use::row_sum ? Op::add : Op::maximum;
        totals_.push_back({&slots[slot], output, nullptr, arithmetic_kernel(op, dtype)});
      }
    }
    streaming_.resize(stage.results.size());
    std::ranges::fill(streaming_, nullptr);
    const Arrays arrays(arrays_);
    interpreter_.emplace(bytecode_of(stage), map.scalars, arrays.first(stage.sources.size()),
                         arrays.subspan(stage.sources.size()), strides_, lanes, &prefetcher);
  }

  void run(std::int64_t lanes) {
    interpreter_->forget_inputs();
    Loop::Offsets offsets;
    for (const RowSlot* operand : operands_) offsets.push_back(operand->offset);
    for (std::int64_t step = 0; step < steps_; ++step) {
      interpreter_->evaluate_and_store(offsets.data(), 0, lanes, streaming_.data());
      for (const Total& total : totals_) accumulate(total, step == 0, lanes);
      for (std::size_t i = 0; i < operands_.size(); ++i) offsets[i] += operands_[i]->column_step;
    }
  }

 private:
  struct Total {
    const RowSlot* slot;
    int output;
    /// For a sum of products, what gives the first. Otherwise it is null.
    TileKernel multiply;
    TileKernel combine;
  };

  void add_operand(const RowSlot& slot) {
    operands_.push_back(&slot);
    arrays_.push_back(slot.array);
    strides_.push_back(slot.row_step);
  }

  void accumulate(const Total& total, bool is_first, std::int64_t lanes) const {
    std::byte* totals = total.slot->data;
    const void* terms = interpreter_->result(total.output);
    if (total.multiply != nullptr) {
      const void* factors = interpreter_->result(total.output + 1);
      (is_first ? total.multiply : total.combine)(totals, terms, factors, totals, lanes);
    } else if (is_first) {
      std::memcpy(totals, terms, lanes * total.slot->itemsize);
    } else {
      total.combine(totals, totals, terms, nullptr, lanes);
    }
  }

  std::int64_t steps_;
  // The interpreter's operands: the sources, then the results that are stored.
  SmallVector<const RowSlot*, 16> operands_;
  SmallVector<const Array*, 16> arrays_;
  Loop::Offsets strides_;
  SmallVector<TileKernel, 8> streaming_;
  std::vector<Total> totals_;
  std::optional<Interpreter> interpreter_;
};

/// Runs all the stages on the rows from `begin` to `end`.
void run_lanes(const RowMap& map, const RowMap::Loops& loops, Arrays operands, std::int64_t begin,
               std::int64_t end) {
  const RowStages& split = RowStages::of(*map.rows, RowStages::Style::merged);
  std::int64_t lanes = std::min(end - begin, loops.rows.inner_size());
  for (const RowStages::Stage& stage : split.stages)
    lanes = std::min(lanes, bytecode_of(stage).tile);

  std::vector<RowSlot> slots;
  slots.reserve(operands.size() + split.temporaries.size());
  for (std::size_t i = 0; i < operands.size(); ++i)
    slots.push_back({operands[i], loops.rows.inner_stride(i), loops.columns.inner_stride(i)});
  std::deque<Array> temporaries;
  for (const auto& [dtype, extent] : split.temporaries) {
    const std::int64_t pitch = extent == Extent::row ? 0 : round_up(lanes, 16);
    const std::int64_t count = std::max(lanes, map.width() * pitch);
    temporaries.push_back(task_array(operands[0]->runtime(), {count}, dtype));
    slots.push_back({&temporaries.back(), 1, pitch});
  }
  // It has nothing to fetch, but keeps the interpreters from sharing the thread's scratch memory.
  Prefetcher prefetcher;
  std::deque<LaneStage> stages;
  for (const RowStages::Stage& stage : split.stages)
    stages.emplace_back(map, stage, slots, lanes, prefetcher);

  const auto run_rows = [&](const Loop::Offsets& offsets, std::int64_t length) {
    for (std::int64_t row = 0; row < length; row += lanes) {
      for (std::size_t i = 0; i < operands.size(); ++i)
        slots[i].offset = offsets[i] + row * slots[i].row_step;
      for (LaneStage& stage : stages) stage.run(std::min(lanes, length - row));
    }
  };
  loops.rows.for_each_run(begin, end, Loop::Offsets(operands.size(), 0), run_rows);
}

}  // namespace

bool map_rows_side_by_side(const RowMap& map, Arrays inputs, Arrays outputs) {
  if (map.width() > longest_short_row || map.rows->has_column_sums()) return false;
  const RowMap::Loops loops = map.loops(inputs, outputs);
  if (loops.rows.inner_size() < least_lanes) return false;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (std::abs(loops.rows.inner_stride(i)) > 1) return false;
  }
  SmallVector<const Array*, 16> operands(inputs.begin(), inputs.end());
  for (const Array* output : outputs) operands.push_back(output);
  constexpr std::int64_t tile = Bytecode::register_bytes / sizeof(float);
  parallel_ranges(
      loops.rows.count(), round_up(least_lane_work / map.width(), tile),
      [&](std::int64_t begin, std::int64_t end) { run_lanes(map, loops, operands, begin, end); });
  return true;
}

}  // namespace plait::detail::cpu
