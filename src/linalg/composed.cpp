// Factorizations for a back end that has no kernels for them. Each step works on whole matrices in
// parallel and gets its number as an argument, so all steps share their kernels. The schedule
// depends only on the shape.

#include <bit>

#include "linalg/kernels.hpp"
#include "platform/interrupt.hpp"

namespace plait::linalg {
namespace {

Tensor row(const Tensor& a, int64_t k) { return narrow(a, -2, k, 1); }
Tensor column(const Tensor& a, int64_t k) { return narrow(a, -1, k, 1); }
Tensor corner(const Tensor& a, int64_t k) { return column(row(a, k), k); }
int64_t steps_of(const Tensor& a) { return std::min(a.shape(-2), a.shape(-1)); }

Tensor success(const Shape& batch, Device device) { return zeros(batch, {int32, device}); }
Tensor success(const Tensor& a) { return success(batch_of(a), a.device()); }

/// One [..., 1, 1] tensor from each step, as vectors.
Tensor collected(const Tensors& steps, const Tensor& a, DType dtype) {
  if (steps.empty()) return empty(joined(batch_of(a), {0}), {dtype, a.device()});
  return squeeze(concat(steps, {-1}), -2).astype(dtype, {.copy = false});
}

Value exchanged(Value i, Value k, Value other) {
  return where(i == k, other, where(i == other, k, i));
}

Tensors compose_lu(Tensor a) {
  static const Formula candidate(
      "lu", [](Value x, Value i, Value k) { return where(i >= k, abs(x), -1); });
  static const Formula source("lu", exchanged);
  static const Formula eliminated(
      "lu", [](Value x, Value left, Value above, Value pivot, Value i, Value j, Value k) {
        const Value multiple = where(pivot == 0, left, left / pivot);
        return where((i <= k) | (j < k), x, where(j == k, multiple, x - multiple * above));
      });
  const Grid grid(a);
  Tensors pivots;
  for (int64_t k = 0; k < steps_of(a); ++k) {
    detail::check_for_interrupt();
    pivots.push_back(argmax(candidate(column(a, k), grid.i, k), {.axis = -2, .keepdims = true}));
    a = take_along_axis(a, source(grid.i, k, pivots.back()), {-2});
    a = eliminated(a, column(a, k), row(a, k), corner(a, k), grid.i, grid.j, k);
  }
  return {a.mT(), collected(pivots, a, int32) + 1, success(a)};
}

Tensors compose_permutation(const Tensor& pivots, int64_t count) {
  static const Formula traced("lu", [](Value i, Value k, Value pivot, Value last) {
    return exchanged(i, k, minimum(maximum(pivot - 1, 0), last));
  });
  const Shape batch = sublist(pivots.shape(), 0, -1);
  Tensor rows = broadcast_to(arange(count, {.device = pivots.device()}), joined(batch, {count}));
  for (int64_t k = pivots.shape(-1) - 1; k >= 0; --k)
    rows = traced(rows, k, column(pivots, k), count - 1);
  return {rows, success(batch, pivots.device())};
}

/// Of the lower triangle. A failure leaves a zero on the diagonal.
Tensor compose_cholesky(Tensor a) {
  static const Formula eliminated(
      "cholesky", [](Value x, Value left, Value mirrored, Value pivot, Value i, Value j, Value k) {
        const Value root = sqrt(where(real(pivot) > 0, real(pivot), 0));
        const Value finished = where(i == k, root, x / root);
        const Value reduced = x - left / root * conj(mirrored / root);
        return where((i < j) | (j < k), x, where(j == k, finished, reduced));
      });
  const Grid grid(a);
  for (int64_t k = 0; k < steps_of(a); ++k)
    a = eliminated(a, column(a, k), column(a, k).mT(), corner(a, k), grid.i, grid.j, k);
  return a;
}

/// The vector of reflection k, from the column that stores it.
Value householder(Value stored, Value i, Value k) { return where(i > k, stored, i == k); }

/// vᴴ a, as a row.
Tensor along(const Tensor& v, const Tensor& a) { return as_row(vecdot(v, a, {-2})); }

Tensors compose_reflections(Tensor a) {
  static const Formula lower("qr", [](Value x, Value i, Value k) { return where(i >= k, x, 0); });
  static const Formula square_below("qr", [](Value x, Value largest, Value i, Value k) {
    const Value scaled = x / power_of_two(largest);
    return where(i > k, real(scaled * conj(scaled)), 0);
  });
  // The finished column, the vector, and at each row the scale.
  static const Formula reflection(
      "qr", [](Value x, Value first, Value largest, Value below, Value i, Value k) {
        const Value unit = power_of_two(largest);
        const Value head = first / unit;
        const Value is_done = (below == 0) & (head == real(head));
        const Value length = -copysign(sqrt(real(head * conj(head)) + below), real(head));
        const Value stored = where(i == k, length * unit, x / unit / (head - length));
        const Value finished = where(is_done | (i < k), x, stored);
        return Values{finished, householder(finished, i, k),
                      where(is_done, 0, (length - head) / length)};
      });
  static const Formula reflected(
      "qr", [](Value x, Value finished, Value v, Value overlap, Value scale, Value j, Value k) {
        return where(j < k, x, where(j == k, finished, x - v * (conj(scale) * overlap)));
      });
  const Grid grid(a);
  const AxisSet rows(-2, a.ndim(), "qr");
  Tensors scales;
  for (int64_t k = 0; k < steps_of(a); ++k) {
    detail::check_for_interrupt();
    const Tensor x = column(a, k);
    const Tensor largest = largest_magnitude(lower(x, grid.i, k));
    const Tensor below = square_below.bind(x, largest, grid.i, k).reduce(Combine::add, rows, true);
    const Tensors parts = reflection.bind(x, corner(a, k), largest, below, grid.i, k).run_all();
    scales.push_back(row(parts[2], 0));
    a = reflected(a, parts[0], parts[1], along(parts[1], a), scales.back(), grid.j, k);
  }
  return {a.mT(), collected(scales, a, a.dtype()), success(a)};
}

Tensor compose_q(const Tensor& packed, const Tensor& scales) {
  static const Formula vector("qr", householder);
  static const Formula reflected(
      "qr", [](Value x, Value v, Value overlap, Value scale) { return x - v * (scale * overlap); });
  const Grid grid(packed);
  Tensor q = with_batch(identity(packed, packed.shape(-2), packed.shape(-1)), batch_of(packed));
  for (int64_t k = scales.shape(-1) - 1; k >= 0; --k) {
    const Tensor v = vector(column(packed, k), grid.i, k);
    q = reflected(q, v, along(v, q), as_row(column(scales, k)));
  }
  return q;
}

Tensor compose_substitution(const Tensor& a, Tensor b, Triangle triangle) {
  static const Formula reduced("solve_triangular", [](Value x, Value known, Value factor,
                                                      Value divisor, Value i, Value k, Value way) {
    const Value solved = known / divisor;
    return where(i == k, solved, where((i - k) * way > 0, x - factor * solved, x));
  });
  const int64_t n = b.shape(-2);
  const Grid grid(a);
  const Tensor one = ones({}, {a.dtype(), a.device()});
  for (int64_t step = 0; step < n; ++step) {
    detail::check_for_interrupt();
    const int64_t k = triangle.is_lower ? step : n - 1 - step;
    b = reduced(b, row(b, k), column(a, k), triangle.has_unit_diagonal ? one : corner(a, k), grid.i,
                k, triangle.is_lower ? 1 : -1);
  }
  return b;
}

/// In a round of Jacobi's method the first half of the rows meets the second. This order then
/// brings the next round's pairs together, and all rounds restore the first order.
Tensor next_round(int64_t half, Device device) {
  static const Formula source("svd", [](Value i, Value n) {
    const Value in_first = where(i == 0, 0, where(i == 1, n, i - 1));
    return where(n == 1, i, where(i < n, in_first, where(i == n * 2 - 1, n - 1, i + 1)));
  });
  return source(arange(2 * half, {.device = device}), full({}, half, {.device = device}));
}

/// One round. See `rotate` in the CUDA kernels, which is the same.
Tensor rotated_pairs(const Tensor& rows, int64_t width) {
  static const Formula rotation("svd", [](Value pp, Value qq, Value pq) {
    const double epsilon = finfo(pp.dtype()).eps;
    const Value overlap = abs(pq);
    const Value is_needed = (overlap > sqrt(pp) * sqrt(qq) * epsilon) &
                            (minimum(pp, qq) >= epsilon * epsilon * epsilon);
    const Value cotangent = (qq - pp) / (overlap * 2);
    const Value tangent = copysign(1 / (abs(cotangent) + hypot(1, cotangent)), cotangent);
    const Value cosine = 1 / sqrt(1 + tangent * tangent);
    const Value sine = where(is_needed, pq / overlap * (cosine * tangent), 0);
    return Values{sine, where(is_needed, real(sine * conj(sine)) / (1 + cosine), 0)};
  });
  static const Formula rotated("svd", [](Value x, Value y, Value sine, Value versine) {
    return Values{x - (sine * y + x * versine), y + (conj(sine) * x - y * versine)};
  });
  const int64_t half = rows.shape(-2) / 2;
  const Tensor counted = first(rows, -1, width);
  const Tensor squares = squared_lengths(counted, -1);
  const Tensor overlaps = as_column(vecdot(from(counted, -2, half), first(counted, -2, half)));
  const Tensors turn =
      rotation.bind(first(squares, -2, half), from(squares, -2, half), overlaps).run_all();
  return concat(
      rotated.bind(first(rows, -2, half), from(rows, -2, half), turn[0], turn[1]).run_all(), {-2});
}

Tensors compose_rotations(Tensor rows, int64_t width) {
  static const Formula is_oblique(
      "svd", [](Value overlap, Value pp, Value qq, Value total, Value slack, Value i, Value j) {
        const Value allowed = sqrt(maximum(pp, qq) * total) * slack * finfo(pp.dtype()).eps;
        return convert((i != j) & (abs(overlap) > allowed), int32);
      });
  const int64_t count = rows.shape(-2);
  if (count < 2 || rows.size() == 0) return {rows, success(rows)};
  if (count % 2 == 1) rows = concat({rows, zeros_like(row(rows, 0))}, {-2});
  const Tensor order = next_round(rows.shape(-2) / 2, rows.device());
  // Nothing is read back, so these must be enough for the hardest matrices.
  const int sweeps = count == 2 ? 3
                                : std::bit_width<std::uint64_t>(count - 1) *
                                          (real_type(rows.dtype()) == float32 ? 3 : 5) +
                                      2;
  for (int64_t round = 0; round < sweeps * (rows.shape(-2) - 1); ++round) {
    detail::check_for_interrupt();
    rows = take(rotated_pairs(rows, width), order, {-2});
  }
  rows = first(rows, -2, count);

  const Tensor counted = first(rows, -1, width);
  const Tensor gram = matmul(counted, adjoint(counted));
  const Tensor squares = as_column(real_part(diagonal(gram)));
  const Grid grid(gram);
  const Tensor total = squares.sum({.axis = -2, .keepdims = true});
  return {rows, is_oblique.bind(gram, squares, squares.mT(), total, 4 + width, grid.i, grid.j)
                    .reduce(Combine::maximum, AxisSet({-2, -1}, rows.ndim(), "svd"), false)};
}

}  // namespace

Tensors compose(const Factorization& what, const Tensors& inputs) {
  const Tensor& x = inputs[0];
  switch (what.method) {
    case Method::lu:
      return compose_lu(x.mT());
    case Method::permutation:
      return compose_permutation(x, what.size);
    case Method::cholesky:
      return {what.is_lower ? compose_cholesky(x.mT()).mT() : compose_cholesky(x), success(x)};
    case Method::reflect:
      return compose_reflections(x.mT());
    case Method::expand_reflections:
      return {compose_q(x.mT(), inputs[1]).mT(), success(x)};
    case Method::solve_triangular: {
      const Triangle triangle{what.is_lower != what.is_transposed, what.has_unit_diagonal};
      return {compose_substitution(what.is_transposed ? inputs[1] : inputs[1].mT(), x, triangle),
              success(x)};
    }
    default:
      return compose_rotations(x, what.size);
  }
}

}  // namespace plait::linalg
