// What follows from the SVD. These have derivatives of their own, which unlike the SVD's exist
// where singular values repeat.

#include "linalg/derivative.hpp"
#include "ops/reductions/offsets.hpp"

namespace plait::linalg {
namespace {

/// Which singular values of `a` count.
Tensor counting(const Tensor& s, const Tensor& a, const std::optional<Operand>& rtol) {
  if (s.shape(-1) == 0) return s > 0;
  const Tensor largest = first(s, -1, 1).detach();
  if (rtol && rtol->tensor()) return s > largest * as_column(*rtol->tensor());
  const double standard = finfo(s.dtype()).eps * std::max(a.shape(-2), a.shape(-1));
  return s > largest * (rtol ? rtol->scalar() : Scalar(standard));
}

/// x divided by the singular values that count, and 0 for the rest.
Tensor over_singular(const Tensor& x, const Tensor& s, const Tensor& counts) {
  static const Formula formula("pinv", [](Value element, Value value, Value is_counted) {
    return where(is_counted, element / value, 0);
  });
  return formula(x, as_column(s), as_column(counts));
}

/// Golub and Pereyra's formula, for a rank that stays the same.
Tensor pinv_tangent(const Tensor& a, const Tensor& p, const Tensor& change) {
  if (a.shape(-2) < a.shape(-1)) return pinv_tangent(a.mT(), p.mT(), change.mT()).mT();
  const Tensor left = matmul(matmul(p, adjoint(p)), adjoint(change));
  const Tensor right = matmul(matmul(adjoint(change), adjoint(p)), p);
  return left + right - matmul(matmul(p, a), right) -
         matmul(matmul(left, a) + matmul(p, change), p);
}

/// The pseudo-inverse of a, from factors that have no derivatives.
Tensor pseudo_inverse(const Tensor& a, const SvdResult& factors, const Tensor& counts,
                      const char* function) {
  const Tensor p =
      matmul(adjoint(factors.Vh), over_singular(adjoint(factors.U), factors.S, counts));
  const auto forward = [](const Node& node, const Tensors& tangents) {
    return Tensors{pinv_tangent(node.input(0), node.output(0), tangents[0])};
  };
  return recorded(function, {a}, {p}, {forward})[0];
}

SvdResult detached(const SvdResult& x) { return {x.U.detach(), x.S.detach(), x.Vh.detach()}; }

/// A least-squares solution, the singular values, and which of them count.
struct Solution {
  Tensor x;
  Tensor values;
  Tensor counts;
};

/// Where a is seen to have independent columns, the QR factors of [a b] give the solution, and no
/// singular vectors are needed.
std::optional<Solution> solve_by_reflections(const Equations& given,
                                             const std::optional<Operand>& rcond) {
  const auto& a = given.a;
  const int64_t n = a.shape(-1);
  if (!detail::can_read_values(a) || is_tracked(a) || is_tracked(given.b) || a.size() == 0 ||
      a.shape(-2) < n || given.b.shape(-1) > n || batch_of(a) != batch_of(given.b)) {
    return std::nullopt;
  }
  const Tensor top = first(Reflections(concat({a, given.b}, {-1}), "lstsq").packed, -2, n);
  if (!isfinite(top).all().item<bool>()) return std::nullopt;
  const Tensor r = triu(first(top, -1, n));
  const Tensor values = factor_singular(r, Vectors::none, "lstsq").S;
  const Tensor counts = counting(values, a, rcond);
  // A small rcond may let values count that are only rounding errors, as a diagonal of 0 leaves.
  if (counts.shape() != values.shape() ||
      !(counts & counting(values, a, std::nullopt)).all().item<bool>()) {
    return std::nullopt;
  }
  return Solution{substitute(r, from(top, -1, n), {.is_lower = false}, "lstsq"), values, counts};
}

Solution solve_by_svd(const Equations& given, const std::optional<Operand>& rcond) {
  const SvdResult recorded_factors = singular(given.a, Vectors::thin, "lstsq");
  const SvdResult factors = detached(recorded_factors);
  const Tensor counts = counting(factors.S, given.a, rcond);
  // Forming the pseudo-inverse first would leave larger residuals, so only derivatives do.
  const Tensor along = matmul(adjoint(factors.U), given.b.detach());
  const auto forward = [factors, counts](const Node& node, const Tensors& tangents) {
    const Tensor at = with_batch(node.input(0), sublist(counts.shape(), 0, -1));
    const Tensor p = pseudo_inverse(at, factors, counts, "lstsq");
    return Tensors{matmul(pinv_tangent(at, p, tangents[0]), node.input(1)) +
                   matmul(p, tangents[1])};
  };
  const Tensor x = recorded("lstsq", {given.a, given.b},
                            {matmul(adjoint(factors.Vh), over_singular(along, factors.S, counts))},
                            {forward})[0];
  return {x, recorded_factors.S, counts};
}

/// The tangent of u in a = u @ p, for an a that is not wide.
Tensor polar_tangent(const Tensor& a, const Tensor& change) {
  const auto [w, s, vh] = singular(a, Vectors::thin, "polar");
  const Tensor moved = matmul(change, adjoint(vh));
  const Tensor inner = matmul(adjoint(w), moved);
  Tensor turned = matmul(w, (inner - adjoint(inner)) / (as_row(s) + as_column(s)));
  if (a.shape(-2) > a.shape(-1)) turned = turned + (moved - matmul(w, inner)) / as_row(s);
  return matmul(turned, vh);
}

}  // namespace

Tensor matrix_rank(const Tensor& x, const RankOptions& options) {
  const Tensor a = matrices(x.detach(), "matrix_rank");
  const Tensor s = factor_singular(a, Vectors::none, "matrix_rank").S;
  return counting(s, a, options.rtol).sum({.axis = -1});
}

Tensor pinv(const Tensor& x, const RankOptions& options) {
  Tensor a = matrices(x, "pinv");
  const SvdResult factors = factor_singular(a, Vectors::thin, "pinv");
  const Tensor counts = counting(factors.S, a, options.rtol);
  a = with_batch(a, sublist(counts.shape(), 0, -1));
  return rounded(pseudo_inverse(a, factors, counts, "pinv"), x.dtype());
}

LstsqResult lstsq(const Tensor& a, const Tensor& b, const LstsqOptions& options) {
  static const Formula squared("lstsq",
                               [](Value x, Value y) { return real((x - y) * conj(x - y)); });
  const Equations given(a, b, "lstsq");
  const std::optional<Solution> quick = solve_by_reflections(given, options.rcond);
  const auto [x, values, counts] = quick ? *quick : solve_by_svd(given, options.rcond);
  const Tensor residuals = squared.bind(matmul(given.a, x), given.b)
                               .reduce(Combine::add, AxisSet(-2, x.ndim(), "lstsq"), false);
  return {given.finish(x), given.finish(residuals), counts.sum({.axis = -1}),
          rounded(values, given.given)};
}

PolarResult polar(const Tensor& a, PolarOptions options) {
  const Tensor x = matrices(a, "polar");
  const bool is_left = is_second(options.side, {"right", "left"}, "polar");
  const SvdResult factors = factor_singular(x, Vectors::thin, "polar");
  const auto forward = [](const Node& node, const Tensors& tangents) {
    const Tensor at = node.input(0);
    if (at.shape(-2) >= at.shape(-1)) return Tensors{polar_tangent(at, tangents[0])};
    return Tensors{polar_tangent(at.mT(), tangents[0].mT()).mT()};
  };
  const Tensor u = recorded("polar", {x}, {matmul(factors.U, factors.Vh)}, {forward})[0];
  const Tensor p = hermitian_part(is_left ? matmul(x, adjoint(u)) : matmul(adjoint(u), x));
  return {rounded(u, a.dtype()), rounded(p, a.dtype())};
}

}  // namespace plait::linalg
