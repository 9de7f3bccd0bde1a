// What follows from triangular and LU factors: solutions, inverses and determinants.

#include <limits>

#include "linalg/derivative.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/reductions/offsets.hpp"
#include "plait/sorting.hpp"

namespace plait::linalg {
namespace {

constexpr Triangle unit_lower{.is_lower = true, .has_unit_diagonal = true};
constexpr Triangle upper{.is_lower = false};

Tensor take_rows(const Tensor& x, const Tensor& rows) {
  return take_along_axis(x, with_batch(as_column(rows), batch_of(x)), {-2});
}

Tensor solve_factored(const Tensor& packed, const Tensor& rows, const Tensor& b, bool is_adjoint,
                      const char* function) {
  if (!is_adjoint) {
    const Tensor y = divide_left(packed, take_rows(b, rows), unit_lower, function);
    return divide_left(packed, y, upper, function);
  }
  const Tensor mirrored = adjoint(packed);
  const Tensor y = divide_left(mirrored, b, upper.transposed(), function);
  return take_rows(divide_left(mirrored, y, unit_lower.transposed(), function), argsort(rows));
}

void check_trans(int trans, const char* function) {
  if (trans < 0 || trans > 2) fail<ValueError>(function, "trans is ", trans, ", not 0, 1 or 2");
}

/// tr(a⁻¹ tangent): the relative change of the determinant.
Tensor relative_change(const Tensor& a, const LuFactors& factors, const Tensor& tangent,
                       const char* function) {
  return (inverse(system_of(factors, function), a).mT() * tangent).sum({.axis = {-2, -1}});
}

/// The determinant is the product of these: U's diagonal, negated where rows were exchanged. Some
/// are NaN for a matrix that is not finite.
Tensor signed_pivots(const Tensor& a, const LuFactors& factors) {
  static const Formula formula("det", [](Value x, Value pivot, Value i, Value is_usable) {
    return where(is_usable, where(pivot == i + 1, x, -x), std::numeric_limits<double>::quiet_NaN());
  });
  return formula(diagonal(factors.packed), factors.pivots, Grid(a).j, as_column(are_finite(a)));
}

SlogdetResult sign_and_logarithm(const Tensor& pivots) {
  return {prod(sign(pivots), {.axis = -1}), log(abs(pivots)).sum({.axis = -1})};
}

/// The factors with each zero pivot replaced by one of the size of rounding errors. Their
/// determinant times their inverse is the adjugate, also of a singular matrix.
LuFactors regularized(const LuFactors& factors) {
  static const Formula formula("det", [](Value x, Value largest, Value i, Value j) {
    const FloatInfo limits = finfo(largest.dtype());
    const Value tiny = where(largest > 0, largest * limits.eps, std::sqrt(limits.smallest_normal));
    return where((i == j) & (x == 0), tiny, x);
  });
  const Grid grid(factors.packed);
  return {formula(factors.packed, largest_magnitude(factors.packed), grid.i, grid.j),
          factors.pivots};
}

Tensor determinant(const Tensor& a, const LuFactors& factors) {
  // A partial product may leave the range although the whole does not.
  static const Formula is_ordinary("det", [](Value x) { return is_finite(x) & (x != 0); });
  static const Formula from_logarithm(
      "det", [](Value sign, Value logarithm) { return sign * exp(logarithm); });
  const Tensor pivots = signed_pivots(a, factors);
  Tensor product = prod(pivots, {.axis = -1});
  if (!detail::is_seen_to_hold(is_ordinary(product))) {
    const auto [sign, logarithm] = sign_and_logarithm(pivots);
    product = where(is_ordinary(product), product, from_logarithm(sign, logarithm));
  }
  const auto forward = [factors](const Node& node, const Tensors& tangents) {
    const LuFactors regular = regularized(factors);
    const Tensor at = node.input(0);
    return Tensors{determinant(at, regular) * relative_change(at, regular, tangents[0], "det")};
  };
  const auto reverse = [factors](const Node& node, const Tensors& cotangents,
                                 const Flags& /*wanted*/) {
    const LuFactors regular = regularized(factors);
    const Tensor at = node.input(0);
    const Tensor scale = cotangents[0] * conjugate(determinant(at, regular));
    return Tensors{expand_dims(scale, {-2, -1}) * adjoint(inverse(system_of(regular, "det"), at))};
  };
  return recorded("det", {a}, {product}, {forward, reverse})[0];
}

Tensor packed_tangent(const Tensor& packed, const Tensor& change, const char* function) {
  const int64_t k = std::min(packed.shape(-2), packed.shape(-1));
  const Tensor square = first(first(packed, -2, k), -1, k);
  const Tensor inner =
      divide_right(divide_left(square, first(first(change, -2, k), -1, k), unit_lower, function),
                   square, upper, function);
  const Tensor of_l = matmul(tril(square, {-1}) + identity(square, k), tril(inner, {-1}));
  const Tensor of_u = matmul(triu(inner), triu(square));
  if (packed.shape(-2) > k) {
    const Tensor rest = from(change, -2, k) - matmul(from(packed, -2, k), of_u);
    return concat({of_l + of_u, divide_right(rest, square, upper, function)}, {-2});
  }
  const Tensor rest = from(change, -1, k) - matmul(of_l, from(packed, -1, k));
  return concat({of_l + of_u, divide_left(square, rest, unit_lower, function)}, {-1});
}

/// Factors with derivatives.
LuFactors recorded_factors(const Tensor& a, const char* function) {
  require_finite(a, function);
  LuFactors factors = LuFactors::of(a, function);
  if (!is_tracked(a)) return factors;
  const auto forward = [rows = factors.rows(function), function](const Node& node,
                                                                 const Tensors& tangents) {
    return Tensors{packed_tangent(node.output(0), take_rows(tangents[0], rows), function)};
  };
  return {recorded(function, {a}, {factors.packed}, {forward})[0], factors.pivots};
}

}  // namespace

LinearSystem system_of(const LuFactors& factors, const char* function) {
  return {function,
          [packed = factors.packed, rows = factors.rows(function), function](
              const Tensor& /*a*/, const Tensor& b, bool is_adjoint) {
            return solve_factored(packed, rows, b, is_adjoint, function);
          },
          [](const Tensor& a, const Tensor& x, bool is_adjoint) {
            return matmul(is_adjoint ? adjoint(a) : a, x);
          }};
}

LinearSystem regular_system(const Tensor& a, const char* function) {
  require_finite(a, function);
  const LuFactors factors = LuFactors::of(a, function);
  require_regular(diagonal(factors.packed), function);
  return system_of(factors, function);
}

Tensor solve(const Tensor& x1, const Tensor& x2) {
  check_square(x1, "solve");
  const Equations given(x1, x2, "solve");
  return given.finish(regular_system(given.a, "solve")(given.a, given.b));
}

Tensor inv(const Tensor& x) {
  const Tensor a = square_matrices(x, "inv");
  return rounded(inverse(regular_system(a, "inv"), a), x.dtype());
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, SolveTriangularOptions options) {
  constexpr const char* function = "solve_triangular";
  check_square(a, function);
  check_trans(options.trans, function);
  const Equations given(a, b, function);
  if (!options.unit_diagonal) require_regular(diagonal(given.a), function);
  const Triangle read{options.lower, options.unit_diagonal};
  if (options.trans == 0) return given.finish(divide_left(given.a, given.b, read, function));
  const Tensor mirrored = options.trans == 1 ? given.a.mT() : adjoint(given.a);
  return given.finish(divide_left(mirrored, given.b, read.transposed(), function));
}

Tensor cho_solve(const Tensor& c, const Tensor& b, CholeskyOptions options) {
  constexpr const char* function = "cho_solve";
  constexpr Triangle lower{.is_lower = true};
  check_square(c, function);
  const Equations given(c, b, function);
  require_regular(diagonal(given.a), function);
  const Tensor l = options.upper ? adjoint(given.a) : given.a;
  return given.finish(
      divide_left(adjoint(l), divide_left(l, given.b, lower, function), upper, function));
}

Tensor det(const Tensor& x) {
  const Tensor a = square_matrices(x, "det");
  return rounded(determinant(a, LuFactors::of(a, "det")), x.dtype());
}

SlogdetResult slogdet(const Tensor& x) {
  const Tensor a = square_matrices(x, "slogdet");
  const LuFactors factors = LuFactors::of(a, "slogdet");
  const auto [sign, logarithm] = sign_and_logarithm(signed_pivots(a, factors));
  const auto forward = [factors](const Node& node, const Tensors& tangents) {
    const Tensor change = relative_change(node.input(0), factors, tangents[0], "slogdet");
    if (!change.dtype().is_complex()) return Tensors{zeros_like(change), change};
    return Tensors{node.output(0) * (change - real(change)), real(change)};
  };
  const Tensors results = recorded("slogdet", {a}, {sign, logarithm}, {forward});
  return {rounded(results[0], x.dtype()), rounded(results[1], x.dtype())};
}

LuResult lu(const Tensor& a) {
  const LuFactors factors = recorded_factors(matrices(a, "lu"), "lu");
  const Tensor& packed = factors.packed;
  const int64_t m = a.shape(-2);
  const int64_t k = std::min(m, a.shape(-1));
  const Tensor moves = as_row(factors.rows("lu")) == Grid(a).i;
  return {rounded(moves.astype(packed.dtype()), a.dtype()),
          rounded(tril(first(packed, -1, k), {-1}) + identity(packed, m, k), a.dtype()),
          rounded(triu(first(packed, -2, k)), a.dtype())};
}

LuFactorResult lu_factor(const Tensor& a) {
  const LuFactors factors = recorded_factors(matrices(a, "lu_factor"), "lu_factor");
  return {rounded(factors.packed, a.dtype()), factors.pivots.astype(int64) - 1};
}

Tensor lu_solve(const LuFactorResult& lu_and_piv, const Tensor& b, LuSolveOptions options) {
  constexpr const char* function = "lu_solve";
  const auto& [packed, piv] = lu_and_piv;
  check_square(packed, function);
  check_trans(options.trans, function);
  if (piv.shape() != sublist(packed.shape(), 0, -1))
    fail<ValueError>(function, "the pivots ", piv.shape(), " do not fit ", packed.shape());
  const Equations given(packed, b, function);
  const Tensor pivots = detail::as_indices(piv, function);
  detail::require_all((pivots >= 0) & (pivots < packed.shape(-1)),
                      "lu_solve: a pivot is not a row of the matrix");
  require_regular(diagonal(given.a), function);
  const Tensor rows = LuFactors{given.a, (pivots + 1).astype(int32)}.rows(function);
  const Tensor factors = options.trans == 1 ? conjugate(given.a) : given.a;
  return given.finish(solve_factored(factors, rows, given.b, options.trans != 0, function));
}

}  // namespace plait::linalg
