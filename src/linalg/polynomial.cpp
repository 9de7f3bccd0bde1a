#include "plait/polynomial.hpp"

#include "linalg/support.hpp"
#include "plait/numeric.hpp"
#include "plait/sorting.hpp"

namespace plait::polynomial {

using namespace linalg;

namespace {

void check_coefficients(const Tensor& c, const char* function) {
  if (c.ndim() != 1 || c.size() == 0)
    fail<ValueError>(function, "coefficients must be a vector that is not empty, not ", c.shape());
}

}  // namespace

Tensor polyval(const Operand& x, const Tensor& c, PolyvalOptions options) {
  static const Formula start("polyval", [](Value at, Value highest) {
    return detail::widen(
        convert(highest, detail::inexact_type(detail::common_type({at, highest}))));
  });
  static const Formula step("polyval",
                            [](Value sum, Value at, Value next) { return sum * at + next; });
  if (c.ndim() == 0 || c.shape(0) == 0)
    fail<ValueError>("polyval", c.shape(), " has no coefficients");
  const Shape points = x.tensor() ? x.tensor()->shape() : Shape();
  const Tensors terms =
      unstack(options.tensor ? c.reshape(joined(c.shape(), Shape(points.size(), 1))) : c);
  Tensor sum = start.bind(x, terms.back())
                   .over(detail::broadcast(points, terms.back().shape(), "polyval"), c.device())
                   .run();
  for (auto term = terms.rbegin() + 1; term != terms.rend(); ++term) sum = step(sum, x, *term);
  return rounded(sum, x.tensor() ? detail::promote(x.tensor()->dtype(), c.dtype(), "polyval")
                                 : detail::promote_with_scalar(c.dtype(), x.scalar().dtype()));
}

Tensor polymul(const Tensor& c1, const Tensor& c2) {
  check_coefficients(c1, "polymul");
  check_coefficients(c2, "polymul");
  const DType dtype = detail::inexact_type(detail::promote(c1.dtype(), c2.dtype(), "polymul"));
  return convolve(c1.astype(dtype, {.copy = false}), c2.astype(dtype, {.copy = false}));
}

Tensor polyfromroots(const Tensor& roots) {
  static const Formula step("polyfromroots",
                            [](Value own, Value lower, Value root) { return lower - own * root; });
  if (roots.ndim() != 1) fail<ValueError>("polyfromroots", roots.shape(), " is not a vector");
  const Tensor all = working(roots);
  Tensor c = identity(all, 1, all.size() + 1)[0];
  // Until the last step the highest coefficient is 0, so rolling multiplies by x.
  for (const Tensor& root : unstack(all)) c = step(c, roll(c, {1}), root);
  return rounded(c, roots.dtype());
}

Tensor polyroots(const Tensor& c) {
  check_coefficients(c, "polyroots");
  const Tensor all = working(c);
  require_finite(as_row(all), "polyroots");
  const std::vector<bool> is_nonzero = (all != 0).to_vector<bool>();
  int64_t degree = all.size() - 1;
  while (degree > 0 && !is_nonzero[degree]) --degree;
  if (degree == 0) return empty({0}, {detail::complex_type(all.dtype()), c.device()});
  const Tensor top = as_row(-flip(first(all, 0, degree)) / all[degree]);
  const Tensor roots = eigvals(concat({top, identity(all, degree - 1, degree)}));
  const Tensor by_imaginary_part = take(roots, argsort(imag(roots)));
  return take(by_imaginary_part, argsort(real(by_imaginary_part)));
}

}  // namespace plait::polynomial
