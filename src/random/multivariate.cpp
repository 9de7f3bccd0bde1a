// Distributions with a covariance matrix.

#include <cmath>

#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/products.hpp"
#include "plait/reduction.hpp"
#include "platform/interrupt.hpp"
#include "primitives/backend.hpp"
#include "random/log_gamma.hpp"

namespace plait::random {

using namespace detail;

namespace {

/// The side of the matrices. Throws unless they are square.
std::int64_t side_of(const Tensor& matrices, const char* name, const char* function) {
  if (matrices.ndim() < 2 || matrices.shape(-1) != matrices.shape(-2) || matrices.shape(-1) == 0) {
    fail<ValueError>(function, name, " is ", matrices.shape(), ", not [..., d, d] with d above 0");
  }
  return matrices.shape(-1);
}

/// As a row [..., 1, d], without a gradient.
Tensor diagonal_row(const Tensor& x) {
  return x.detach().flatten(-2, -1)[{ellipsis, newaxis, slice(0, none, x.shape(-1) + 1)}];
}

Tensor symmetrized(const Tensor& x, DType dtype) {
  static const Formula mean("random", [](Value a, Value b, Value wide, Value to) {
    return cast(convert(a, wide.dtype()) * 0.5 + convert(b, wide.dtype()) * 0.5, to.dtype());
  });
  return mean(x, x.mT(), widest_float(x.device()), dtype);
}

/// The next row of Cholesky's factor. Its pivot is the first with nearly the largest share of its
/// variance left, and it is zero once every share is `negligible`.
Tensor next_factor_row(const Tensor& rest, const Tensor& variances, double negligible) {
  static const Formula share_left(
      "random", [](Value left, Value variance) { return where(variance > 0, left / variance, 0); });
  // The root of 0 makes the gradient of a singular matrix NaN, where it would otherwise be wrong.
  static const Formula normalized("random", [](Value x, Value pivot, Value share, Value least) {
    const Value is_kept = share > least;
    return x / where(is_kept, pivot, 1) * sqrt(pivot * is_kept);
  });
  const Tensor shares = share_left(diagonal_row(rest), variances);
  const Tensor largest = max(shares, {.axis = -1, .keepdims = true});
  const Tensor position = argmax(shares * 2 >= largest, {.axis = -1, .keepdims = true});
  const Tensor row = take_along_axis(rest, position, {.axis = -2});
  return normalized(row, take_along_axis(row, position), largest, negligible);
}

/// In the widest float, a U whose UᵀU is x, or NaN unless x is symmetric and positive semi-definite
/// within rounding. Pivoting keeps it stable for singular matrices, so it need not be triangular.
Tensor square_root(const Tensor& x) {
  static const Formula without("random", [](Value a, Value u, Value v) { return a - u * v; });
  static const Formula is_explained(
      "random", [](Value left, Value given, Value mirrored, Value u, Value v, Value tolerance) {
        const Value asymmetry = convert(given, left.dtype()) - mirrored;
        return abs(left) + abs(asymmetry) <= sqrt(u) * sqrt(v) * tolerance;
      });
  static const Formula marked("random",
                              [](Value is_valid, Value u) { return nan_unless(is_valid, u); });
  const DType wide = widest_float(x.device());
  const DType dtype = x.dtype().is_floating() ? x.dtype() : wide;
  const double negligible = 4 * std::sqrt(x.shape(-1)) * finfo(compute_type(dtype)).eps;

  Tensor rest = symmetrized(x, wide);
  const Tensor variances = diagonal_row(rest);
  Tensors rows;
  while (std::ssize(rows) < x.shape(-1)) {
    check_for_interrupt();
    rows.push_back(next_factor_row(rest, variances, negligible));
    rest = without(rest, rows.back().mT(), rows.back());
  }
  const Tensor explained =
      is_explained(rest, x, x.mT(), variances, variances.mT(), std::sqrt(finfo(dtype).eps));
  return marked(all(explained, {.axis = {-2, -1}, .keepdims = true}), concat(rows, {.axis = -2}));
}

}  // namespace

Tensor multivariate_normal(const Tensor& mean, const Tensor& cov, const DrawOptions& options) {
  constexpr const char* function = "multivariate_normal";
  static const Formula shifted(
      function, [](Value x, Value centre, Value to) { return cast(x + centre, to.dtype()); });
  const std::int64_t d = side_of(cov, "cov", function);
  if (mean.ndim() == 0 || mean.shape(-1) != d) {
    fail<ValueError>(function, "the sizes differ: mean is ", mean.shape(), " and cov is ",
                     cov.shape());
  }
  const Draw request = resolve(options, {{mean, 1}, {cov, 2}}, Outcome::floats, function);
  const DType compute = compute_type(request.dtype);
  const Tensor root = square_root(cov).astype(compute, {.copy = false});
  const Tensor z = normal(request.with(joined(request.shape, {d}), compute).options());
  const Tensor deviations =
      root.ndim() == 2 ? matmul(z, root) : squeeze(matmul(expand_dims(z, -2), root), -2);
  return shifted(deviations, mean, request.dtype);
}

Tensor wishart(const Operand& df, const Tensor& scale, const DrawOptions& options) {
  // Bartlett's triangle has roots of chi-square numbers on its diagonal, and normal ones above.
  static const Formula concentration(
      "wishart", [](Value freedom, Value row) { return (typed(freedom) - row) * 0.5; });
  static const Formula triangle("wishart", [](Value row, Value column, Value logarithm, Value z) {
    const Value root = exp(logarithm * (log_unit / 2)) * std::sqrt(2.0);
    return where(row == column, root, where(row < column, z, 0));
  });
  const std::int64_t d = side_of(scale, "scale", "wishart");
  const Draw request = resolve(options, {df, {scale, 2}}, Outcome::floats, "wishart");
  const std::string description = text("finite and above ", d - 1);
  const Range range{std::nextafter(d - 1, d), largest_number, description.c_str()};
  Parameter freedom = checked(df, range, "df", request);
  if (freedom.tensor.defined()) freedom.tensor = freedom.tensor[{ellipsis, newaxis, newaxis}];

  const Tensor columns = arange(d, {.device = request.device});
  const Tensor rows = expand_dims(columns, 1);
  const Tensor logs =
      draw_log_gamma(concentration(freedom, rows), request.widened(joined(request.shape, {d, 1})));
  const Tensor z = normal(request.widened(joined(request.shape, {d, d})).options());
  const Tensor root = matmul(triangle(rows, columns, logs, z), square_root(scale));
  return symmetrized(matmul(root.mT(), root), request.dtype);
}

}  // namespace plait::random
