// Weighted, running and sliding sums.

#include "linalg/support.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/kit/require.hpp"
#include "ops/reductions/scan_by_pairs.hpp"
#include "plait/convolution.hpp"
#include "plait/numeric.hpp"

namespace plait {

using detail::AxisSet;
using detail::Combine;
using detail::fail;
using detail::Formula;
using detail::Value;

namespace {

/// Weights in a shape that broadcasts to x's.
Tensor weights_along(const Tensor& x, const Tensor& weights, const Axes& axis) {
  if (weights.shape() == x.shape()) return weights;
  const Dims axes = detail::normalize_axes(axis, x.ndim(), "average");
  Shape sizes;
  for (const std::int64_t i : axes) sizes.push_back(x.shape()[i]);
  if (weights.shape() != sizes) {
    fail<ValueError>("average", "the weights are ", weights.shape(), " but must be ", x.shape(),
                     ", or as x is along the axis");
  }
  const Tensor full = weights.reshape(detail::joined(sizes, Shape(x.ndim() - axes.size(), 1)));
  return moveaxis(full, detail::iota(std::ssize(axes)), axes);
}

}  // namespace

Tensor dot(const Tensor& a, const Tensor& b) {
  if (a.ndim() == 0 || b.ndim() == 0) return a * b;
  const int axis = std::max(b.ndim() - 2, 0);
  if (a.shape(-1) != b.shape(axis))
    fail<ValueError>("dot", "inner sizes differ: a is ", a.shape(), " and b is ", b.shape());
  return b.ndim() <= 2 ? matmul(a, b) : tensordot(a, b, Dims{-1}, Dims{axis});
}

Tensor average(const Tensor& x, const AverageOptions& options) {
  static const Formula term("average", [](Value element, Value weight) {
    return convert(element, weight.dtype()) * weight;
  });
  if (!options.weights) return mean(x, {options.axis, options.keepdims});
  const DType dtype =
      detail::inexact_type(detail::promote(x.dtype(), options.weights->dtype(), "average"));
  const Tensor weights = weights_along(x, *options.weights, options.axis)
                             .astype(detail::compute_type(dtype), {.copy = false});
  const AxisSet axes(options.axis, x.ndim(), "average");
  const Tensor total = weights.sum({.axis = options.axis, .keepdims = options.keepdims});
  detail::require_all(total != 0, "average: the weights sum to 0");
  return (term.bind(x, weights).reduce(Combine::add, axes, options.keepdims) / total)
      .astype(dtype, {.copy = false});
}

Tensor logcumsumexp(const Tensor& x, LogCumSumOptions options) {
  constexpr const char* function = "logcumsumexp";
  detail::require_real(x, function);
  if (!options.axis && x.ndim() != 1)
    fail<ValueError>(function, "an axis is needed, since x is ", x.shape(), " and not a vector");
  const int axis = detail::normalize_axis(options.axis.value_or(0), x.ndim(), function);
  const Tensor rows = detail::scan_by_pairs(moveaxis(linalg::working(x), axis, -1), logaddexp);
  return linalg::rounded(moveaxis(rows, -1, axis), x.dtype());
}

Tensor convolve(const Tensor& a, const Tensor& v, ConvolveOptions options) {
  constexpr const char* function = "convolve";
  if (a.ndim() > 1 || v.ndim() > 1 || a.size() == 0 || v.size() == 0)
    fail<ValueError>(function, "a is ", a.shape(), " and v is ", v.shape(),
                     ", but both must be vectors with elements");
  if (options.mode != "full" && options.mode != "same" && options.mode != "valid")
    fail<ValueError>(function, "unknown mode \"", options.mode,
                     "\"; there are full, same and valid");
  const DType dtype = detail::promote(a.dtype(), v.dtype(), function);
  const Tensor signal = (a.size() < v.size() ? v : a).flatten().astype(dtype, {.copy = false});
  const Tensor taps = flip((a.size() < v.size() ? a : v).flatten().astype(dtype, {.copy = false}));
  const std::int64_t m = taps.size();
  Dims padding{0, 0};
  if (options.mode == "full") padding = Dims{m - 1, m - 1};
  if (options.mode == "same") padding = Dims{m / 2, (m - 1) / 2};
  if (dtype.is_floating())
    return nn::conv1d(signal.reshape({1, -1}), taps.reshape({1, 1, m}), {}, {.padding = padding})
        .flatten();
  return vecdot(linalg::conjugate(taps),
                sliding_window(pad(signal, {padding[0], padding[1]}), {m}));
}

}  // namespace plait
