// Encodes any `WeightFormat`. A group's elements are fitted by a line over its codes' values. Each
// *trial* starts from some line, takes the nearest codes, refits the line to them by least squares,
// rounds it to what the format can hold, and keeps it if it beats the best so far.
//
// Where a group's scale is a multiple of its block's, a first search leaves the scales unrounded,
// the block's scale is chosen to suit them, and a second search tries their rounded neighbours.
//
// A slab of blocks is transposed to [groups of a block, elements of a group, blocks], so that the
// lanes of a vector work on different blocks and no sum is horizontal.

#include "ops/blocks/encode.hpp"

#include <bit>
#include <limits>
#include <map>
#include <numeric>
#include <utility>

#include "core/block_types.hpp"
#include "ir/builder.hpp"
#include "ops/blocks/group_fit.hpp"
#include "ops/blocks/parts.hpp"
#include "ops/kit/row_call.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "platform/thread_pool.hpp"

namespace plait::detail {
namespace {

/// The tensors that a slab's steps pass on.
enum class Slot : std::uint8_t {
  // For each element.
  elements,
  codes,
  // For each group.
  low,
  high,
  mean,
  start_scale,
  start_minimum,
  scale,
  minimum,
  error,
  // For each block.
  peak,
  block_scale,
  block_minimum,
};
using Slots = std::map<Slot, Tensor>;

/// The axis of a slab that a step's rows lie along.
enum class Along : std::uint8_t { block, group };

/// One row map from some slots to others, which is written once and then run on each slab.
class SlabStep {
 public:
  /// `write` calls `get` and `set`.
  template <class Write>
  SlabStep(Along axis, const Write& write) : axis_(axis) {
    for (int i = 0; i < 3; ++i)
      start_[i] = builder_.strengthen(builder_.scalar_operand(i, float32), float32, false);
    write(*this);
    program_ = Program::intern(builder_.finish(results_));
  }

  Value get(Slot slot) {
    const auto known = std::ranges::find(sources_, slot);
    if (known != sources_.end()) return inputs_[known - sources_.begin()];
    sources_.push_back(slot);
    return inputs_.emplace_back(builder_.input(float32));
  }
  void set(Slot slot, const Value& value) {
    targets_.push_back(slot);
    results_.push_back(value);
  }
  Builder& builder() { return builder_; }
  /// The numbers of the `TrialStart` that the step is run with.
  const std::array<Value, 3>& start() const { return start_; }

  void run(Slots& slots, const TrialStart& start = {}) const {
    MapCall call{Map("astype", *program_, {}), {}};
    RowOptions options{.axis = static_cast<int>(axis_)};
    for (const Slot slot : sources_) {
      const Tensor& x = slots.at(slot);
      call.inputs.push_back(&x);
      broadcast_with(call.map.shape, x.shape(), "astype");
      if (slot >= (axis_ == Along::group ? Slot::low : Slot::peak)) options.per_row.push_back(&x);
    }
    for (const double number : {start.factor, start.shift, start.bias})
      call.map.scalars.push_back(std::bit_cast<std::uint32_t>(static_cast<float>(number)));
    const Tensors outputs = map_rows(call, options);
    for (std::size_t i = 0; i < outputs.size(); ++i) slots[targets_[i]] = outputs[i];
  }

 private:
  Along axis_;
  Builder builder_{"astype"};
  std::array<Value, 3> start_;
  std::vector<Slot> sources_;
  std::vector<Slot> targets_;
  Values inputs_;
  Values results_;
  const Program* program_;
};

/// The steps that take a slab to its blocks' numbers.
class SlabEncoder {
 public:
  explicit SlabEncoder(const WeightFormat& format) : fit_(format), starts_(fit_.starts()) {}

  /// Of [blocks, block].
  BlockParts encode(const Tensor& blocks) {
    const WeightFormat& format = fit_.format();
    const std::int64_t count = blocks.shape(0);
    Slots slots;
    slots[Slot::elements] =
        blocks.T().astype(float32).reshape({format.block / format.group, format.group, count});
    run<&SlabEncoder::measure_groups>(Along::group, slots);
    run<&SlabEncoder::measure_block>(Along::block, slots);
    run<&SlabEncoder::center>(Along::group, slots);
    if (fit_.has_groups() && fit_.has_minimum())
      run<&SlabEncoder::choose_block_minimum>(Along::block, slots);
    search(slots);
    if (fit_.has_groups()) {
      run<&SlabEncoder::choose_block_scale>(Along::block, slots);
      search_neighbours(slots);
    } else {
      slots[Slot::block_scale] = slots[Slot::scale];
      slots[Slot::block_minimum] = slots[Slot::minimum];
    }
    run<&SlabEncoder::store_groups>(Along::group, slots);
    run<&SlabEncoder::store_block>(Along::block, slots);

    constexpr PerPart<Slot> places{Slot::codes, Slot::block_scale, Slot::block_minimum, Slot::scale,
                                   Slot::minimum};
    BlockParts parts;
    for (const BlockPart part : all_block_parts) {
      if (format.has(part)) parts[part] = slots[places[part]].reshape({-1, count}).T();
    }
    return parts;
  }

 private:
  using Writer = void (SlabEncoder::*)(SlabStep&) const;

  template <Writer write>
  void run(Along axis, Slots& slots, const TrialStart& start = {}) {
    static constexpr Writer key = write;
    const auto body = [&](SlabStep& step) { (this->*write)(step); };
    steps_.try_emplace(&key, axis, body).first->second.run(slots, start);
  }

  /// A trial through the elements' common step finds those that the format holds exactly. Earlier
  /// trials win ties, so it comes first, unless its coarser scale would cost the other groups.
  void search(Slots& slots) {
    bool is_first = true;
    const auto try_from = [&](const TrialStart& start) {
      if (std::exchange(is_first, false))
        return run<&SlabEncoder::trial<false, true>>(Along::group, slots, start);
      run<&SlabEncoder::trial<false, false>>(Along::group, slots, start);
    };
    const auto try_common_step = [&] {
      if (!fit_.grid(part_codes).is_integer()) return;
      run<&SlabEncoder::start_through>(Along::group, slots);
      try_from({});
    };
    if (!fit_.has_groups()) try_common_step();
    run<&SlabEncoder::start_across>(Along::group, slots);
    std::ranges::for_each(starts_, try_from);
    if (fit_.has_groups()) try_common_step();
  }

  void search_neighbours(Slots& slots) {
    slots[Slot::start_scale] = slots[Slot::scale];
    slots[Slot::start_minimum] = slots[Slot::minimum];
    run<&SlabEncoder::trial<true, true>>(Along::group, slots, {.bias = TrialStart::away});
    run<&SlabEncoder::trial<true, false>>(Along::group, slots, {.bias = -TrialStart::away});
  }

  // What the steps read and write.

  static Value unit(SlabStep& step) {
    return maximum(minimum(binade(step.get(Slot::peak)), 0x1p126), 0x1p-126);
  }
  static Extremes range(SlabStep& step, const Value& unit) {
    return {step.get(Slot::low) / unit, step.get(Slot::high) / unit};
  }
  Value get_if_minimum(SlabStep& step, Slot slot) const {
    return fit_.has_minimum() ? step.get(slot) : step.builder().constant(0, float32);
  }
  BlockFrame frame(SlabStep& step, bool has_scale) const {
    if (!fit_.has_groups()) return {unit(step)};
    return {unit(step), has_scale ? step.get(Slot::block_scale) : Value(),
            get_if_minimum(step, Slot::block_minimum)};
  }
  GroupElements group(SlabStep& step) const {
    return {step.get(Slot::elements), get_if_minimum(step, Slot::mean)};
  }
  GroupLine best(SlabStep& step) const {
    return {step.get(Slot::scale), get_if_minimum(step, Slot::minimum)};
  }
  void set_start(SlabStep& step, const GroupLine& line) const {
    step.set(Slot::start_scale, line.scale);
    if (fit_.has_minimum()) step.set(Slot::start_minimum, line.minimum);
  }

  // The steps.

  void measure_groups(SlabStep& step) const {
    const Extremes extremes = Extremes::of_row(step.get(Slot::elements));
    step.set(Slot::low, extremes.low);
    step.set(Slot::high, extremes.high);
  }

  void measure_block(SlabStep& step) const {
    step.set(Slot::peak, row_max(maximum(-step.get(Slot::low), step.get(Slot::high))));
  }

  void center(SlabStep& step) const {
    const Value x = step.get(Slot::elements) * spread(1 / unit(step));
    if (!fit_.has_minimum()) return step.set(Slot::elements, x);
    const Value mean = row_sum(x) / static_cast<double>(fit_.format().group);
    step.set(Slot::mean, mean);
    step.set(Slot::elements, x - spread(mean));
  }

  void choose_block_minimum(SlabStep& step) const {
    step.set(Slot::block_minimum,
             fit_.block_minimum(range(step, spread(unit(step))), {unit(step)}));
  }

  void choose_block_scale(SlabStep& step) const {
    step.set(Slot::block_scale, fit_.block_scale(step.get(Slot::scale), {unit(step)}));
  }

  void start_across(SlabStep& step) const {
    set_start(step, fit_.line_across(range(step, unit(step)), frame(step, false)));
  }

  void start_through(SlabStep& step) const {
    const Extremes extremes = range(step, unit(step));
    const auto [centered, mean] = group(step);
    const Value spacing =
        fit_.has_minimum()
            ? common_step(centered + spread(mean - extremes.low), extremes.high - extremes.low,
                          fit_.code_span(), 2)
            : common_step(centered, extremes.largest(), fit_.grid(part_codes).largest(), 2);
    set_start(step, fit_.line_through(extremes, spacing));
  }

  template <bool has_block_scale, bool is_first>
  void trial(SlabStep& step) const {
    const BlockFrame block = frame(step, has_block_scale);
    const auto& [factor, shift, bias] = step.start();
    const GroupLine from{step.get(Slot::start_scale), get_if_minimum(step, Slot::start_minimum)};
    const auto [line, error] =
        fit_.refit(group(step), fit_.moved(from, factor, shift, bias, block), block);
    // Errors that differ only by their own rounding are ties.
    const Value wins = is_first ? Value() : error + 4e-7 * abs(error) < step.get(Slot::error);
    const auto keep = [&](Slot slot, const Value& value) {
      step.set(slot, is_first ? value : where(wins, value, step.get(slot)));
    };
    keep(Slot::scale, line.scale);
    if (fit_.has_minimum()) keep(Slot::minimum, line.minimum);
    keep(Slot::error, error);
  }

  /// A number's bits. In a block that is not finite, they make every element NaN or huge.
  Value stored(SlabStep& step, BlockPart part, const Value& number) const {
    const NumberGrid& grid = fit_.grid(part);
    if (part != part_scale && fit_.grid(part_scale).has_nan()) return grid.stored(number);
    const Value peak = step.get(Slot::peak);
    const Value is_finite =
        (part == part_codes ? spread(peak) : peak) < std::numeric_limits<double>::infinity();
    return where(is_finite, grid.stored(number), grid.stored_nan(step.builder()));
  }

  void store_groups(SlabStep& step) const {
    const GroupLine line = best(step);
    const auto store = [&](BlockPart part, Slot slot, Slot factor) {
      if (fit_.format().has(part))
        step.set(slot, stored(step, part, ratio_or_zero(step.get(slot), step.get(factor))));
    };
    step.set(Slot::codes, stored(step, part_codes, fit_.ideal_codes(group(step), line)));
    store(part_group_scales, Slot::scale, Slot::block_scale);
    store(part_group_minimums, Slot::minimum, Slot::block_minimum);
  }

  void store_block(SlabStep& step) const {
    const BlockFrame block{unit(step)};
    step.set(Slot::block_scale, stored(step, part_scale, step.get(Slot::block_scale) * block.unit));
    if (!fit_.has_minimum()) return;
    step.set(Slot::block_minimum,
             stored(step, part_minimum, step.get(Slot::block_minimum) * fit_.minimum_unit(block)));
  }

  GroupFit fit_;
  std::vector<TrialStart> starts_;
  std::map<const Writer*, SlabStep> steps_;
};

/// On the CPU a thread's share of a slab stays in its L2 cache. A GPU needs long launches.
std::int64_t slab_elements(Device device) {
  return device == Device() ? std::int64_t{thread_count()} << 17 : 1 << 24;
}

/// Cuts the first axis into slabs, and the next ones if one entry is still too large. So no view
/// is ever copied whole.
void encode_into(const Tensor& bytes, const Tensor& x, const BlockCoding& coding,
                 SlabEncoder& encoder) {
  const std::int64_t block = coding.format->block;
  const bool is_encoded = is_block_type(x.dtype());
  // The last axis can be cut only between whole blocks.
  const std::int64_t in_block = x.ndim() == 1 ? block : 1;
  const std::int64_t unit =
      x.ndim() == 1 && is_encoded ? std::lcm(block, block_type(x.dtype()).size) : in_block;
  const std::int64_t size = x.shape(0);
  const std::int64_t fitting = slab_elements(x.device()) / (x.size() / size);
  const std::int64_t slabs = ceil_div(size, std::max<std::int64_t>(fitting, 1));
  const std::int64_t length = round_up(ceil_div(size, slabs), unit);
  for (std::int64_t start = 0; start < size; start += length) {
    const Tensor from = narrow(x, 0, start, std::min(length, size - start));
    const Tensor to = narrow(bytes, 0, start / in_block, from.shape(0) / in_block);
    if (fitting == 0) {
      encode_into(squeeze(to, 0), squeeze(from, 0), coding, encoder);
    } else {
      const Tensor blocks = (is_encoded ? from.astype(float32) : from).reshape({-1, block});
      to.assign(write_parts(encoder.encode(blocks), coding).reshape(to.shape()));
    }
  }
}

}  // namespace

Tensor encode_blocks(const Tensor& x, const BlockCoding& coding) {
  const Shape shape =
      joined(sublist(x.shape(), 0, -1), {x.shape(-1) / coding.format->block, coding.bytes});
  const Tensor bytes = empty(shape, {uint8, x.device()});
  SlabEncoder encoder(*coding.format);
  if (x.size() > 0) encode_into(bytes, x, coding, encoder);
  return bytes;
}

}  // namespace plait::detail
