// Removes the copy that follows attention, by having the kernel write to the destination of that
// copy.

#include "compile/passes/passes.hpp"
#include "core/relayout.hpp"
#include "primitives/attention.hpp"
#include "primitives/backend.hpp"
#include "primitives/row_map.hpp"

namespace plait::detail::compiler {
namespace {

/// Whether it is a view that `KernelSupport::writes_views` allows.
bool has_whole_rows(const BufferView& view) {
  const std::int64_t width = view.shape.back();
  const auto is_whole = [&](std::int64_t step) { return step >= 0 && step % width == 0; };
  return view.strides.back() == 1 && is_whole(view.offset) &&
         std::all_of(view.strides.begin(), view.strides.end() - 1, is_whole);
}

/// Whether two views share no element. Unlike `may_overlap`, it sees that for interleaved views of
/// one shape, such as q, k and v in one product.
bool are_apart(const BufferView& a, const BufferView& b) {
  if (!may_overlap(a, b)) return true;
  const Layout both{joined(a.shape, {2}), joined(a.strides, {b.offset - a.offset})};
  return a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides &&
         !both.may_overlap_itself();
}

bool writes_views(Backend& backend, const Step& step, std::size_t output) {
  const auto allows = [&](const auto& primitive) {
    std::vector<Array> inputs;
    for (const BufferView& input : step.inputs) inputs.push_back({input, input.dtype, nullptr});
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
    const BufferView to = schedule_.steps[at].outputs[0];
    const BufferView& source = schedule_.steps[at].inputs[0];
    const BufferView from = source.with_layout(source.broadcast(to.shape));
    const Uses uses = uses_[from.buffer];
    std::vector<std::pair<BufferView*, BufferView>> moves;
    const auto move = [&](BufferView& view) {
      const auto layout =
          view.count() > 0 && view.dtype == to.dtype ? relocated(view, from, to) : std::nullopt;
      if (layout) moves.emplace_back(&view, to.with_layout(*layout));
      return layout.has_value();
    };

    Step& writer = schedule_.steps[uses.last_write];
    auto& backend = static_cast<Backend&>(schedule_.runtime_of(writer));
    const auto made = std::ranges::find(writer.outputs, from.buffer, &BufferView::buffer);
    if (made == writer.outputs.end() ||
        !writes_views(backend, writer, made - writer.outputs.begin()) || !move(*made) ||
        !has_whole_rows(moves[0].second)) {
      return false;
    }
    for (int i = uses.last_write; i <= uses.last; ++i) {
      if (i == at) continue;
      Step& step = schedule_.steps[i];
      bool suits = true;
      for_each_view(step, [&](BufferView& view, bool is_written) {
        if (view.buffer == to.buffer && i < at) {
          suits = suits && &step == &writer && is_written && are_apart(view, moves[0].second);
        } else if (view.buffer == from.buffer && !is_written) {
          suits = suits && reads_views(step, &view - step.inputs.data()) && move(view);
        }
      });
      if (!suits) return false;
    }
    for (const auto& [view, moved] : moves) *view = moved;
    uses_[to.buffer].last = std::max(uses_[to.buffer].last, uses.last);
    return true;
  }

  Schedule& schedule_;
  std::vector<Uses> uses_;
};

}  // namespace

void redirect_attention(Schedule& schedule) { Redirector(schedule).run(); }

}  // namespace plait::detail::compiler
