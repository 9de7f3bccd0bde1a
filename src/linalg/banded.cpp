#include "linalg/derivative.hpp"

namespace plait::linalg {
namespace {

constexpr const char* function = "solve_banded";

/// For each element of a band, its row in the matrix, which in two corners does not exist.
Tensor rows_of(const Tensor& ab, Band band) {
  const Grid grid(ab);
  return grid.i + grid.j - band.upper;
}

Tensor without_corners(const Tensor& ab, Band band) {
  static const Formula formula(
      function, [](Value x, Value row, Value n) { return where((row >= 0) & (row < n), x, 0); });
  return formula(ab, rows_of(ab, band), ab.shape(-1));
}

/// The band of the conjugate transpose. Both have zeros in their corners.
Tensor adjoint_band(const Tensor& ab, Band band) {
  const Tensor columns = rows_of(ab, {band.upper, band.lower}) % ab.shape(-1);
  return take_along_axis(flip(conjugate(ab), {-2}), with_batch(columns, batch_of(ab)));
}

Tensor multiply(const Tensor& ab, Band band, const Tensor& x) {
  Tensor sum = zeros_like(x);
  for (int64_t k = 0; k < ab.shape(-2); ++k)
    sum = sum + roll(narrow(ab, -2, k, 1).mT() * x, {k - band.upper}, {-2});
  return sum;
}

Tensor solve_in_kernel(const Tensor& ab, Band band, const Tensor& b) {
  // Exchanging rows widens the band upwards.
  const Tensor each = with_batch(ab.mT(), batch_of(b));
  const Tensor room = detail::broadcast_zeros(joined(batch_of(b), {ab.shape(-1), band.lower}),
                                              ab.dtype(), ab.device());
  const Tensors results =
      run({function, Method::solve_banded, band.lower}, {concat({room, each}, {-1}), b.mT()});
  require_regular(squeeze(narrow(results[0], -1, band.lower + band.upper, 1), -1), function);
  return results[1].mT();
}

Tensor dense(const Tensor& ab, Band band) {
  const Tensor positions = arange(ab.shape(-1), {.device = ab.device()});
  const Tensor diagonals = as_column(positions) - positions + band.upper;
  const Tensor inside = clip(diagonals, 0, ab.shape(-2) - 1);
  return where(diagonals == inside, take_along_axis(ab, with_batch(inside, batch_of(ab)), {-2}), 0);
}

}  // namespace

Tensor solve_banded(Band l_and_u, const Tensor& ab, const Tensor& b) {
  const Band band = l_and_u;
  const Equations given(ab, b, function, -1);
  if (band.lower < 0 || band.upper < 0 || ab.shape(-2) - 1 - band.lower != band.upper) {
    fail<ValueError>(function, "ab is ", ab.shape(), ", which is no band with ", band.lower,
                     " diagonals below the main one and ", band.upper, " above");
  }
  if (given.b.size() == 0) return given.finish(given.b.copy());
  if (!kernel_support({function, Method::solve_banded}, given.a)) {
    const Tensor a = dense(given.a, band);
    return given.finish(regular_system(a, function)(a, given.b));
  }
  const auto either_way = [band](auto operation) {
    return [=](const Tensor& a, const Tensor& x, bool is_adjoint) {
      return is_adjoint ? operation(adjoint_band(a, band), {band.upper, band.lower}, x)
                        : operation(a, band, x);
    };
  };
  const Tensor a = without_corners(given.a, band);
  require_finite(a, function);
  const LinearSystem system{function, either_way(solve_in_kernel), either_way(multiply)};
  return given.finish(system(a, given.b));
}

}  // namespace plait::linalg
