// The error function, its relatives, and the Fresnel integrals.

#include "plait/operators.hpp"
#include "plait/special.hpp"
#include "special/approximation.hpp"
#include "special/call.hpp"

namespace plait::detail {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

/// Here `erfc` has underflowed in every dtype.
constexpr double erfc_end = 28;

/// exp(-rate x²) for 0 <= x < 64 and a rate that is a power of two. The square of x's leading bits
/// is exact, as is that of a narrower float.
Value gaussian(const Value& x, double rate, DType result) {
  if (x.dtype() == float64 && result != float64) return exp(x * x * -rate);
  const Value head = floor(x * 64) * (1.0 / 64);
  return exp(head * head * -rate) * exp((head - x) * (head + x) * rate);
}

/// erfc(z) exp(z²) for 0 <= z <= `erfc_end`.
Value erfcx(const Value& z, DType result) {
  const Value u = 3 / (z + 3);
  return fits::scaled_erfc(u, result) * u;
}

Value erfc_formula(const Value& x, DType result) {
  const Value z = minimum(magnitude(x), erfc_end);
  const Value tail =
      where(z == 0, 1 - z * (2 * inv_sqrtpi), erfcx(z, result) * gaussian(z, 1, result));
  return where(x < 0, 2 - tail, tail);
}

Value erfc_derivative(const Value& x) { return exp(-(x * x)) * (-2 * inv_sqrtpi); }

Value erfinv_formula(const Value& y, DType result) {
  const Value w = -log((1 - y) * (1 + y));
  const Split centre(w < 6.25, w, 6.25);
  const Value root = sqrt(centre.outside);
  const Value ratio = centre.join(fits::erfinv_centre(centre.inside, result),
                                  fits::erfinv_tail(root, result) * root);
  return y * where(abs(y) == 1, infinite, ratio);
}

Tensor erfinv_derivative(const Tensor& y) {
  static const Formula inverse("erfinv", [](Value x) { return -1 / erfc_derivative(x); });
  return inverse(special::erfinv(y));
}

/// Not through `erfc`, which would magnify the rounding of x / √2 by x².
Value ndtr_formula(const Value& x, DType result) {
  const Value z = minimum(magnitude(x), erfc_end * sqrt2);
  const Value tail = where(z == 0, 0.5 - z * (inv_sqrtpi / sqrt2),
                           erfcx(z * (1 / sqrt2), result) * 0.5 * gaussian(z, 0.5, result));
  return where(x < 0, tail, 1 - tail);
}

Value normal_density(const Value& x) { return exp(x * x * -0.5) * (inv_sqrtpi / sqrt2); }

/// In the tails 2p - 1 has lost p's digits, so there Newton's method solves log erfc(z) = -t.
Value ndtri_formula(const Value& p, DType result) {
  const Value q = where(p < 0.5, p, 1 - p);
  const Value w = -log(4 * q * (1 - q));
  const Split centre(w < 6.25, w, 6.25);
  const Value t = -log(2 * where(centre.is_inside | (q == 0), 1e-4, q));
  Value z = sqrt(t - log(t * pi) * 0.5);
  for (int step = 0; step < 3; ++step) {
    const Value scaled = erfcx(z, result);
    z = z + (log(scaled) + (t - z * z)) * scaled * (0.5 / inv_sqrtpi);
  }
  const Value size = where(q == 0, infinite, z);
  return centre.join((2 * p - 1) * fits::erfinv_centre(centre.inside, result),
                     where(p < 0.5, -size, size)) *
         sqrt2;
}

Tensor ndtri_derivative(const Tensor& p) {
  static const Formula inverse("ndtri", [](Value x) { return 1 / normal_density(x); });
  return inverse(special::ndtri(p));
}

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

Tensor ndtr(const Tensor& x) { return with_derivative<ndtr_formula, normal_density>("ndtr", x); }
Tensor ndtri(const Tensor& p) {
  return with_derivative<ndtri_formula, ndtri_derivative>("ndtri", p);
}

Fresnel fresnel(const Tensor& x) {
  static const Partials partials(fresnel_partials);
  const Tensors results = partials.run(widely<fresnel_formula>("fresnel", x));
  return {results[0], results[1]};
}

}  // namespace plait::special
