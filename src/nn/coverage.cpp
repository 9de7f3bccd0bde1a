#include "nn/coverage.hpp"

#include <tuple>

#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"

namespace plait::detail {
namespace {

constexpr std::int64_t most_covering_windows = 32;

std::int64_t whole_size(const AxisWindows& axis) { return axis.padded_size() + axis.overhang; }
std::int64_t stride_count(const AxisWindows& axis) {
  return ceil_div(whole_size(axis), axis.stride);
}
/// The windows that reach one stride.
std::int64_t depth_of(const AxisWindows& axis) { return ceil_div(axis.span(), axis.stride); }

}  // namespace

bool Coverage::is_thin(const Windows& windows) {
  std::int64_t covering = 1;
  for (const AxisWindows& axis : windows.axes) {
    covering *= depth_of(axis);
    if (covering > most_covering_windows || axis.stride > whole_size(axis)) return false;
  }
  return true;
}

template <class Widths>
Tensor Coverage::widened(const Tensor& x, const Widths& widths) const {
  Windows margins = windows_;
  for (AxisWindows& axis : margins.axes) {
    std::tie(axis.before, axis.after) = widths(axis);
    axis.overhang = 0;
  }
  return margins.padded(x, 0);
}

Tensor Coverage::elements(const Tensor& padded) const {
  Shape shape = sublist(padded.shape(), 0, -std::ssize(windows_.axes));
  for (const AxisWindows& axis : windows_.axes)
    shape = detail::joined(shape, {stride_count(axis), axis.stride});
  return widened(padded,
                 [](const AxisWindows& axis) {
                   return std::pair(0, stride_count(axis) * axis.stride - whole_size(axis));
                 })
      .reshape(detail::joined(shape, Shape(windows_.axes.size(), 1)));
}

Tensor Coverage::of_windows(const Tensor& pooled) const {
  const Tensor wide = widened(pooled, [](const AxisWindows& axis) {
    const std::int64_t windows = (whole_size(axis) - axis.span()) / axis.stride + 1;
    return std::pair(depth_of(axis) - 1, stride_count(axis) - windows);
  });
  Windows neighbours = windows_;
  Dims phases;
  for (AxisWindows& axis : neighbours.axes) {
    axis.kernel = depth_of(axis);
    axis.stride = axis.dilation = 1;
    phases.push_back(pooled.ndim() - std::ssize(windows_.axes) + 2 * std::ssize(phases) + 1);
  }
  return expand_dims(neighbours.of(wide), phases);
}

Tensor Coverage::is_tap(Device device) const {
  Tensor all = ones({}, {bool_, device});
  const std::size_t count = windows_.axes.size();
  for (std::size_t i = 0; i < count; ++i) {
    const AxisWindows& axis = windows_.axes[i];
    Shape phases(3 * count, 1);
    Shape windows = phases;
    phases[2 * i + 1] = axis.stride;
    windows[2 * count + i] = depth_of(axis);
    // The first window started the most strides before.
    const Tensor back = arange(depth_of(axis) - 1, -1, -1, {.device = device}).reshape(windows);
    const Tensor offset =
        back * axis.stride + arange(axis.stride, {.device = device}).reshape(phases);
    all = all & (offset < axis.span()) & (offset % axis.dilation == 0);
  }
  return all;
}

Tensor Coverage::joined(const Tensor& parts) const {
  Shape shape = sublist(parts.shape(), 0, -2 * std::ssize(windows_.axes));
  Index wanted(ellipsis);
  for (const AxisWindows& axis : windows_.axes) {
    shape.push_back(stride_count(axis) * axis.stride);
    wanted.items.emplace_back(slice(0, whole_size(axis)));
  }
  return parts.reshape(shape)[wanted];
}

}  // namespace plait::detail
