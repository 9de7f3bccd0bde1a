// Cholesky's factor and QR.

#include "linalg/derivative.hpp"

namespace plait::linalg {
namespace {

Tensor cholesky_tangent(const Tensor& l, const Tensor& change) {
  static const Formula half_of("cholesky", [](Value x, Value i, Value j) {
    return where(i > j, x, where(i == j, x * 0.5, 0));
  });
  const Tensor left = divide_left(l, hermitian_part(change), {.is_lower = true}, "cholesky");
  const Tensor inner = divide_left(l, adjoint(left), {.is_lower = true}, "cholesky");
  const Grid grid(l);
  return matmul(l, half_of(inner, grid.i, grid.j));
}

Tensors qr_tangents(const Node& node, const Tensors& tangents) {
  // Qᴴ dQ, which is skew and keeps R triangular with a real diagonal.
  static const Formula turning("qr", [](Value x, Value opposite, Value i, Value j) {
    return where(i > j, x, where(i == j, x - real(x), -conj(opposite)));
  });
  const Tensor& change = tangents[0];
  const int64_t k = std::min(change.shape(-2), change.shape(-1));
  const Tensor q = first(node.output(0), -1, k);
  const Tensor r = first(node.output(1), -2, k);
  const Tensor scaled =
      divide_right(first(change, -1, k), first(r, -1, k), {.is_lower = false}, "qr");
  const Tensor inner = matmul(adjoint(q), scaled);
  const Grid grid(inner);
  const Tensor turn = turning(inner, inner.mT(), grid.i, grid.j);
  const Tensor of_r = triu(matmul(adjoint(q), change) - matmul(turn, r));
  return {with_complement(node.output(0), matmul(q, turn - inner) + scaled),
          concat({of_r, zeros_like(from(node.output(1), -2, k))}, {-2})};
}

}  // namespace

Tensor cholesky(const Tensor& x, CholeskyOptions options) {
  // Whatever in the triangle is not finite reaches the diagonal.
  static const Formula is_root("cholesky", [](Value pivot, Value status) {
    return (status == 0) & (real(pivot) > 0) & is_finite(pivot);
  });
  static const Formula lower(
      "cholesky", [](Value element, Value i, Value j) { return where(i >= j, element, 0); });
  const Tensor a = square_matrices(x, "cholesky");
  if (a.size() == 0) return rounded(a.copy(), x.dtype());
  // Read by columns, both the matrix and its factor are transposed.
  Factorization what("cholesky", Method::cholesky);
  what.is_lower = options.upper;
  what.writes_whole_factor = kernel_support(what, a).writes_whole_factor;
  const Tensors results = run(what, {a});
  require_each(is_root.bind(diagonal(results[0]), as_column(results[1]))
                   .reduce(Combine::minimum, AxisSet(-1, a.ndim() - 1, "cholesky"), false),
               "cholesky", "is not positive definite");
  Tensor factor = results[0];
  if (!what.writes_whole_factor) {
    const Grid grid(a);
    factor = options.upper ? lower(factor, grid.j, grid.i) : lower(factor, grid.i, grid.j);
  }
  const auto forward = [options](const Node& node, const Tensors& tangents) {
    if (!options.upper) return Tensors{cholesky_tangent(node.output(0), tangents[0])};
    return Tensors{adjoint(cholesky_tangent(adjoint(node.output(0)), tangents[0]))};
  };
  return rounded(recorded("cholesky", {a}, {factor}, {forward})[0], x.dtype());
}

QrResult qr(const Tensor& x, QrOptions options) {
  const Tensor a = matrices(x, "qr");
  const bool is_complete = is_second(options.mode, {"reduced", "complete"}, "qr");
  const int64_t k = is_complete ? a.shape(-2) : std::min(a.shape(-2), a.shape(-1));
  const Reflections factors(a, "qr");
  const Tensors results =
      recorded("qr", {a}, {factors.q(k), triu(first(factors.packed, -2, k))}, {qr_tangents});
  return {rounded(results[0], x.dtype()), rounded(results[1], x.dtype())};
}

}  // namespace plait::linalg
