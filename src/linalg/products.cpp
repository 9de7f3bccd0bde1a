// Products, powers and diagonals.

#include "linalg/derivative.hpp"
#include "ops/shape/views.hpp"

namespace plait::linalg {
namespace {

Tensor diagonals_of(const Tensor& x, int64_t offset, const char* function) {
  check_matrices(x, function);
  return detail::make_view(x, [&](const detail::Layout& all) { return diagonal_of(all, offset); });
}

}  // namespace

Tensor cross(const Tensor& x1, const Tensor& x2, LastAxisOptions options) {
  static const Formula minor("cross",
                             [](Value a, Value b, Value c, Value d) { return a * b - c * d; });
  const auto components = [&](const Tensor& x) {
    const int axis = detail::normalize_axis(options.axis, x.ndim(), "cross");
    if (x.shape(axis) != 3)
      fail<ValueError>("cross", "axis ", axis, " of ", x.shape(), " is not 3");
    return unstack(x, {axis});
  };
  const Tensors a = components(x1);
  const Tensors b = components(x2);
  return stack(
      {minor(a[1], b[2], a[2], b[1]), minor(a[2], b[0], a[0], b[2]), minor(a[0], b[1], a[1], b[0])},
      {options.axis});
}

Tensor outer(const Tensor& x1, const Tensor& x2) {
  if (x1.ndim() != 1 || x2.ndim() != 1)
    fail<ValueError>("outer", "needs two vectors, not ", x1.shape(), " and ", x2.shape());
  return as_column(x1) * x2;
}

Tensor khatri_rao(const Tensor& a, const Tensor& b) {
  check_matrices(a, "khatri_rao");
  check_matrices(b, "khatri_rao");
  if (a.shape(-1) != b.shape(-1))
    fail<ValueError>("khatri_rao", a.shape(), " and ", b.shape(), " differ in their columns");
  return (expand_dims(a, -2) * expand_dims(b, -3)).flatten(-3, -2);
}

Tensor power(const Tensor& a, int64_t n, const char* function) {
  if (n == 0) return with_batch(identity(a, a.shape(-1)), batch_of(a)).copy();
  if (n == 1) return a.copy();
  Tensor square = n < 0 ? inverse(regular_system(a, function), a) : a;
  Tensor product;
  for (auto bits = n < 0 ? 0 - static_cast<std::uint64_t>(n) : n; bits != 0; bits /= 2) {
    if (bits % 2 == 1) product = product.defined() ? matmul(product, square) : square;
    if (bits > 1) square = matmul(square, square);
  }
  return product;
}

Tensor matrix_power(const Tensor& x, int64_t n) {
  check_square(x, "matrix_power");
  const bool is_exact = n >= 0 && !x.dtype().is_inexact();
  return rounded(power(is_exact ? x : working(x), n, "matrix_power"), x.dtype());
}

Tensor diagonal(const Tensor& x, OffsetOptions options) {
  return diagonals_of(x, options.offset, "diagonal");
}

Tensor trace(const Tensor& x, TraceOptions options) {
  return diagonals_of(x, options.offset, "trace").sum({.axis = -1, .dtype = options.dtype});
}

}  // namespace plait::linalg
