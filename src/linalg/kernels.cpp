#include "linalg/kernels.hpp"

#include <cstdlib>

#include "plait/scan.hpp"
#include "plait/sorting.hpp"

namespace plait::linalg {
namespace {

/// Matrices whose largest elements are about 1, so that no iteration overflows. One that is zero or
/// not finite becomes an identity with a scale of 0, on which no iteration can hang.
struct Normalized {
  Normalized(const Tensor& a, const char* function) {
    static const Formula scale_for("linalg", [](Value largest) {
      const Value is_usable = is_finite(largest);
      return Values{where(is_usable & (largest > 0), power_of_two(largest), 0), is_usable};
    });
    static const Formula divided("linalg", [](Value x, Value by, Value i, Value j) {
      return where(by > 0, x / by, i == j);
    });
    const Tensors found = scale_for.bind(largest_magnitude(a)).run_all();
    require_each(found[1], function, "is not finite");
    const Grid grid(a);
    matrices = divided(a, found[0], grid.i, grid.j);
    scale = squeeze(found[0], -1);
  }

  Tensor matrices;
  /// For the values of each matrix.
  Tensor scale;
};

/// The rows, rotated until their first `width` elements are orthogonal.
Tensor orthogonalized(const Tensor& rows, int64_t width, const char* function) {
  const Tensors results = run({function, Method::orthogonalize, width}, {rows});
  require_converged(results[1], function);
  return results[0];
}

/// A shift makes the matrix positive definite and well conditioned. Its singular vectors are then
/// its eigenvectors, and rotating its rows leaves multiples of them.
EigResult eigh_by_rotations(const Tensor& a, Vectors vectors, const char* function) {
  static const Formula shifted("linalg", [](Value x, Value length, Value i, Value j) {
    return where(i == j, x + length * 1.5, x);
  });
  const Grid grid(a);
  const Tensor length = sqrt(squared_lengths(a, {-2, -1}));
  Tensor rows = orthogonalized(shifted(a, length, grid.i, grid.j), a.shape(-1), function);
  rows = rows / sqrt(squared_lengths(rows, -1));
  const Tensor values = real_part(vecdot(rows, matmul(rows, a)));
  if (vectors == Vectors::none) return {sort(values), {}};
  const Tensor order = argsort(values);
  return {take_along_axis(values, order), take_along_axis(adjoint(rows), as_row(order))};
}

/// For a matrix that is not tall. The rotations that make its rows orthogonal are Uᴴ. Householder's
/// QR then normalizes the rows, which also finds directions for those of no length.
SvdResult svd_by_rotations(const Tensor& a, Vectors vectors, const char* function) {
  static const Formula signed_adjoint(
      "linalg", [](Value x, Value length) { return where(real(length) < 0, -conj(x), conj(x)); });
  const int64_t m = a.shape(-2);
  const int64_t n = a.shape(-1);
  const bool has_vectors = vectors != Vectors::none;
  Tensor rows = has_vectors ? concat({a, with_batch(identity(a, m), batch_of(a))}, {-1}) : a;
  rows = orthogonalized(rows, n, function);
  const Tensor lengths = vector_norm(first(rows, -1, n), {.axis = -1});
  if (!has_vectors) return {{}, sort(lengths, {.descending = true}), {}};
  const Tensor order = argsort(lengths, {.descending = true});
  rows = take_along_axis(rows, as_column(order), {-2});
  const Reflections directions(first(rows, -1, n).mT(), function);
  return {signed_adjoint(from(rows, -1, n).mT(), as_row(diagonal(directions.packed))),
          take_along_axis(lengths, order), directions.q(vectors == Vectors::full ? n : m).mT()};
}

}  // namespace

detail::KernelSupport kernel_support(const Factorization& what, const Tensor& first_input) {
  // Lets tests reach the compositions on any device.
  static const bool is_forbidden = std::getenv("PLAIT_LINALG_COMPOSED") != nullptr;
  if (what.method >= Method::eig) return {.has_kernel = true};
  if (is_forbidden || first_input.size() == 0) return {};
  return detail::Backend::of(first_input.device())
      .supports(what, std::array{&detail::array_of(first_input)});
}

Tensors run(const Factorization& what, Tensors inputs) {
  std::vector<const detail::Array*> arrays;
  for (Tensor& x : inputs) {
    x = x.detach();
    arrays.push_back(&detail::array_of(x));
  }
  if (!kernel_support(what, inputs[0])) return compose(what, inputs);
  Tensors outputs(what.outputs_for(arrays).size());
  detail::dispatch(what, detail::no_rules, detail::inputs_of(inputs), outputs);
  return outputs;
}

void require_converged(const Tensor& status, const char* function) {
  require_each(status == 0, function, "kept the iteration from converging");
}

LuFactors LuFactors::of(const Tensor& a, const char* function) {
  const Tensors results = run({function, Method::lu}, {a.mT()});
  return {results[0].mT(), results[1]};
}

Tensor LuFactors::rows(const char* function) const {
  return run({function, Method::permutation, packed.shape(-2)}, {pivots.contiguous()})[0];
}

Reflections::Reflections(const Tensor& a, const char* function_name) : function(function_name) {
  const Tensors results = run({function, Method::reflect}, {a.mT()});
  packed = results[0].mT();
  scales = results[1];
}

Tensor Reflections::q(int64_t columns) const {
  const int64_t count = scales.shape(-1);
  Tensor vectors = first(packed.mT(), -2, count);
  if (columns > count) {
    const Shape rest = joined(batch_of(packed), {columns - count, packed.shape(-2)});
    vectors =
        concat({vectors, detail::broadcast_zeros(rest, packed.dtype(), packed.device())}, {-2});
  }
  return run({function, Method::expand_reflections}, {vectors, scales.contiguous()})[0].mT();
}

Tensor substitute(const Tensor& a, const Tensor& b, Triangle triangle, const char* function) {
  const bool is_shared = detail::element_count(batch_of(a)) == 1;
  const Tensor each = with_batch(a.detach(), is_shared ? Shape(b.ndim() - 2, 1) : batch_of(b));
  Factorization what(function, Method::solve_triangular);
  what.is_transposed = !each.mT().is_contiguous();
  what.is_lower = triangle.is_lower != what.is_transposed;
  what.has_unit_diagonal = triangle.has_unit_diagonal;
  return run(what, {b, what.is_transposed ? each.contiguous() : each.mT()})[0];
}

EigResult factor_hermitian(const Tensor& a, Vectors vectors, const char* function) {
  static const Formula mirrored("linalg", [](Value x, Value opposite, Value i, Value j) {
    return where(i > j, x, where(i == j, real(x), conj(opposite)));
  });
  const auto scope = no_grad();
  const Grid grid(a);
  const Normalized normal(mirrored(a, a.mT(), grid.i, grid.j), function);
  Factorization what(function, Method::eigh);
  what.has_vectors = vectors != Vectors::none;
  if (!kernel_support(what, normal.matrices)) {
    const auto [values, columns] = eigh_by_rotations(normal.matrices, vectors, function);
    return {values * normal.scale, columns};
  }
  // Read by columns, a Hermitian matrix is its conjugate.
  const Tensors results = run(what, {normal.matrices});
  require_converged(results[2], function);
  // cuSOLVER may leave values that differ only by rounding out of order.
  const Tensor values = cumulative_max(results[1], {.axis = -1});
  return {values * normal.scale, what.has_vectors ? adjoint(results[0]) : Tensor()};
}

SvdResult factor_singular(const Tensor& a, Vectors vectors, const char* function) {
  const auto scope = no_grad();
  const bool has_vectors = vectors != Vectors::none;
  if (a.shape(-2) > a.shape(-1)) {
    const auto [u, s, vh] = factor_singular(a.mT(), vectors, function);
    return {has_vectors ? vh.mT() : vh, s, has_vectors ? u.mT() : u};
  }
  const Normalized normal(a, function);
  Factorization what(function, Method::svd);
  what.size = has_vectors ? a.shape(vectors == Vectors::full ? -1 : -2) : 0;
  what.has_vectors = has_vectors;
  if (!kernel_support(what, normal.matrices)) {
    const auto [u, s, vh] = svd_by_rotations(normal.matrices, vectors, function);
    return {u, s * normal.scale, vh};
  }
  // Read by columns, the matrix is its transpose, and so are the factors, which change places.
  const Tensors results = run(what, {normal.matrices});
  require_converged(results[4], function);
  // These too may come from cuSOLVER's eigenvalues.
  const Tensor values = cumulative_min(results[1], {.axis = -1});
  return {results[3], values * normal.scale, results[2]};
}

}  // namespace plait::linalg
