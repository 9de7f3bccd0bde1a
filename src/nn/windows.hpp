#pragma once

// The windows that pooling, `unfold` and `fold` slide over a tensor's last axes.

#include "ops/shape/views.hpp"
#include "plait/index.hpp"
#include "plait/pooling.hpp"

namespace plait::detail {

/// How windows lie along one axis.
struct AxisWindows {
  bool operator==(const AxisWindows&) const = default;

  std::int64_t span() const { return (kernel - 1) * dilation + 1; }
  std::int64_t padded_size() const { return before + size + after; }
  /// How many neighbouring taps to treat at once: a run that no other window's meets if that is
  /// longer than the row of windows, which otherwise makes the better inner loop.
  std::int64_t block_size() const {
    const std::int64_t count = (padded_size() + overhang - span()) / stride + 1;
    const std::int64_t run = count == 1 ? kernel : std::min(kernel, (stride - 1) / dilation + 1);
    return run > count ? run : 1;
  }

  std::int64_t size;
  std::int64_t kernel;
  std::int64_t stride;
  std::int64_t dilation;
  std::int64_t before;
  std::int64_t after;
  /// How far the last window runs past the padding, under `ceil_mode`.
  std::int64_t overhang = 0;
};

struct Windows {
  /// Over the last `count` axes of `shape`. Throws `ValueError` unless it is [channels, ...] or a
  /// batch of those, the options are in range, and a window fits.
  Windows(const Shape& shape, int count, const Dims& kernel_size, const nn::MaxPoolOptions& options,
          const char* function);
  bool operator==(const Windows&) const = default;

  /// The sizes of the axes, without padding.
  Shape sizes() const;
  /// As many last axes as there are windowed ones, which is where a view of windows has its taps.
  Dims tap_axes() const;

  /// x with `fill` in its padding and overhang.
  Tensor padded(const Tensor& x, const Scalar& fill) const;

  /// A padded layout with further axes, which run through each window's taps.
  Layout of(Layout layout) const;
  Tensor of(const Tensor& x) const {
    return make_view(x, [&](const Layout& layout) { return of(layout); });
  }

  /// Indices that each narrow a view of windows to a block of taps. Within a block no element is
  /// repeated, and together they are all the taps.
  std::vector<Index> blocks() const;

  std::vector<AxisWindows> axes;
};

/// `count` entries from `least` up, given as one, one for each of so many axes, or that many.
Dims expanded_sizes(const Dims& given, std::size_t axes, std::size_t count, std::int64_t least,
                    const char* name, const char* function);

/// Throws `ValueError` unless the shape is [channels, ...] with `count` more axes, none of them
/// empty, or a batch of those.
void check_image(const Shape& shape, int count, const char* function);

}  // namespace plait::detail
