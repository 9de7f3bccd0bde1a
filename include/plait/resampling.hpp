#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "plait/tensor.hpp"

// Resizing, warping and rearranging images, as in PyTorch. Functions that mix pixels throw
// `TypeError` unless x is floating.
#pragma GCC visibility push(default)
namespace plait {
namespace nn {

/// Options of `interpolate`.
struct InterpolateOptions {
  /// The result's sizes, or else `scale_factor`: one for all axes of space, or one for each.
  std::optional<Dims> size{};
  std::vector<double> scale_factor{};
  /// `"nearest"`, `"nearest-exact"`, `"area"`, `"bicubic"`, or `"linear"`, which for two and three
  /// axes may be called `"bilinear"` and `"trilinear"`.
  std::string_view mode = "nearest";
  /// Line up the centres of the corner pixels, and not their outer edges.
  bool align_corners = false;
  /// When shrinking, widen the filter so that every pixel counts, as Pillow does.
  bool antialias = false;
};

/// x [batch, channels, ...] with its axes of space resized. The nearest modes take any dtype.
/// Throws `ValueError` unless exactly one of `size` and `scale_factor` is given and leaves pixels,
/// for an unknown mode, and for `align_corners` or `antialias` with a mode that does not
/// interpolate.
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

/// Options of `grid_sample`.
struct GridSampleOptions {
  /// `"bilinear"`, `"nearest"` or `"bicubic"`.
  std::string_view mode = "bilinear";
  /// What lies outside the image: `"zeros"`, `"border"` or `"reflection"`.
  std::string_view padding_mode = "zeros";
  /// Whether -1 and 1 are the centres of the corner pixels, and not their outer edges.
  bool align_corners = false;
};

/// x [batch, channels, height, width] at the points of `grid` [batch, rows, columns, 2], which are
/// (across, down) from -1 to 1; or likewise for a volume. A point with a NaN gives NaN. Throws
/// `ValueError` for other shapes or an unknown mode.
Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options = {});

/// x [..., channels · r², height, width] as [..., channels, height · r, width · r]. Throws
/// `ValueError` unless the factor r is positive and its square divides the channels.
Tensor pixel_shuffle(const Tensor& x, std::int64_t upscale_factor);

/// Options of `unfold` and `fold`, with entries as for `max_pool2d`.
struct FoldOptions {
  Dims dilation{1};
  Dims padding{0};
  Dims stride{1};
};

/// The windows of x [batch, channels, height, width], whose batch may be left out, as columns:
/// [batch, channels · taps, windows]. Throws `ValueError` if no window fits or an argument is out
/// of range.
Tensor unfold(const Tensor& x, const Dims& kernel_size, const FoldOptions& options = {});
/// The transpose of `unfold`, which adds the columns up into images of `output_size`. Throws as
/// that does, and `ValueError` unless x has the shape that it gives.
Tensor fold(const Tensor& x, const Dims& output_size, const Dims& kernel_size,
            const FoldOptions& options = {});

}  // namespace nn
}  // namespace plait
#pragma GCC visibility pop
