// Producer-consumer kernel fusion. Each step in turn takes in the steps that made its inputs, in
// one of two ways. *Inlining* computes a map's values where they are read, through any view.
// *Merging* makes one step of two that cover the same elements, and still stores what others read.

#include "compile/passes/fusion_group.hpp"
#include "compile/passes/passes.hpp"
#include "primitives/backend.hpp"
#include "primitives/reduce.hpp"
#include "primitives/row_map.hpp"

namespace plait::detail::compiler {
namespace {

using Kind = FusionGroup::Kind;

/// How many steps back a producer is looked for.
constexpr int reach = 512;
/// A product that waited longer for its epilogue would keep its factors from being freed.
constexpr int product_reach = 16;
/// Longer programs run out of registers, and compile slowly.
constexpr std::size_t most_instructions = 256;
constexpr std::size_t most_scalars = 64;
constexpr std::ptrdiff_t most_column_sums = 4;
/// Up to this many elements a kernel's time is its launch, so recomputing values along a broadcast
/// costs nothing.
constexpr std::int64_t small_count = 1 << 12;
/// Narrower rows leave a row kernel's threads idle.
constexpr std::int64_t least_summed_width = 64;
/// A reduction of so few terms, such as the sum over a token's experts, can be fused as a map.
constexpr std::int64_t most_unrolled_terms = 8;

bool writes_to(const Step& step, const BufferView& view) {
  return std::ranges::any_of(step.outputs,
                             [&](const BufferView& own) { return may_overlap(own, view); });
}

/// The axis along which a view's elements are closest in memory.
int fastest_axis(const BufferView& view) {
  const Dims axes = view.axes_by_stride();
  const auto moving = std::ranges::count_if(view.strides, [](std::int64_t s) { return s != 0; });
  return moving == 0 ? -1 : static_cast<int>(axes[moving - 1]);
}

/// Whether computing a map's result again costs no more than reading it.
bool is_trivial(const FusionGroup& map) {
  if (map.inputs.empty()) return map.program->instructions.size() <= 8;
  return map.program->is_identity() && map.inputs[0].view.strides == map.outputs[0].view.strides;
}

/// The reduction as a map, unless its terms are neighbours, which a map would read with a stride.
std::optional<FusionGroup> unrolled(const FusionGroup& reduction) {
  const auto is_along_terms = [&](const Port& input) {
    const int axis = fastest_axis(input.view);
    return axis >= 0 && reduction.origin.as<Reduce>()->axes.contains(axis) &&
           !input.view.may_overlap_itself();
  };
  return element_count(reduction.shape) > small_count &&
                 std::ranges::any_of(reduction.inputs, is_along_terms)
             ? std::nullopt
             : reduction.unrolled(most_unrolled_terms);
}

class Fuser {
 public:
  explicit Fuser(Schedule& schedule)
      : schedule_(schedule), uses_(schedule.uses()), is_read_to_quantize_(uses_.size(), false) {
    for (const Step& step : schedule.steps) {
      if (step.as<RowMap>() == nullptr || step.outputs[0].dtype.itemsize() > 1) continue;
      for (const BufferView& input : step.inputs) is_read_to_quantize_[input.buffer] = true;
    }
  }

  void run() {
    for (Step& step : schedule_.steps) {
      steps_.push_back(std::move(step));
      for (std::optional at = std::ssize(steps_) - 1; at;) at = take_in_a_producer(*at);
    }
    schedule_.steps = std::move(steps_);
  }

 private:
  using Position = std::ptrdiff_t;

  /// Returns the position of the fused step, or nothing if the step stays as it is.
  std::optional<Position> take_in_a_producer(Position at) {
    const std::optional<FusionGroup> consumer = FusionGroup::of(steps_[at]);
    if (!consumer) return std::nullopt;
    // The latest producers are tried first, since fewer steps stand between them and this one.
    std::vector<std::pair<Position, const Port*>> producers;
    for (const Port& input : consumer->inputs) {
      if (const Position from = last_writer(input.view, at); from >= 0)
        producers.emplace_back(from, &input);
    }
    std::ranges::stable_sort(producers, std::greater(),
                             [](const auto& entry) { return entry.first; });
    for (const auto& [from, input] : producers) {
      std::optional<FusionGroup> producer = FusionGroup::of(steps_[from]);
      if (producer && producer->kind == Kind::reduce) producer = unrolled(*producer);
      if (!producer || (producer->kind == Kind::product && at - from > product_reach)) continue;
      for (std::size_t i = 0; i < producer->outputs.size(); ++i) {
        const BufferView& made = producer->outputs[i].view;
        if (made.buffer != input->view.buffer || made.dtype != input->view.dtype) continue;
        if (const auto step = inlined(*producer, i, *consumer, *input);
            step && is_current(from, at))
          return replace_by_inlining(from, at, *step);
        if (const auto step = merged(*producer, producer->outputs[i], *consumer, *input)) {
          if (const auto moved = replace_both(from, at, *step)) return moved;
        }
      }
    }
    return std::nullopt;
  }

  Position last_writer(const BufferView& view, Position before) const {
    if (view.buffer == FusionGroup::sums || uses_[view.buffer].writes == 0) return -1;
    for (Position at = before - 1; at >= 0 && at >= before - reach; --at) {
      if (steps_[at].primitive->has_effects()) break;
      if (writes_to(steps_[at], view)) return at;
    }
    return -1;
  }

  /// Whether the inputs of the step at `from` are still as it found them.
  bool is_current(Position from, Position at) const {
    return std::ranges::all_of(steps_[from].inputs, [&](const BufferView& input) {
      return last_writer(input, at) < from;
    });
  }

  /// Whether no more than this many reads of the buffer matter to anyone.
  bool is_private(int buffer, std::ptrdiff_t reads) const {
    return schedule_.buffers[buffer].role == Buffer::Role::temporary &&
           uses_[buffer].reads <= reads;
  }

  /// Such a cast is better left to its readers, so that the narrow values are what is stored.
  bool widens_a_temporary(const FusionGroup& group) const {
    const BufferView& output = group.outputs[0].view;
    return schedule_.buffers[output.buffer].role == Buffer::Role::temporary &&
           !group.inputs.empty() &&
           output.dtype.itemsize() > group.inputs[0].view.dtype.itemsize() &&
           group.program == &cast_program(group.inputs[0].view.dtype, output.dtype);
  }

  /// Such a map is better left to the row maps that quantize its results, which then are not
  /// stored.
  bool is_quantized(const FusionGroup& group) const {
    return std::ranges::all_of(group.outputs, [&](const Port& output) {
      return is_private(output.view.buffer, 1) && is_read_to_quantize_[output.view.buffer];
    });
  }

  std::optional<Step> inlined(const FusionGroup& producer, std::size_t output,
                              const FusionGroup& consumer, const Port& input) const {
    if (producer.kind != Kind::map || input.extent == Extent::position) return std::nullopt;
    std::vector<int> links(consumer.inputs.size());
    std::ranges::transform(consumer.inputs, links.begin(),
                           [&](const Port& port) { return port == input ? 0 : -1; });
    const std::int64_t count =
        element_count(consumer.shape) / (input.extent == Extent::row ? consumer.shape.back() : 1);
    const bool saves_a_step = producer.outputs.size() == 1 &&
                              is_private(input.view.buffer, std::ranges::count(links, 0)) &&
                              count <= std::max(element_count(producer.shape), small_count);
    if (!saves_a_step && !is_trivial(producer)) return std::nullopt;

    Flags only(producer.outputs.size(), false);
    only[output] = true;
    std::optional<FusionGroup> guest =
        producer.with_outputs(only).moved(producer.outputs[output].view, input.view);
    if (!guest) return std::nullopt;
    for (Port& port : guest->inputs) port.extent = input.extent;
    guest->outputs[0].extent = input.extent;
    return checked(join(*guest, consumer, consumer, links, Flags(1, false)));
  }

  std::optional<Step> merged(const FusionGroup& producer, const Port& made,
                             const FusionGroup& consumer, const Port& input) const {
    if (consumer.kind == Kind::product) return std::nullopt;
    if (producer.kind == Kind::product && (widens_a_temporary(consumer) || is_quantized(consumer)))
      return std::nullopt;
    if (producer.kind == Kind::rows && consumer.kind == Kind::rows) {
      if (producer.shape == consumer.shape) return in_one_space(producer, consumer, consumer);
      const bool has_same_rows = producer.shape.back() == consumer.shape.back() &&
                                 made.view.count() == input.view.count() &&
                                 made.view.is_contiguous() && input.view.is_contiguous();
      const auto guest = has_same_rows ? consumer.moved(input.view, made.view) : std::nullopt;
      return guest ? in_one_space(producer, *guest, producer) : std::nullopt;
    }
    if (element_count(producer.shape) != element_count(consumer.shape) ||
        made.extent != Extent::element || input.view.may_overlap_itself()) {
      return std::nullopt;
    }
    if (producer.kind == Kind::map && consumer.kind != Kind::reduce) {
      if (const std::optional<FusionGroup> guest = producer.moved(made.view, input.view)) {
        if (auto step = in_one_space(*guest, consumer, consumer)) return step;
      }
    }
    std::optional<FusionGroup> guest = consumer;
    FusionGroup host = producer;
    if (consumer.kind != Kind::map) {
      if (producer.kind == Kind::product || producer.shape.empty() ||
          producer.shape.back() < least_summed_width) {
        return std::nullopt;
      }
      guest = consumer.as_column_sum();
      host.kind = Kind::rows;
    }
    if (guest) guest = guest->moved(input.view, made.view);
    return guest ? in_one_space(producer, *guest, host) : std::nullopt;
  }

  std::optional<Step> in_one_space(const FusionGroup& first, const FusionGroup& second,
                                   const FusionGroup& host) const {
    std::vector<int> links(second.inputs.size(), -1);
    Flags kept;
    for (int i = 0; i < std::ssize(first.outputs); ++i) {
      const BufferView& made = first.outputs[i].view;
      for (std::size_t k = 0; k < links.size(); ++k) {
        if (second.inputs[k].view == made) {
          links[k] = i;
        } else if (may_overlap(second.inputs[k].view, made)) {
          return std::nullopt;
        }
      }
      const bool is_replaced = std::ranges::count(second.outputs, made, &Port::view) > 0;
      kept.push_back(!is_replaced && !is_private(made.buffer, std::ranges::count(links, i)));
    }
    return checked(join(first, second, host, links, kept));
  }

  /// The group as a step, if one kernel can run it, and run it well.
  std::optional<Step> checked(const std::optional<FusionGroup>& group) const {
    if (!group || group->program->instructions.size() > most_instructions ||
        group->scalars.size() > most_scalars ||
        std::ranges::count(group->outputs, Extent::column, &Port::extent) > most_column_sums) {
      return std::nullopt;
    }
    const bool is_map = group->kind == Kind::map;
    for (const Port& output : group->outputs) {
      const BufferView& view = output.view;
      if (is_map ? fastest_axis(view) != fastest_axis(group->outputs[0].view)
                 : !schedule_.buffers[view.buffer].is_own()) {
        return std::nullopt;
      }
      const auto collides = [&](const Port& other) {
        return &other != &output && may_overlap(other.view, view);
      };
      const auto is_clobbered = [&](const Port& input) {
        return collides(input) && !(is_map && input.view == view);
      };
      if (std::ranges::any_of(group->outputs, collides) ||
          std::ranges::any_of(group->inputs, is_clobbered))
        return std::nullopt;
    }
    std::optional<Step> step = group->to_step();
    if (!step) return std::nullopt;
    const auto is_overwritten = [&](const BufferView& input) { return writes_to(*step, input); };
    if (!is_map && std::ranges::any_of(step->inputs, is_overwritten)) return std::nullopt;
    const auto& backend = static_cast<const Backend&>(schedule_.runtime_of(*step));
    return step->inputs.size() + step->outputs.size() <= backend.most_fused_operands()
               ? step
               : std::nullopt;
  }

  void count_reads(const Step& step, int change) {
    for (const BufferView& input : step.inputs) uses_[input.buffer].reads += change;
  }

  Position replace_by_inlining(Position from, Position at, const Step& step) {
    count_reads(steps_[at], -1);
    count_reads(steps_[at] = step, 1);
    const auto is_unread = [&](const BufferView& output) { return is_private(output.buffer, 0); };
    if (!std::ranges::all_of(steps_[from].outputs, is_unread)) return at;
    count_reads(steps_[from], -1);
    steps_.erase(steps_.begin() + from);
    return at - 1;
  }

  /// Steps between the two that depend on the producer are moved behind the merged step. Returns
  /// nothing if the consumer depends on one of them.
  std::optional<Position> replace_both(Position from, Position at, const Step& step) {
    Footprint producer;
    Footprint followers;
    producer.add(steps_[from]);
    Flags follows;
    for (Position i = from + 1; i < at; ++i) {
      follows.push_back(producer.conflicts_with(steps_[i]) || followers.conflicts_with(steps_[i]));
      if (follows.back()) followers.add(steps_[i]);
    }
    if (followers.conflicts_with(steps_[at])) return std::nullopt;

    count_reads(steps_[from], -1);
    count_reads(steps_[at], -1);
    count_reads(step, 1);
    std::vector<Step> later;
    Position next = from;
    for (Position i = from + 1; i < at; ++i) {
      (follows[i - from - 1] ? later.emplace_back() : steps_[next++]) = std::move(steps_[i]);
    }
    steps_[next] = step;
    std::ranges::move(later, steps_.begin() + next + 1);
    steps_.erase(steps_.begin() + at);
    return next;
  }

  Schedule& schedule_;
  std::vector<Uses> uses_;
  Flags is_read_to_quantize_;
  std::vector<Step> steps_;
};

}  // namespace

void fuse_steps(Schedule& schedule) { Fuser(schedule).run(); }

}  // namespace plait::detail::compiler
