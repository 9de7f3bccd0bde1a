#include "compile/passes/passes.hpp"
#include "core/relayout.hpp"
#include "primitives/attention.hpp"
#include "primitives/backend.hpp"
#include "primitives/row_map.hpp"

namespace plait::detail::compiler {
namespace {

/// Whether it is a view that `KernelSupport::writes_views` allows.
bool has_whole_rows(const Place& place) {
  const std::int64_t width = place.shape.back();
  const auto is_whole = [&](std::int64_t step) { return step >= 0 && step % width == 0; };
  return place.strides.back() == 1 && is_whole(place.offset) &&
         std::all_of(place.strides.begin(), place.strides.end() - 1, is_whole);
}

/// As `!may_overlap`, and also for like places that take turns, as q, k and v do in one product.
bool are_apart(const Place& a, const Place& b) {
  if (!may_overlap(a, b)) return true;
  const Layout both{joined(a.shape, {2}), joined(a.strides, {b.offset - a.offset})};
  return a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides &&
         !both.may_overlap_itself();
}

bool writes_views(Backend& backend, const Step& step, std::size_t output) {
  const auto allows = [&](const auto& primitive) {
    std::vector<Array> inputs;
    for (const Place& input : step.inputs) inputs.push_back({input, input.dtype, nullptr});
    SmallVector<const Array*, 8> pointers;
    for (const Array& input : inputs) pointers.push_back(&input);
    return backend.supports(primitive, pointers).writes_views;
  };
  if (const auto* attention = step.as<Attention>())
    return attention->splits == 1 && output == 0 && allows(*attention);
  const auto* gradient = step.as<AttentionGradient>();
  return gradient != nullptr && allows(*gradient);
}

bool reads_views(const Step& step, std::size_t input) {
  if (const auto* gradient = step.as<AttentionGradient>())
    return input == gradient->form.operands.index(AttentionOperand::result);
  return step.as<Map>() != nullptr || step.as<RowMap>() != nullptr;
}

class Redirector {
 public:
  explicit Redirector(Schedule& schedule) : schedule_(schedule), uses_(schedule.uses()) {}

  void run() {
    std::vector<Step>& steps = schedule_.steps;
    for (int at = 0; at < std::ssize(steps); ++at) {
      if (can_replace(at) && redirect(at)) steps[at] = {};
    }
    std::erase_if(steps, [](const Step& step) { return step.primitive == nullptr; });
  }

 private:
  /// Whether the step copies a temporary, which is written once, to where it could have been.
  bool can_replace(int at) const {
    const Step& copy = schedule_.steps[at];
    const auto* map = copy.as<Map>();
    if (map == nullptr || !map->program->is_identity()) return false;
    const int from = copy.inputs[0].buffer;
    const int to = copy.outputs[0].buffer;
    const Buffer& source = schedule_.buffers[from];
    return source.role == Buffer::Role::temporary && schedule_.buffers[to].is_own() &&
           uses_[from].writes == 1 && uses_[from].last_write < at &&
           (uses_[from].last == at || uses_[to].last_write == at);
  }

  /// Moves every other use of the copy's source to its destination, or none.
  bool redirect(int at) {
    const Place to = schedule_.steps[at].outputs[0];
    const Place& source = schedule_.steps[at].inputs[0];
    const Place from = source.with_layout(source.broadcast(to.shape));
    const Uses uses = uses_[from.buffer];
    std::vector<std::pair<Place*, Place>> moves;
    const auto move = [&](Place& place) {
      const auto layout =
          place.count() > 0 && place.dtype == to.dtype ? relocated(place, from, to) : std::nullopt;
      if (layout) moves.emplace_back(&place, to.with_layout(*layout));
      return layout.has_value();
    };

    Step& writer = schedule_.steps[uses.last_write];
    auto& backend = static_cast<Backend&>(schedule_.runtime_of(writer));
    const auto made = std::ranges::find(writer.outputs, from.buffer, &Place::buffer);
    if (made == writer.outputs.end() ||
        !writes_views(backend, writer, made - writer.outputs.begin()) || !move(*made) ||
        !has_whole_rows(moves[0].second)) {
      return false;
    }
    for (int i = uses.last_write; i <= uses.last; ++i) {
      if (i == at) continue;
      Step& step = schedule_.steps[i];
      bool suits = true;
      for_each_place(step, [&](Place& place, bool is_written) {
        if (place.buffer == to.buffer && i < at) {
          suits = suits && &step == &writer && is_written && are_apart(place, moves[0].second);
        } else if (place.buffer == from.buffer && !is_written) {
          suits = suits && reads_views(step, &place - step.inputs.data()) && move(place);
        }
      });
      if (!suits) return false;
    }
    for (const auto& [place, moved] : moves) *place = moved;
    uses_[to.buffer].last = std::max(uses_[to.buffer].last, uses.last);
    return true;
  }

  Schedule& schedule_;
  std::vector<Uses> uses_;
};

}  // namespace

void redirect_attention(Schedule& schedule) { Redirector(schedule).run(); }

}  // namespace plait::detail::compiler
