// The exponential by scaling and squaring, with a Padé approximant of degree 9.
//
// Halving for one large eigenvalue leaves the others so near to 1 that their digits would be lost.
// So the diagonal is held less 1 for as long as it is nearer to that than to 0.

#include "linalg/derivative.hpp"

namespace plait::linalg {
namespace {

constexpr int most_squarings = 32;

/// How often each matrix must be halved for the approximant to be exact in `float64`, as
/// [..., 1, 1]. Norms of powers, as Al-Mohy and Higham use them, spare needless halvings of a
/// matrix that is far from normal.
Tensor halvings(const Tensor& a) {
  static const Formula formula("expm", [](Value of_first, Value of_fourth, Value of_sixth) {
    constexpr double reach = 2.09;
    const Value growth = maximum(pow(of_fourth, 1.0 / 4), pow(of_sixth, 1.0 / 6));
    const Value size = where(growth < of_first, growth, of_first);
    return where(size > reach, -floor(-log(size / reach) / std::log(2.0)), 0);
  });
  const auto size = [](const Tensor& x) { return matrix_norm(x, {.keepdims = true, .ord = 1}); };
  const Tensor second = matmul(a, a);
  const Tensor fourth = matmul(second, second);
  return formula(size(a), size(fourth), size(matmul(fourth, second)));
}

/// The approximant less the identity.
Tensor approximant(const Tensor& a, const char* function) {
  // The even terms, and the odd ones over a.
  static const Formula terms("expm", [](Value one, Value a2, Value a4, Value a6, Value a8) {
    return Values{
        one + a2 * (2.0 / 17) + a4 * (7.0 / 4080) + a6 * (1.0 / 159120) + a8 * (1.0 / 196035840),
        one * 0.5 + a2 * (7.0 / 408) + a4 * (1.0 / 8160) + a6 * (1.0 / 4455360) +
            a8 * (1.0 / 17643225600)};
  });
  const Tensor a2 = matmul(a, a);
  const Tensor a4 = matmul(a2, a2);
  const Tensors parts =
      terms.bind(identity(a, a.shape(-1)), a2, a4, matmul(a4, a2), matmul(a4, a4)).run_all();
  const Tensor odd = matmul(a, parts[1]);
  const Tensor divisor = parts[0] - odd;
  return system_of(LuFactors::of(divisor, function), function)(divisor, odd * 2);
}

}  // namespace

Tensor exponential(const Tensor& a, const char* function) {
  static const Formula halved("expm", [](Value x, Value count) {
    // Rounding to a power of two makes the division exact.
    return x / power_of_two(exp(count * std::log(2.0)) * 1.5);
  });
  // `lacks` marks the elements that are held less 1.
  static const Formula restored("expm", [](Value x, Value lacks) {
    const Value is_due = lacks & (real(x) < -0.5);
    return Values{where(is_due, x + 1, x), lacks ^ is_due};
  });
  // With D for the ones that x lacks, (D + x)² = D + x² + D x + x D.
  static const Formula next("expm", [](Value x, Value square, Value row_lacks, Value column_lacks,
                                       Value count, Value done) {
    return where(count > done, square + (where(row_lacks, x, 0) + where(column_lacks, x, 0)), x);
  });
  if (a.size() == 0) return a.copy();
  require_finite(a, function);
  const Tensor counts = halvings(a.detach());
  require_each(counts <= most_squarings, function, "has too large a norm");
  Tensor result = approximant(halved(a, counts), function);
  Tensor lacks = eye(a.shape(-1), {}, {.dtype = bool_, .device = a.device()});
  // Where reading the counts would wait or cannot be done, needless squares are thrown away.
  const int squarings = detail::can_read_values(a) ? counts.max().item<int>() : most_squarings;
  for (int done = 0; done < squarings; ++done) {
    const Tensors held = restored.bind(result, lacks).run_all();
    lacks = held[1];
    result = next(held[0], matmul(held[0], held[0]), as_column(diagonal(lacks)),
                  as_row(diagonal(lacks)), counts, done);
  }
  return result + lacks;
}

Tensor expm(const Tensor& a) {
  return rounded(exponential(square_matrices(a, "expm"), "expm"), a.dtype());
}

}  // namespace plait::linalg
