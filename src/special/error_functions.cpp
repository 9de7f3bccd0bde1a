// The error function, its relatives, and the Fresnel integrals.

#include "plait/operators.hpp"
#include "plait/special.hpp"
#include "special/approximation.hpp"
#include "special/call.hpp"

namespace plait::detail {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;

/// Here `erfc` has underflowed in every dtype.
constexpr double erfc_end = 28;

/// exp(-x²) for 0 <= x <= `erfc_end`. The square of x's leading bits is exact.
Value gaussian(const Value& x) {
  const Value head = floor(x * 64) * (1.0 / 64);
  return exp(-(head * head)) * exp((head - x) * (head + x));
}

Value erfc_formula(const Value& x) {
  const Value z = minimum(magnitude(x), erfc_end);
  const Value u = 3 / (z + 3);
  const Value tail =
      where(z == 0, 1 - z * (2 * inv_sqrtpi), fits::scaled_erfc(u) * u * gaussian(z));
  return where(x < 0, 2 - tail, tail);
}

Tensor erfc_derivative(const Tensor& x) {
  static const Formula derivative("erfc",
                                  [](Value at) { return exp(-(at * at)) * (-2 * inv_sqrtpi); });
  return derivative(x);
}

Value erfinv_formula(const Value& y) {
  const Value w = -log((1 - y) * (1 + y));
  const Split centre(w < 6.25, w, 6.25);
  const Value root = sqrt(centre.outside);
  const Value ratio =
      centre.join(fits::erfinv_centre(centre.inside), fits::erfinv_tail(root) * root);
  return y * where(abs(y) == 1, infinite, ratio);
}

Tensor erfinv_derivative(const Tensor& y) { return -1 / erfc_derivative(special::erfinv(y)); }

/// πx² / 2, less whole turns.
Value fresnel_phase(const Value& x) {
  const Value square = x * x;
  return (square - floor(square * 0.25) * 4) * (pi / 2);
}

Values fresnel_formula(const Value& x) {
  const Split near(abs(x) <= 2, x, 2);
  const Value square = near.inside * near.inside;
  // Beyond this bound both integrals round to 1/2.
  const Value z = minimum(abs(near.outside), 1e17);
  const Value r = 1 / z;
  const Value u = (r * r) * (r * r);
  const Value f = fits::fresnel_f(u) * r;
  const Value g = fits::fresnel_g(u) * (r * r * r);
  const Value sine = sin(fresnel_phase(z));
  const Value cosine = cos(fresnel_phase(z));
  return {near.join(fits::fresnel_s(square * square) * square * near.inside,
                    copysign(0.5 - (f * cosine + g * sine), x)),
          near.join(fits::fresnel_c(square * square) * near.inside,
                    copysign(0.5 + (f * sine - g * cosine), x))};
}

Tensors fresnel_partials(const Tensors& inputs, std::size_t /*which*/) {
  static const Formula partials(
      "fresnel", [](Value x) { return Values{sin(fresnel_phase(x)), cos(fresnel_phase(x))}; });
  return partials.bind(inputs[0]).run_all();
}

}  // namespace
}  // namespace plait::detail

namespace plait::special {

using namespace detail;

Tensor erf(const Tensor& x) {
  static const Formula formula("erf", Op::erf);
  return formula(x);
}

Tensor erfc(const Tensor& x) { return with_derivative<erfc_formula, erfc_derivative>("erfc", x); }
Tensor erfinv(const Tensor& y) {
  return with_derivative<erfinv_formula, erfinv_derivative>("erfinv", y);
}

Fresnel fresnel(const Tensor& x) {
  static const Partials partials(fresnel_partials);
  const Tensors results = partials.run(widely<fresnel_formula>("fresnel", x));
  return {results[0], results[1]};
}

}  // namespace plait::special
