// The sums, norms and scaling of a sparse matrix's rows and columns.

#include <cmath>

#include "ops/indexing/selection.hpp"
#include "ops/kit/formula.hpp"
#include "ops/reductions/reduction.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "platform/interrupt.hpp"
#include "sparse/matrix.hpp"

namespace plait::sparse {

using namespace detail;

namespace {

/// The magnitudes of the values, in `float32` or `float64`.
Tensor magnitudes_of(const SparseMatrix& a) {
  return abs(a.values().astype(compute_type(inexact_type(a.dtype())), {.copy = false}));
}

/// For each row or column, as `axis` says, the sum of its entries' terms.
Tensor totals_along(const SparseMatrix& a, int axis, const Tensor& terms, const char* function) {
  return tally(coordinates_of(a, axis), a.shape(axis), terms, function)
      .astype(terms.dtype(), {.copy = false});
}

/// For each row or column, the largest of its entries' magnitudes, or 0.
Tensor maxima_along(const SparseMatrix& a, int axis, const Tensor& magnitudes,
                    const char* function) {
  const Tensor maxima = broadcast_zeros({a.shape(axis)}, magnitudes.dtype(), a.device());
  return scatter_extremes(maxima, select_on_axis(maxima, coordinates_of(a, axis), 0, function),
                          magnitudes, Combine::maximum, false);
}

/// The maxima, with 1 in place of those that cannot be divided by.
Tensor as_divisors(const Tensor& maxima) {
  static const Formula formula(
      "sparse", [](Value largest) { return where((largest > 0) & ~isinf(largest), largest, 1); });
  return formula(maxima);
}

Tensor norms_along(const SparseMatrix& given, int axis, double ord, const char* function) {
  // At 0 the derivative is taken to be 0, as for a tensor's norms.
  static const Formula power("norms", [](Value x, Value exponent) {
    return where(x == 0, 0, pow(where(x == 0, 1, x), exponent));
  });
  if (!(ord > 0)) fail<ValueError>(function, "ord is ", ord, " but must be positive");
  const SparseMatrix a = summed(given, function);
  const Tensor magnitudes = magnitudes_of(a);
  Tensor norms;
  if (std::isinf(ord)) {
    norms = maxima_along(a, axis, magnitudes, function);
  } else if (ord == 1) {
    norms = totals_along(a, axis, magnitudes, function);
  } else {
    // Relative to its line's maximum, no power overflows.
    const Tensor units = as_divisors(maxima_along(a, axis, magnitudes.detach(), function));
    const Tensor shares = magnitudes / take(units, coordinates_of(a, axis));
    const Tensor powers = ord == 2 ? square(shares) : power(shares, ord);
    norms = power(totals_along(a, axis, powers, function), 1 / ord) * units;
  }
  return norms.astype(real_type(inexact_type(a.dtype())), {.copy = false});
}

const Tensor& checked_scale(const Tensor& scale, std::int64_t size, const char* function) {
  if (scale.shape() != Shape{size})
    fail<ValueError>(function, "the scale is ", scale.shape(), " but must be ", Shape{size});
  return scale;
}

}  // namespace

Tensor SparseMatrix::diagonal(std::int64_t offset) const {
  static const Formula pick("diagonal", [](Value value, Value row, Value column, Value k) {
    return where(convert(column, int64) - row == k, value, constant_like(value, 0));
  });
  const std::int64_t length =
      offset >= 0 ? std::min(shape(0), shape(1) - offset) : std::min(shape(0) + offset, shape(1));
  if (length <= 0) return values_[slice(0, 0)].copy();
  const Tensor picked = pick(values_, coordinates_of(*this, 0), coordinates_of(*this, 1), offset);
  const Tensor slots = minimum(coordinates_of(*this, offset >= 0 ? 0 : 1), length - 1);
  return tally(slots, length, picked, "diagonal").astype(dtype(), {.copy = false});
}

Tensor SparseMatrix::sum(const SumOptions& options) const {
  constexpr const char* function = "sum";
  const AxisSet axes(options.axis, 2, function);
  if (axes.empty()) return to_dense().sum(options);
  const Shape result = reduced_shape(shape(), axes, options.keepdims);
  // Duplicates add up in the matrix's dtype, and only then are they cast.
  const DType total = sum_type(dtype(), options.dtype);
  const SparseMatrix a = total == dtype() ? *this : summed(*this, function);
  if (axes.contains(0) && axes.contains(1)) return a.values_.sum({.dtype = total}).reshape(result);
  const Tensor terms = a.values_.astype(total, {.copy = false});
  return totals_along(a, axes.contains(0) ? 1 : 0, terms, function).reshape(result);
}

Tensor SparseMatrix::row_norms(double ord) const { return norms_along(*this, 0, ord, "row_norms"); }
Tensor SparseMatrix::col_norms(double ord) const { return norms_along(*this, 1, ord, "col_norms"); }

SparseMatrix SparseMatrix::scale_rows(const Tensor& scale) const {
  return *this * expand_dims(checked_scale(scale, shape(0), "scale_rows"), 1);
}

SparseMatrix SparseMatrix::scale_cols(const Tensor& scale) const {
  return *this * checked_scale(scale, shape(1), "scale_cols");
}

Equilibrated SparseMatrix::equilibrate(const EquilibrateOptions& options) const {
  constexpr const char* function = "equilibrate";
  if (options.iterations < 0)
    fail<ValueError>(function, "iterations is ", options.iterations, " but cannot be negative");
  const SparseMatrix a = summed(*this, function);
  const Tensor magnitudes = magnitudes_of(a);
  const std::array coordinates{a.rows(), a.cols()};
  const TensorOptions like{magnitudes.dtype(), device()};
  std::array scales{ones({shape(0)}, like), ones({shape(1)}, like)};
  // The product of the two scales comes first, so that symmetry is exact.
  const auto factors = [&] {
    return take(scales[0], coordinates[0]) * take(scales[1], coordinates[1]);
  };
  for (int i = 0; i < options.iterations; ++i) {
    check_for_interrupt();
    const Tensor scaled = magnitudes * factors();
    for (const int axis : {0, 1})
      scales[axis] = scales[axis] / sqrt(as_divisors(maxima_along(a, axis, scaled, function)));
  }
  const Tensor values = (a.values_ * factors()).astype(inexact_type(dtype()), {.copy = false});
  return {a.with_values(values), scales[0], scales[1]};
}

}  // namespace plait::sparse
