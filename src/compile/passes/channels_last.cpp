// Layout assignment for convolutional networks. Convolutions say which temporaries are images, that
// spreads through the element-wise steps between them, and an image is stored channels-last if
// every step that uses it can follow.

#include "compile/passes/passes.hpp"
#include "core/relayout.hpp"
#include "primitives/backend.hpp"
#include "primitives/convolution.hpp"
#include "primitives/reduce.hpp"
#include "primitives/row_map.hpp"

namespace plait::detail::compiler {
namespace {

/// A buffer as [batch, channels, pixels].
struct Image {
  /// The same elements once the buffer is [batch, pixels, channels], if strides can describe them.
  std::optional<BufferView> moved(const BufferView& view) const {
    if (view.dtype != dtype || view.count() == 0) return std::nullopt;
    const Layout last{shape, {shape[1] * shape[2], 1, shape[1]}};
    const std::optional<Layout> layout = relocated(view, Layout::row_major(shape), last);
    return layout ? std::optional(view.with_layout(*layout)) : std::nullopt;
  }

  DType dtype;
  Shape shape;
};

/// The shape that a step's program runs over, or null if it is not one that can follow.
const Shape* space_of(const Step& step) {
  if (const auto* map = step.as<Map>()) return &map->shape;
  if (const auto* reduce = step.as<Reduce>()) return &reduce->prologue.shape;
  return nullptr;
}

/// An operand of a map or a reduction, with an axis for each of those that its program runs over.
BufferView over_space(const Step& step, const BufferView& view, bool is_written) {
  const Shape& space = *space_of(step);
  const auto* reduce = step.as<Reduce>();
  const Layout own = reduce != nullptr && is_written
                         ? Layout::row_major(reduced_shape(space, reduce->axes, true))
                         : Layout(view);
  return view.with_layout(own.broadcast(space));
}

/// The reduction over its axes in another order, in which its output, which has moved, is
/// contiguous again.
void reorder_reduction(Step& step, const Layout& moved_output) {
  auto reduce = std::make_shared<Reduce>(*step.as<Reduce>());
  const Dims order = moved_output.axes_by_stride();
  for (BufferView& input : step.inputs)
    input = input.with_layout(input.broadcast(moved_output.shape).permuted(order));
  AxisSet axes;
  for (int axis = 0; axis < std::ssize(order); ++axis) {
    if (reduce->axes.contains(order[axis])) axes.insert(axis);
  }
  reduce->axes = axes;
  reduce->prologue.shape = moved_output.permuted(order).shape;
  step.outputs[0] = step.outputs[0].with_layout(
      Layout::row_major(reduced_shape(reduce->prologue.shape, axes, reduce->keepdims)));
  step.primitive = reduce;
}

class ImageFinder {
 public:
  explicit ImageFinder(const Schedule& schedule)
      : images(schedule.buffers.size()), schedule_(schedule), users_(schedule.buffers.size()) {
    for (const Step& step : schedule.steps) {
      for_each_view(step, [&](const BufferView& view, bool /*is_written*/) {
        users_[view.buffer].push_back(&step);
      });
    }
    for (const Step& step : schedule.steps) {
      if (is_willing_convolution(step)) start_from(step);
    }
    while (!pending_.empty()) {
      const Step& step = *pending_.back();
      pending_.pop_back();
      spread_through(step);
    }
    for (const Step& step : schedule.steps) {
      for_each_view(step, [&](const BufferView& view, bool is_written) {
        if (images[view.buffer] && !can_follow(step, view, is_written)) images[view.buffer].reset();
      });
    }
  }

  /// For each buffer, what it is if it is to move.
  std::vector<std::optional<Image>> images;

 private:
  using enum Convolution::Axis;

  bool is_willing_convolution(const Step& step) const {
    return step.as<Convolution>() != nullptr &&
           static_cast<const Backend&>(schedule_.runtime_of(step))
               .prefers_channels_last(step.inputs[0].dtype, step.outputs[0].shape[channel]);
  }

  void start_from(const Step& convolution) {
    const BufferView& x = convolution.inputs[0];
    const BufferView& weight = convolution.inputs[1];
    const BufferView& output = convolution.outputs[0];
    // In a weight's gradient the axes have other roles.
    if (element_count(sublist(output.shape, space)) < element_count(sublist(weight.shape, space)))
      return;
    mark(x, channel, x.strides[batch]);
    mark(weight, channel, weight.strides[1]);
    mark(output, channel, output.strides[batch]);
  }

  void spread_through(const Step& step) {
    std::optional<int> channels;
    for_each_view(step, [&](const BufferView& view, bool is_written) {
      if (!images[view.buffer]) return;
      const Strides strides = over_space(step, view, is_written).strides;
      const auto* found = std::ranges::find(strides, images[view.buffer]->shape[2]);
      if (found != strides.end()) channels = static_cast<int>(found - strides.begin());
    });
    if (!channels) return;
    for_each_view(step, [&](const BufferView& given, bool is_written) {
      const BufferView view = over_space(step, given, is_written);
      std::int64_t next = 0;
      for (const std::int64_t stride : view.strides) {
        if (stride > view.strides[*channels] && (next == 0 || stride < next)) next = stride;
      }
      mark(view, *channels, next);
    });
  }

  /// Takes the view's buffer for an image with its channels along `axis`. The `batch_stride` is 0
  /// if there is one sample.
  void mark(const BufferView& view, int axis, std::int64_t batch_stride) {
    const Buffer& buffer = schedule_.buffers[view.buffer];
    const auto count = static_cast<std::int64_t>(buffer.bytes) / view.dtype.itemsize();
    const std::int64_t pixels = view.strides[axis];
    const std::int64_t sample = batch_stride != 0 ? batch_stride : count;
    if (images[view.buffer] || buffer.role != Buffer::Role::temporary || pixels <= 1 ||
        sample <= pixels || sample % pixels != 0 || count % sample != 0) {
      return;
    }
    images[view.buffer] = Image{view.dtype, {count / sample, sample / pixels, pixels}};
    std::ranges::copy_if(users_[view.buffer], std::back_inserter(pending_),
                         [](const Step* step) { return space_of(*step) != nullptr; });
  }

  bool can_follow(const Step& step, const BufferView& view, bool is_written) const {
    const Image& image = *images[view.buffer];
    if (const auto* reduce = step.as<Reduce>(); reduce != nullptr && is_written) {
      return view.count() == element_count(image.shape) &&
             !reduce->prologue.program->uses(Op::index) &&
             image.moved(over_space(step, view, true));
    }
    const std::optional<BufferView> moved = image.moved(view);
    if (const auto* rows = step.as<RowMap>())
      return moved && !is_written && rows->is_along_last_axis() && moved->strides.back() == 1;
    return moved && (space_of(step) != nullptr || is_willing_convolution(step));
  }

  const Schedule& schedule_;
  std::vector<std::vector<const Step*>> users_;
  std::vector<const Step*> pending_;
};

}  // namespace

void store_channels_last(Schedule& schedule) {
  const auto is_convolution = [](const Step& step) { return step.as<Convolution>() != nullptr; };
  if (std::ranges::none_of(schedule.steps, is_convolution)) return;
  const std::vector<std::optional<Image>> images = ImageFinder(schedule).images;
  for (Step& step : schedule.steps) {
    const bool is_reduction = step.as<Reduce>() != nullptr;
    for_each_view(step, [&](BufferView& view, bool is_written) {
      if (!images[view.buffer]) return;
      if (is_reduction && is_written)
        return reorder_reduction(step, *images[view.buffer]->moved(over_space(step, view, true)));
      view = *images[view.buffer]->moved(view);
    });
  }
}

}  // namespace plait::detail::compiler
