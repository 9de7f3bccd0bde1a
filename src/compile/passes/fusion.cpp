// Each step in turn takes in the steps that made its inputs, in one of two ways. *Inlining*
// computes a map's values where they are read, through any view. *Merging* makes one step of two
// that cover the same elements, and still stores what others read.

#include "compile/passes/fusion_group.hpp"
#include "compile/passes/passes.hpp"
#include "primitives/backend.hpp"

namespace plait::detail::compiler {
namespace {

using Kind = Body::Kind;

/// How many steps back a producer is looked for.
constexpr int reach = 512;
/// A product that waited longer for its epilogue would keep its factors from being freed.
constexpr int product_reach = 16;
/// Longer programs run out of registers, and compile slowly.
constexpr std::size_t most_instructions = 256;
constexpr std::size_t most_scalars = 64;
constexpr std::ptrdiff_t most_column_sums = 4;
/// Up to here a kernel's time is its launch, so repeating values along a broadcast costs nothing.
constexpr std::int64_t small_count = 1 << 12;
/// Narrower rows leave a row kernel's threads idle.
constexpr std::int64_t least_summed_width = 64;

bool writes_to(const Step& step, const Place& place) {
  return std::ranges::any_of(step.outputs,
                             [&](const Place& own) { return may_overlap(own, place); });
}

/// The axis along which its elements are closest.
int fastest_axis(const Place& place) {
  const Dims axes = place.axes_by_stride();
  const auto moving = std::ranges::count_if(place.strides, [](std::int64_t s) { return s != 0; });
  return moving == 0 ? -1 : static_cast<int>(axes[moving - 1]);
}

/// Whether computing it again costs no more than reading it.
bool is_trivial(const Body& map) {
  if (map.inputs.empty()) return map.program->instructions.size() <= 8;
  return map.program->is_identity() && map.inputs[0].place.strides == map.outputs[0].place.strides;
}

class Fuser {
 public:
  explicit Fuser(Schedule& schedule) : schedule_(schedule), uses_(schedule.uses()) {}

  void run() {
    for (Step& step : schedule_.steps) {
      steps_.push_back(std::move(step));
      for (std::optional at = std::ssize(steps_) - 1; at;) at = take_in_a_producer(*at);
    }
    schedule_.steps = std::move(steps_);
  }

 private:
  using Position = std::ptrdiff_t;

  /// Where the step is afterwards, or nothing if it stays as it is.
  std::optional<Position> take_in_a_producer(Position at) {
    const std::optional<Body> consumer = Body::of(steps_[at]);
    if (!consumer) return std::nullopt;
    // The latest come first, since fewer steps stand in their way.
    std::vector<std::pair<Position, const Port*>> producers;
    for (const Port& input : consumer->inputs) {
      if (const Position from = last_writer(input.place, at); from >= 0)
        producers.emplace_back(from, &input);
    }
    std::ranges::stable_sort(producers, std::greater(),
                             [](const auto& entry) { return entry.first; });
    for (const auto& [from, input] : producers) {
      const std::optional<Body> producer = Body::of(steps_[from]);
      if (!producer || (producer->kind == Kind::product && at - from > product_reach)) continue;
      for (std::size_t i = 0; i < producer->outputs.size(); ++i) {
        const Place& made = producer->outputs[i].place;
        if (made.buffer != input->place.buffer || made.dtype != input->place.dtype) continue;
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

  Position last_writer(const Place& place, Position before) const {
    if (place.buffer == Body::sums || uses_[place.buffer].writes == 0) return -1;
    for (Position at = before - 1; at >= 0 && at >= before - reach; --at) {
      if (steps_[at].primitive->has_effects()) break;
      if (writes_to(steps_[at], place)) return at;
    }
    return -1;
  }

  /// Whether the inputs of the step at `from` are still as it found them.
  bool is_current(Position from, Position at) const {
    return std::ranges::all_of(steps_[from].inputs,
                               [&](const Place& input) { return last_writer(input, at) < from; });
  }

  /// Whether no more than this many reads of the buffer matter to anyone.
  bool is_private(int buffer, std::ptrdiff_t reads) const {
    return schedule_.buffers[buffer].role == Buffer::Role::temporary &&
           uses_[buffer].reads <= reads;
  }

  /// Such a cast is better left to its readers, so that the narrow values are what is stored.
  bool widens_a_temporary(const Body& body) const {
    const Place& output = body.outputs[0].place;
    return schedule_.buffers[output.buffer].role == Buffer::Role::temporary &&
           !body.inputs.empty() &&
           output.dtype.itemsize() > body.inputs[0].place.dtype.itemsize() &&
           body.program == &cast_program(body.inputs[0].place.dtype, output.dtype);
  }

  std::optional<Step> inlined(const Body& producer, std::size_t output, const Body& consumer,
                              const Port& input) const {
    if (producer.kind != Kind::map || input.extent == Extent::position) return std::nullopt;
    std::vector<int> links(consumer.inputs.size());
    std::ranges::transform(consumer.inputs, links.begin(),
                           [&](const Port& port) { return port == input ? 0 : -1; });
    const std::int64_t count =
        element_count(consumer.shape) / (input.extent == Extent::row ? consumer.shape.back() : 1);
    const bool saves_a_step = producer.outputs.size() == 1 &&
                              is_private(input.place.buffer, std::ranges::count(links, 0)) &&
                              count <= std::max(element_count(producer.shape), small_count);
    if (!saves_a_step && !is_trivial(producer)) return std::nullopt;

    Flags only(producer.outputs.size(), false);
    only[output] = true;
    std::optional<Body> guest =
        producer.with_outputs(only).moved(producer.outputs[output].place, input.place);
    if (!guest) return std::nullopt;
    for (Port& port : guest->inputs) port.extent = input.extent;
    guest->outputs[0].extent = input.extent;
    return checked(join(*guest, consumer, consumer, links, Flags(1, false)));
  }

  std::optional<Step> merged(const Body& producer, const Port& made, const Body& consumer,
                             const Port& input) const {
    if (producer.kind == Kind::reduce || consumer.kind == Kind::product) return std::nullopt;
    if (producer.kind == Kind::product && widens_a_temporary(consumer)) return std::nullopt;
    if (producer.kind == Kind::rows && consumer.kind == Kind::rows) {
      return producer.shape == consumer.shape ? in_one_space(producer, consumer, consumer)
                                              : std::nullopt;
    }
    if (element_count(producer.shape) != element_count(consumer.shape) ||
        made.extent != Extent::element || input.place.may_overlap_itself()) {
      return std::nullopt;
    }
    if (producer.kind == Kind::map && consumer.kind != Kind::reduce) {
      if (const std::optional<Body> guest = producer.moved(made.place, input.place)) {
        if (auto step = in_one_space(*guest, consumer, consumer)) return step;
      }
    }
    std::optional<Body> guest = consumer;
    Body host = producer;
    if (consumer.kind != Kind::map) {
      if (producer.kind == Kind::product || producer.shape.empty() ||
          producer.shape.back() < least_summed_width) {
        return std::nullopt;
      }
      guest = consumer.as_column_sum();
      host.kind = Kind::rows;
    }
    if (guest) guest = guest->moved(input.place, made.place);
    return guest ? in_one_space(producer, *guest, host) : std::nullopt;
  }

  std::optional<Step> in_one_space(const Body& first, const Body& second, const Body& host) const {
    std::vector<int> links(second.inputs.size(), -1);
    Flags kept;
    for (int i = 0; i < std::ssize(first.outputs); ++i) {
      const Place& made = first.outputs[i].place;
      for (std::size_t k = 0; k < links.size(); ++k) {
        if (second.inputs[k].place == made) {
          links[k] = i;
        } else if (may_overlap(second.inputs[k].place, made)) {
          return std::nullopt;
        }
      }
      const bool is_replaced = std::ranges::count(second.outputs, made, &Port::place) > 0;
      kept.push_back(!is_replaced && !is_private(made.buffer, std::ranges::count(links, i)));
    }
    return checked(join(first, second, host, links, kept));
  }

  /// The body as a step, if one kernel can run it, and run it well.
  std::optional<Step> checked(const std::optional<Body>& body) const {
    if (!body || body->program->instructions.size() > most_instructions ||
        body->scalars.size() > most_scalars ||
        std::ranges::count(body->outputs, Extent::column, &Port::extent) > most_column_sums) {
      return std::nullopt;
    }
    const bool is_map = body->kind == Kind::map;
    for (const Port& output : body->outputs) {
      const Place& place = output.place;
      if (is_map ? fastest_axis(place) != fastest_axis(body->outputs[0].place)
                 : !schedule_.buffers[place.buffer].is_own()) {
        return std::nullopt;
      }
      const auto collides = [&](const Port& other) {
        return &other != &output && may_overlap(other.place, place);
      };
      const auto is_clobbered = [&](const Port& input) {
        return collides(input) && !(is_map && input.place == place);
      };
      if (std::ranges::any_of(body->outputs, collides) ||
          std::ranges::any_of(body->inputs, is_clobbered))
        return std::nullopt;
    }
    std::optional<Step> step = body->to_step();
    if (!step) return std::nullopt;
    const auto is_overwritten = [&](const Place& input) { return writes_to(*step, input); };
    if (!is_map && std::ranges::any_of(step->inputs, is_overwritten)) return std::nullopt;
    const auto& backend = static_cast<const Backend&>(schedule_.runtime_of(*step));
    return step->inputs.size() + step->outputs.size() <= backend.most_fused_operands()
               ? step
               : std::nullopt;
  }

  void count_reads(const Step& step, int change) {
    for (const Place& input : step.inputs) uses_[input.buffer].reads += change;
  }

  Position replace_by_inlining(Position from, Position at, const Step& step) {
    count_reads(steps_[at], -1);
    count_reads(steps_[at] = step, 1);
    const auto is_unread = [&](const Place& output) { return is_private(output.buffer, 0); };
    if (!std::ranges::all_of(steps_[from].outputs, is_unread)) return at;
    count_reads(steps_[from], -1);
    steps_.erase(steps_.begin() + from);
    return at - 1;
  }

  /// The steps between that must follow the producer are moved behind the merged step. Nothing if
  /// the consumer must follow one of those.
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
  std::vector<Step> steps_;
};

}  // namespace

void fuse_steps(Schedule& schedule) { Fuser(schedule).run(); }

}  // namespace plait::detail::compiler
