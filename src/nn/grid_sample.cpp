// Each axis gives every point a few taps. The products of those are one gather and one sum.

#include "nn/checks.hpp"
#include "nn/cubic.hpp"
#include "ops/kit/formula.hpp"
#include "plait/creation.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/resampling.hpp"

namespace plait::detail {
namespace {

constexpr const char* grid_sample_name = "grid_sample";

/// For each tap of each point, [batch, taps, points]: the pixel, whether it counts, and its weight.
struct GridTaps {
  Tensor places;
  Tensor inside;
  Tensor weights;
};

/// Positions in pixels, moved into the image as the padding mode says.
Tensor moved_inside(const Tensor& positions, std::int64_t size,
                    const nn::GridSampleOptions& options) {
  static const Formula mirrored(grid_sample_name, [](Value position, Value edge, Value span) {
    const Value turned = remainder(position - edge, convert(span, position.dtype()) * 2);
    return where(turned > span, span - (turned - span), turned) + edge;
  });
  // An edge passes no gradient, as in PyTorch.
  static const Formula clamped(grid_sample_name, [](Value position, Value last) {
    return where(position <= 0, 0, where(position >= last, last, position));
  });
  const std::int64_t span = options.align_corners ? size - 1 : size;
  if (options.padding_mode != "reflection" || span == 0) return clamped(positions, size - 1);
  return clamped(mirrored(positions, options.align_corners ? 0 : -0.5, span), size - 1);
}

/// `coordinates` is [batch, 1, points], from -1 to 1.
GridTaps taps_along(const Tensor& coordinates, std::int64_t size,
                    const nn::GridSampleOptions& options) {
  static const Formula linear(grid_sample_name,
                              [](Value t, Value k) { return where(k == 0, 1 - t, t); });
  static const Formula cubic(grid_sample_name, [](Value t, Value k) {
    const Value distance = where(k <= 0, t - k, k - t);
    return where((k == 0) | (k == 1), cubic_near(distance, sharp_cubic),
                 cubic_far(distance, sharp_cubic));
  });
  const auto last = static_cast<double>(size - 1);
  const bool is_cubic = options.mode == "bicubic";
  Tensor at = options.align_corners ? (coordinates + 1) * (last / 2)
                                    : ((coordinates + 1) * (last + 1) - 1) / 2;
  // Further out nothing changes, and an infinity would have no fraction.
  if (options.padding_mode != "reflection") at = clip(at, -3, last + 3);
  // The cubic filter pads each tap, and the others the point.
  if (options.padding_mode != "zeros" && !is_cubic) at = moved_inside(at, size, options);

  Tensor positions = options.mode == "nearest" ? round(at.detach()) : floor(at.detach());
  Tensor weights = at * 0 + 1;  // A NaN stays.
  if (options.mode != "nearest") {
    const Tensor k =
        expand_dims(arange(is_cubic ? -1 : 0, is_cubic ? 3 : 2, 1, {at.dtype(), at.device()}), -1);
    weights = (is_cubic ? cubic : linear)(at - positions, k);
    positions = positions + k;
  }
  const Tensor moved = moved_inside(positions, size, options);
  return {moved.astype(int64),
          options.padding_mode == "zeros" ? moved == positions : ones_like(moved, {bool_}),
          weights};
}

/// Each tap of the outer axes with each of an inner one of this size.
GridTaps crossed(const GridTaps& outer, const GridTaps& inner, std::int64_t size) {
  const auto first = [](const Tensor& x) { return expand_dims(x, 2); };
  const auto second = [](const Tensor& x) { return expand_dims(x, 1); };
  return {mul_add(first(outer.places), size, second(inner.places)).flatten(1, 2),
          (first(outer.inside) & second(inner.inside)).flatten(1, 2),
          (first(outer.weights) * second(inner.weights)).flatten(1, 2)};
}

void check_grid(const Tensor& x, const Tensor& grid, const nn::GridSampleOptions& options) {
  require_floating(x, "x", grid_sample_name);
  require_floating(grid, "grid", grid_sample_name);
  if ((x.ndim() != 4 && x.ndim() != 5) || grid.ndim() != x.ndim() || grid.shape(0) != x.shape(0) ||
      grid.shape(-1) != x.ndim() - 2 || element_count(sublist(x.shape(), 2)) == 0) {
    fail<ValueError>(grid_sample_name, "x is ", x.shape(), " and grid is ", grid.shape(),
                     ", but they must be [batch, channels, height, width] with pixels and [batch, "
                     "rows, columns, 2], or the like for a volume");
  }
  if (options.mode != "bilinear" && options.mode != "nearest" && options.mode != "bicubic") {
    fail<ValueError>(grid_sample_name, "unknown mode \"", options.mode,
                     "\"; there are bilinear, nearest and bicubic");
  }
  const std::string_view padding = options.padding_mode;
  if (padding != "zeros" && padding != "border" && padding != "reflection") {
    fail<ValueError>(grid_sample_name, "unknown padding_mode \"", padding,
                     "\"; there are zeros, border and reflection");
  }
}

}  // namespace
}  // namespace plait::detail

namespace plait::nn {

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  using namespace detail;
  static const Formula term(grid_sample_name, [](Value pixel, Value inside, Value weight) {
    return where(inside, widen(pixel), 0) * convert(weight, compute_type(pixel.dtype()));
  });
  check_grid(x, grid, options);
  const DType dtype =
      promote(compute_type(x.dtype()), compute_type(grid.dtype()), grid_sample_name);
  const Tensor points = expand_dims(grid.astype(dtype, {.copy = false}).flatten(1, -2), 1);
  GridTaps taps = taps_along(points[{ellipsis, -1}], x.shape(2), options);
  for (int axis = 3; axis < x.ndim(); ++axis)
    taps = crossed(taps, taps_along(points[{ellipsis, 1 - axis}], x.shape(axis), options),
                   x.shape(axis));
  const Tensor pixels = take_along_axis(expand_dims(x.flatten(2), 2), expand_dims(taps.places, 1));
  return term.bind(pixels, expand_dims(taps.inside, 1), expand_dims(taps.weights, 1))
      .reduce(Combine::add, AxisSet(2, 4, grid_sample_name), false, x.dtype())
      .reshape(joined(sublist(x.shape(), 0, 2), sublist(grid.shape(), 1, -1)));
}

}  // namespace plait::nn
