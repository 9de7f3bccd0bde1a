// Eigenvalues and singular values, and the Schur forms.

#include "linalg/derivative.hpp"

namespace plait::linalg {
namespace {

/// x[i, j] / (values[j] - values[i]), and 0 on the diagonal: how far vector j turns towards i.
Tensor over_gaps(const Tensor& x, const Tensor& values) {
  static const Formula formula("linalg",
                               [](Value element, Value own, Value other, Value i, Value j) {
                                 return where(i == j, 0, element / where(i == j, 1, own - other));
                               });
  const Grid grid(x);
  return formula(x, as_row(values), as_column(values), grid.i, grid.j);
}

Tensors eigh_tangents(const Node& node, const Tensors& tangents) {
  const Tensor vectors = node.output(1);
  const Tensor inner = matmul(adjoint(vectors), matmul(hermitian_part(tangents[0]), vectors));
  return {real_part(diagonal(inner)), matmul(vectors, over_gaps(inner, node.output(0)))};
}

EigResult hermitian(const Tensor& x, Vectors vectors, const char* function) {
  const Tensor a = square_matrices(x, function);
  if (vectors == Vectors::none && !is_tracked(a))
    return {rounded(factor_hermitian(a, vectors, function).eigenvalues, x.dtype()), {}};
  const auto [values, columns] = factor_hermitian(a, Vectors::thin, function);
  const Tensors results = recorded(function, {a}, {values, columns}, {eigh_tangents});
  return {rounded(results[0], x.dtype()), rounded(results[1], x.dtype())};
}

/// The Hermitian matrix with x's lower triangle, whose derivative is that of x's Hermitian part.
Tensor from_lower_triangle(const Tensor& x) {
  const Grid grid(x);
  const auto forward = [](const Node& /*node*/, const Tensors& tangents) {
    return Tensors{hermitian_part(tangents[0])};
  };
  return recorded("eigh", {x}, {where(grid.i >= grid.j, x.detach(), adjoint(x.detach()))},
                  {forward})[0];
}

Tensors svd_tangents(const Node& node, const Tensors& tangents) {
  // The skew part turns U and V against each other. Of a real matrix it has no diagonal.
  static const Formula over_sums(
      "svd", [](Value x, Value opposite, Value own, Value other, Value i, Value j) {
        const Value sum = x.dtype().is_complex() ? own + other : where(i == j, 1, own + other);
        return (x - conj(opposite)) / (sum * 2);
      });
  const Tensor& change = tangents[0];
  const Tensor s = node.output(1);
  const int64_t k = s.shape(-1);
  const Tensor all_v = adjoint(node.output(2));
  const Tensor u = first(node.output(0), -1, k);
  const Tensor v = first(all_v, -1, k);
  const Tensor moved = matmul(change, v);
  const Tensor inner = matmul(adjoint(u), moved);
  const Grid grid(inner);
  const Tensor together = over_gaps(hermitian_part(inner), s);
  const Tensor apart = over_sums(inner, inner.mT(), as_row(s), as_column(s), grid.i, grid.j);
  Tensor of_u = matmul(u, together + apart);
  Tensor of_v = matmul(v, together - apart);
  if (u.shape(-2) > k) of_u = of_u + (moved - matmul(u, inner)) / as_row(s);
  if (v.shape(-2) > k)
    of_v = of_v + (matmul(adjoint(change), u) - matmul(v, adjoint(inner))) / as_row(s);
  return {with_complement(node.output(0), of_u), real_part(diagonal(inner)),
          adjoint(with_complement(all_v, of_v))};
}

/// A method of the CPU's alone, on matrices of any device. The status is checked and left out.
Tensors run_on_host(const Factorization& what, Tensors inputs) {
  for (Tensor& x : inputs) {
    x = x.detach().to_device("cpu").mT();
    require_finite(x, what.function());
  }
  Tensors results = run(what, inputs);
  require_converged(results.back(), what.function());
  results.pop_back();
  return results;
}

Tensors eig_tangents(const Node& node, const Tensors& tangents) {
  const Tensor vectors = node.output(1);
  const LinearSystem basis = system_of(LuFactors::of(vectors, "eig"), "eig");
  const Tensor inner = basis(vectors, matmul(tangents[0], vectors));
  const Tensor turned = matmul(vectors, over_gaps(inner, node.output(0)));
  return {diagonal(inner), turned - vectors * as_row(vecdot(vectors, turned, {-2}))};
}

EigResult general(const Tensor& x, Vectors wanted, const char* function) {
  static const Formula from_parts("eig", detail::Op::make_complex);
  static const Formula paired("eig", [](Value own, Value next, Value previous, Value imaginary) {
    return make_complex(where(imaginary < 0, previous, own),
                        where(imaginary > 0, next, where(imaginary < 0, -own, 0)));
  });
  const Tensor a = square_matrices(x, function);
  Factorization what(function, Method::eig);
  what.has_vectors = wanted != Vectors::none || is_tracked(a);
  const Tensors found = run_on_host(what, {a});
  const Tensors parts = unstack(found[1], {-2});
  const bool is_real = parts.size() == 2;
  const Tensor values = (is_real ? from_parts(parts[0], parts[1]) : parts[0]).to_device(a.device());
  if (!what.has_vectors) return {values, {}};
  Tensor rows = found[2];
  if (is_real)
    rows = paired(rows, roll(rows, {-1}, {-2}), roll(rows, {1}, {-2}), as_column(parts[1]));
  const Tensors results =
      recorded(function, {a}, {values, rows.mT().to_device(a.device())}, {eig_tangents});
  return {results[0], results[1]};
}

/// The factors of a Schur form, on the matrices' device and with no derivative.
Tensors schur_form(Method method, Tensors inputs, SchurOptions options, const char* function) {
  const DType given = detail::promote(inputs.front().dtype(), inputs.back().dtype(), function);
  DType dtype = working_type(given);
  if (is_second(options.output, {"real", "complex"}, function)) dtype = detail::complex_type(dtype);
  for (Tensor& x : inputs) x = x.astype(dtype, {.copy = false});
  Tensors results = run_on_host({function, method}, inputs);
  for (Tensor& x : results) x = rounded(x.mT(), given).to_device(inputs[0].device());
  return recorded(function, inputs, results, {});
}

/// Two stacks of square matrices on one device, broadcast to one shape.
Tensors alike(const Tensor& a, const Tensor& b, const char* function) {
  check_square(a, function);
  check_square(b, function);
  if (a.shape(-1) != b.shape(-1) || a.device() != b.device()) {
    fail<ValueError>(function, "the matrices differ: ", a.shape(), " on ", a.device(), " and ",
                     b.shape(), " on ", b.device());
  }
  const Shape batch = detail::broadcast(batch_of(a), batch_of(b), function);
  return {with_batch(a, batch), with_batch(b, batch)};
}

}  // namespace

EigResult eigh(const Tensor& x) { return hermitian(x, Vectors::thin, "eigh"); }

EigResult eigh(const Tensor& a, const Tensor& b) {
  constexpr const char* function = "eigh";
  constexpr Triangle lower{.is_lower = true};
  check_square(a, function);
  check_square(b, function);
  const Equations given(b, a, function);
  // With b = L @ Lᴴ, the vectors Lᴴ @ v are those of L⁻¹ @ a @ L⁻ᴴ.
  const Tensor l = cholesky(given.a);
  const Tensor half = divide_left(l, from_lower_triangle(given.b), lower, function);
  const auto [values, vectors] =
      eigh(hermitian_part(divide_left(l, adjoint(half), lower, function)));
  return {rounded(values, given.given),
          given.finish(divide_left(adjoint(l), vectors, lower.transposed(), function))};
}

Tensor eigvalsh(const Tensor& x) { return hermitian(x, Vectors::none, "eigvalsh").eigenvalues; }

SvdResult singular(const Tensor& a, Vectors vectors, const char* function) {
  if (vectors == Vectors::none && !is_tracked(a)) return factor_singular(a, vectors, function);
  const auto [u, s, vh] = factor_singular(a, std::max(vectors, Vectors::thin), function);
  const Tensors results = recorded(function, {a}, {u, s, vh}, {svd_tangents});
  return {results[0], results[1], results[2]};
}

SvdResult svd(const Tensor& x, SvdOptions options) {
  const Vectors vectors = options.full_matrices ? Vectors::full : Vectors::thin;
  const auto [u, s, vh] = singular(matrices(x, "svd"), vectors, "svd");
  return {rounded(u, x.dtype()), rounded(s, x.dtype()), rounded(vh, x.dtype())};
}

Tensor svdvals(const Tensor& x) {
  return rounded(singular(matrices(x, "svdvals"), Vectors::none, "svdvals").S, x.dtype());
}

EigResult eig(const Tensor& x) { return general(x, Vectors::thin, "eig"); }

Tensor eigvals(const Tensor& x) { return general(x, Vectors::none, "eigvals").eigenvalues; }

SchurResult schur(const Tensor& a, SchurOptions options) {
  check_square(a, "schur");
  const Tensors results = schur_form(Method::schur, {a}, options, "schur");
  return {results[0], results[1]};
}

SchurResult complex_schur(const Tensor& a, const char* function) {
  // By way of the real form, real eigenvalues stay exactly real.
  const Tensors results = schur_form(Method::schur, {a}, {}, function);
  if (a.dtype().is_complex()) return {results[0], results[1]};
  return rsf2csf(results[0], results[1]);
}

SchurResult rsf2csf(const Tensor& t, const Tensor& z) {
  // For a block [[a, b], [c, d]], the unit vector along the eigenvector (λ - d, c).
  static const Formula eigenvector("rsf2csf", [](Value a, Value b, Value c, Value d) {
    const Value unit = where(c == 0, 1, abs(a - d) + abs(b) + abs(c));
    const Value half = (a - d) / (unit * 2);
    const Value square = half * half + b / unit * (c / unit);
    const Value top = half + sqrt(where(c == 0, 1, square));
    const Value length = hypot(abs(top), abs(c / unit));
    return Values{where(c == 0, 1, top / length), where(c == 0, 0, c / unit / length)};
  });
  // Blocks do not overlap, so one block-diagonal matrix turns them all.
  static const Formula turning("rsf2csf", [](Value cosine, Value sine, Value cosine_before,
                                             Value sine_before, Value i, Value j) {
    const Value beside = where(i == j + 1, sine, where(i == j - 1, -conj(sine_before), 0));
    return where(i == j, cosine * conj(cosine_before), beside);
  });
  Tensors given = alike(t, z, "rsf2csf");
  const DType dtype =
      detail::complex_type(working_type(detail::promote(t.dtype(), z.dtype(), "rsf2csf")));
  for (Tensor& x : given) x = x.astype(dtype);
  const Tensor& blocks = given[0];
  if (blocks.shape(-1) < 2) return {blocks, given[1]};
  const Tensor middle = diagonal(blocks);
  const Tensors turns = eigenvector
                            .bind(first(middle, -1, middle.shape(-1) - 1), diagonal(blocks, {1}),
                                  diagonal(blocks, {-1}), from(middle, -1, 1))
                            .run_all();
  const Tensor one = ones_like(first(middle, -1, 1));
  const auto after = [](const Tensor& x, const Tensor& y) { return as_row(concat({x, y}, {-1})); };
  const Grid grid(blocks);
  const Tensor turn = turning(after(turns[0], one), after(turns[1], one), after(one, turns[0]),
                              after(one, turns[1]), grid.i, grid.j);
  return {triu(matmul(adjoint(turn), matmul(blocks, turn))), matmul(given[1], turn)};
}

QzResult qz(const Tensor& a, const Tensor& b, SchurOptions options) {
  const Tensors results = schur_form(Method::qz, alike(a, b, "qz"), options, "qz");
  return {results[0], results[1], results[2], results[3]};
}

}  // namespace plait::linalg
