// Row maps, such as norms and softmaxes, with cache blocking: all stages run on a few rows before
// the next rows are read. A stage runs in the fused row kernel if that knows its formula, and
// otherwise in the interpreter.

#include "backends/cpu/rows/map_rows.hpp"

#include <hwy/cache_control.h>

#include <deque>
#include <variant>

#include "backends/cpu/map/interpreter.hpp"
#include "backends/cpu/rows/fused_row.hpp"
#include "backends/cpu/rows/short_rows.hpp"
#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/runtime/task_array.hpp"
#include "backends/cpu/simd/simd_pairs.hpp"
#include "ir/row_stages.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/reduce.hpp"
#include "primitives/row_map.hpp"

namespace plait::detail::cpu {
namespace {

using Use = RowStages::Use;

/// Shorter rows spend more time starting than computing.
constexpr std::int64_t least_width = 16;
/// Longer rows do not stay in any cache, and there may be too few to share out.
constexpr std::int64_t most_width = 1 << 18;
constexpr std::int64_t batch_elements = 4096;
constexpr std::int64_t least_task_elements = 1 << 14;
/// The longest chain of additions to one column sum.
constexpr std::int64_t most_rows_in_part = 64;
constexpr std::size_t least_prefetched_bytes = 1 << 20;

bool runs_in_batches(const RowMap& map) {
  return map.is_along_last_axis() && map.width() >= least_width && map.width() <= most_width;
}

/// The per-row stages cost the same for any number of rows, so a row that is the only one read is
/// paired with another even if it fills a batch.
std::int64_t rows_in_batch(const RowMap& map, const RowMap::Loops& loops) {
  int streams = 0;
  for (std::size_t i = 0; i < map.rows->inputs.size(); ++i) {
    if (loops.rows.inner_stride(i) != 0 && loops.columns.inner_stride(i) != 0) ++streams;
  }
  const std::int64_t fitting = batch_elements / map.width();
  return fitting == 1 && streams == 1 ? 2 : std::max<std::int64_t>(fitting, 1);
}

/// What all threads share. A column output is replaced by its partial sums, [parts, width].
struct RowProblem {
  RowProblem(const RowMap& row_map, Arrays inputs, Arrays outputs)
      : map(row_map), loops(map.loops(inputs, outputs)) {
    for (const Array* input : inputs) operands.push_back(*input);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Array& output = *outputs[i];
      operands.push_back(map.rows->outputs[i] == Extent::column
                             ? Array::allocate(output.runtime(), {parts, map.width()},
                                               compute_type(output.dtype), map.function())
                             : output);
    }
  }

  const RowMap& map;
  const RowStages& split = RowStages::of(*map.rows, RowStages::Style::merged);
  RowMap::Loops loops;
  std::int64_t rows = loops.rows.count();
  std::int64_t batch_rows = std::min(rows_in_batch(map, loops), rows);
  /// The parts depend only on the shape, so column sums do not depend on the thread count.
  std::int64_t part_rows = map.rows->has_column_sums()
                               ? std::clamp<std::int64_t>(rows / 8, 4, most_rows_in_part)
                               : batch_rows;
  std::int64_t parts = ceil_div(rows, part_rows);
  /// The inputs, then the outputs.
  std::vector<Array> operands;
};

/// Runs any stage through the interpreter, on one thread.
class InterpretedStage {
 public:
  InterpretedStage(const RowProblem& problem, const RowStages::Stage& stage,
                   const std::vector<RowSlot>& slots, Prefetcher& prefetcher)
      : stage_(stage),
        bytecode_(stage.program->attachment<BytecodeFor<OutputUse::stored>>()),
        slots_(slots),
        prefetcher_(prefetcher),
        width_(problem.map.width()),
        tiles_(ceil_div(width_, bytecode_.tile)) {
    for (const int slot : stage.sources) add_operand(slot);
    for (const auto& [use, slot, output, is_product] : stage.results) {
      TileKernel fold = nullptr;
      const Array& array = *slots[slot].array;
      if (use == Use::store) {
        add_operand(slot);
        const bool streams = slots[slot].is_streamed && !stage.is_per_row;
        kernels_.push_back(streams ? streaming_copy_kernel() : nullptr);
      } else if (use == Use::column_sum) {
        kernels_.push_back(is_product ? multiply_then_add_kernel(array.dtype)
                                      : arithmetic_kernel(Op::add, array.dtype));
      } else {
        fold = fold_kernel(use == Use::row_sum ? Op::add : Op::maximum, array.dtype);
        kernels_.push_back(is_product ? dot_kernel(array.dtype) : fold);
      }
      folds_.push_back(fold);
    }
    tile_totals_.resize(stage.results.size() * tiles_);
    const Arrays arrays(arrays_);
    interpreter_.emplace(bytecode_, problem.map.scalars, arrays.first(stage.sources.size()),
                         arrays.subspan(stage.sources.size()), strides_,
                         stage.is_per_row ? problem.batch_rows : width_, &prefetcher);
  }

  /// How often one row advances the prefetcher.
  std::int64_t advances_per_row() const {
    const std::size_t reduced = stage_.results.size() + stage_.sources.size() - operands_.size();
    return stage_.is_per_row ? 0
                             : tiles_ * static_cast<std::int64_t>(bytecode_.calls.size() + reduced);
  }

  void run(std::int64_t rows) {
    interpreter_->forget_inputs();
    Loop::Offsets offsets;
    for (const RowSlot* operand : operands_) offsets.push_back(operand->offset);
    if (stage_.is_per_row) {
      return interpreter_->evaluate_and_store(offsets.data(), 0, rows, kernels_.data());
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      run_row(offsets.data(), row);
      for (std::size_t i = 0; i < operands_.size(); ++i) offsets[i] += operands_[i]->row_step;
    }
  }

 private:
  void add_operand(int number) {
    const RowSlot& slot = slots_[number];
    operands_.push_back(&slot);
    arrays_.push_back(slot.array);
    strides_.push_back(stage_.is_per_row ? slot.row_step : slot.column_step);
  }

  void run_row(const std::int64_t* offsets, std::int64_t row) {
    const std::size_t first_reduced = operands_.size() - stage_.sources.size();
    for (std::int64_t tile = 0; tile < tiles_; ++tile) {
      const std::int64_t start = tile * bytecode_.tile;
      const std::int64_t n = std::min(bytecode_.tile, width_ - start);
      interpreter_->evaluate_and_store(offsets, start, n, kernels_.data());
      for (std::size_t i = first_reduced; i < stage_.results.size(); ++i) {
        const auto [use, slot, output, is_product] = stage_.results[i];
        const void* terms = interpreter_->result(output);
        const void* factors = is_product ? interpreter_->result(output + 1) : nullptr;
        prefetcher_.advance();
        if (use == Use::column_sum) {
          std::byte* sums = slots_[slot].at(0, start);
          kernels_[i](sums, terms, is_product ? factors : sums, sums, n);
        } else {
          std::byte* total =
              tiles_ == 1 ? slots_[slot].at(row) : totals_of(i) + tile * slots_[slot].itemsize;
          kernels_[i](total, terms, factors, nullptr, n);
        }
      }
    }
    for (std::size_t i = first_reduced; i < stage_.results.size() && tiles_ > 1; ++i) {
      if (folds_[i] == nullptr) continue;
      folds_[i](slots_[stage_.results[i].slot].at(row), totals_of(i), nullptr, nullptr, tiles_);
    }
  }

  std::byte* totals_of(std::size_t result) {
    return reinterpret_cast<std::byte*>(&tile_totals_[result * tiles_]);
  }

  const RowStages::Stage& stage_;
  const Bytecode& bytecode_;
  const std::vector<RowSlot>& slots_;
  Prefetcher& prefetcher_;
  std::int64_t width_;
  std::int64_t tiles_;
  // The interpreter's operands: the sources, then the results that are stored.
  SmallVector<const RowSlot*, 16> operands_;
  SmallVector<const Array*, 16> arrays_;
  Loop::Offsets strides_;
  /// For each result, the kernel that streams, reduces or accumulates it.
  SmallVector<TileKernel, 8> kernels_;
  /// For each result, what combines the totals of a row's tiles, or null.
  SmallVector<TileKernel, 8> folds_;
  SmallVector<std::uint64_t, 32> tile_totals_;
  std::optional<Interpreter> interpreter_;
};

using StageRunner = std::variant<FusedRowKernel, InterpretedStage>;

/// This thread's memory for the runner of a stage. Freeing such large objects after each call would
/// make the heap shrink and grow again, which takes longer than a small map.
std::optional<StageRunner>& place_for_runner(std::size_t stage) {
  thread_local std::deque<std::optional<StageRunner>> places;
  while (places.size() <= stage) places.emplace_back();
  return places[stage];
}

/// Runs all the stages on one thread, and owns that thread's temporaries.
class Worker {
 public:
  explicit Worker(const RowProblem& problem) : problem_(problem) {
    const auto& [rows, columns] = problem.loops;
    for (std::size_t i = 0; i < problem.operands.size(); ++i) {
      const Array& array = problem.operands[i];
      slots_.push_back({&array, rows.inner_stride(i), columns.inner_stride(i),
                        problem.map.width() >= 256 && array.byte_count() >= least_streamed_bytes});
    }
    for (const auto& [dtype, extent] : problem.split.temporaries) {
      const bool is_row = extent == Extent::row;
      const std::int64_t pitch = is_row ? 1 : round_up(problem.map.width(), 16);
      temporaries_.push_back(
          task_array(problem.operands[0].runtime(), {problem.batch_rows * pitch}, dtype));
      slots_.push_back({&temporaries_.back(), pitch, is_row ? 0 : 1});
    }
    std::int64_t advances = 0;
    for (const RowStages::Stage& stage : problem.split.stages) {
      std::optional<StageRunner>& place = place_for_runner(stages_.size());
      const auto form = FusedRowForm::of(stage, slots_);
      StageRunner& runner = form ? place.emplace(std::in_place_type<FusedRowKernel>, *form,
                                                 problem.map.width(), prefetcher_)
                                 : place.emplace(std::in_place_type<InterpretedStage>, problem,
                                                 stage, slots_, prefetcher_);
      stages_.push_back(&runner);
      advances += std::visit([](const auto& last) { return last.advances_per_row(); }, runner);
    }
    std::int64_t bytes = 0;
    for (std::size_t i = 0; i < problem.map.rows->inputs.size(); ++i) {
      const RowSlot& slot = slots_[i];
      const bool is_large = slot.array->byte_count() > least_prefetched_bytes;
      if (!is_large || slot.column_step != 1 || slot.row_step == 0) continue;
      prefetched_.push_back(&slot);
      bytes += problem.map.width() * slot.itemsize;
    }
    lines_per_advance_ = ceil_div(bytes, cache_line * std::max<std::int64_t>(advances, 1));
  }

  /// Runs the rows from `begin` to `end`, which are one part of the column sums.
  void run(std::int64_t begin, std::int64_t end, std::int64_t part) {
    const RowProgram& program = *problem_.map.rows;
    Loop::Offsets origin(problem_.operands.size(), 0);
    for (std::size_t i = 0; i < program.outputs.size(); ++i) {
      if (program.outputs[i] != Extent::column) continue;
      const std::size_t operand = program.inputs.size() + i;
      const Array& partials = problem_.operands[operand];
      const std::size_t bytes = problem_.map.width() * partials.dtype.itemsize();
      origin[operand] = part * problem_.map.width();
      std::memset(partials.data() + part * bytes, 0, bytes);
    }
    problem_.loops.rows.for_each_run(
        begin, end, origin, [&](const Loop::Offsets& offsets, std::int64_t length) {
          for (std::int64_t row = 0; row < length; row += problem_.batch_rows) {
            for (std::size_t i = 0; i < offsets.size(); ++i) {
              slots_[i].offset = offsets[i] + row * slots_[i].row_step;
            }
            run_batch(std::min(problem_.batch_rows, length - row));
          }
        });
  }

  std::vector<std::optional<FusedRowKind>> passes() const {
    std::vector<std::optional<FusedRowKind>> kinds;
    for (std::size_t i = 0; i < stages_.size(); ++i) {
      if (problem_.split.stages[i].is_per_row) continue;
      const auto* fused = std::get_if<FusedRowKernel>(stages_[i]);
      kinds.push_back(fused != nullptr ? std::optional(fused->kind()) : std::nullopt);
    }
    return kinds;
  }

 private:
  void run_batch(std::int64_t rows) {
    // Only the first stage reads memory, so the next batch is fetched during all of them.
    prefetcher_.restart(lines_per_advance_);
    for (const RowSlot* slot : prefetched_) {
      const std::int64_t bytes = problem_.map.width() * slot->itemsize;
      const std::int64_t together = slot->row_step == problem_.map.width() ? rows : 1;
      for (std::int64_t row = rows; row < 2 * rows; row += together) {
        prefetcher_.add(slot->at(row), together * bytes);
      }
    }
    for (StageRunner* stage : stages_) std::visit([&](auto& runner) { runner.run(rows); }, *stage);
  }

  const RowProblem& problem_;
  std::deque<Array> temporaries_;
  std::vector<RowSlot> slots_;
  std::vector<const RowSlot*> prefetched_;
  Prefetcher prefetcher_;
  std::int64_t lines_per_advance_;
  SmallVector<StageRunner*, 8> stages_;
};

}  // namespace

std::vector<std::optional<FusedRowKind>> fused_row_passes(const RowMap& map, Arrays inputs,
                                                          Arrays outputs) {
  if (!runs_in_batches(map)) return {};
  const RowProblem problem(map, inputs, outputs);
  return Worker(problem).passes();
}

void CpuBackend::map_rows(const RowMap& map, Arrays inputs, Arrays outputs) {
  if (!map.is_along_last_axis() && map_rows_side_by_side(map, inputs, outputs)) return;
  if (!runs_in_batches(map)) return Backend::map_rows(map, inputs, outputs);
  const RowProblem problem(map, inputs, outputs);
  const std::int64_t part_rows = problem.part_rows;
  const std::int64_t grain = ceil_div(least_task_elements, part_rows * map.width());
  parallel_ranges(problem.parts, grain, [&](std::int64_t begin, std::int64_t end) {
    Worker worker(problem);
    const std::int64_t together = map.rows->has_column_sums() ? 1 : end - begin;
    for (std::int64_t part = begin; part < end; part += together) {
      worker.run(part * part_rows, std::min(problem.rows, (part + together) * part_rows), part);
    }
    hwy::FlushStream();
  });
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (map.rows->outputs[i] != Extent::column) continue;
    Reduce::combine_partials(*this, Combine::add, problem.operands[inputs.size() + i], *outputs[i],
                             map.function());
  }
}

}  // namespace plait::detail::cpu
