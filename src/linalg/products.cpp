// Products, powers and diagonals.

#include "linalg/derivative.hpp"
#include "ops/shape/views.hpp"
#include "transforms/fused.hpp"

namespace plait::linalg {
namespace {

Tensor diagonals_of(const Tensor& x, int64_t offset, const char* function) {
  check_matrices(x, function);
  return detail::make_view(x, [&](const detail::Layout& all) { return diagonal_of(all, offset); });
}

Tensors components(const Tensor& x, int given_axis) {
  const int axis = detail::normalize_axis(given_axis, x.ndim(), "cross");
  if (x.shape(axis) != 3) fail<ValueError>("cross", "axis ", axis, " of ", x.shape(), " is not 3");
  return unstack(x, {axis});
}

/// The components of the cross product. The call refers to its arguments.
detail::MapCall minors(const Tensors& a, const Tensors& b) {
  static const Formula formula(
      "cross", [](Value a0, Value a1, Value a2, Value b0, Value b1, Value b2) {
        return detail::Values{a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0};
      });
  return formula.bind(a[0], a[1], a[2], b[0], b[1], b[2]);
}

}  // namespace

Tensor cross(const Tensor& x1, const Tensor& x2, LastAxisOptions options) {
  const int axis = options.axis;
  const auto composed = [axis](const Tensors& x) {
    const Tensors a = components(x[0], axis);
    const Tensors b = components(x[1], axis);
    return Tensors{stack(minors(a, b).run_all(), {axis})};
  };
  if (x1.shape() != x2.shape() || x1.dtype() != x2.dtype() || !x1.dtype().is_floating())
    return composed({x1, x2})[0];
  const auto in_one_pass = [axis](const Tensors& x) {
    const Tensors a = components(x[0], axis);
    const Tensors b = components(x[1], axis);
    const Tensor result = empty(x[0].shape(), {x[0].dtype(), x[0].device()});
    minors(a, b).run_into(unstack(result, {axis}));
    return Tensors{result};
  };
  const auto backward = [in_one_pass](const Tensors& x, const Tensors& /*outputs*/,
                                      const Tensors& cotangents, const Flags& wanted) {
    return Tensors{wanted[0] ? in_one_pass({x[1], cotangents[0]})[0] : Tensor(),
                   wanted[1] ? in_one_pass({cotangents[0], x[0]})[0] : Tensor()};
  };
  return detail::Fused{"cross", composed, in_one_pass, backward}({x1, x2})[0];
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
