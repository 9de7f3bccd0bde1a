// Bessel and Airy functions: a fit near 0, and beyond it fits of what is left once the growth or
// the oscillation is taken out.

#include "plait/operators.hpp"
#include "plait/special.hpp"
#include "special/approximation.hpp"
#include "special/call.hpp"

namespace plait::detail {
namespace {

using std::numbers::pi;

struct BesselFits {
  const Fit &j, &y, &p, &q, &i_near, &i_middle, &i_far, &k_near, &k_far;
};

/// For each order.
constexpr std::array<BesselFits, 2> bessel{{
    {fits::j0_near, fits::y0_near, fits::hankel0_p, fits::hankel0_q, fits::i0_near, fits::i0_middle,
     fits::i0_far, fits::k0_near, fits::k0_far},
    {fits::j1_near, fits::y1_near, fits::hankel1_p, fits::hankel1_q, fits::i1_near, fits::i1_middle,
     fits::i1_far, fits::k1_near, fits::k1_far},
}};

/// x to the power of the order, times a fit in x².
Value near_zero(const Fit& fit, int order, const Value& x) {
  return order == 0 ? fit(x * x) : x * fit(x * x);
}

/// J or I near zero, where the one of order 0 is exactly 1.
Value first_kind_near_zero(const Fit& fit, int order, const Value& x) {
  const Value value = near_zero(fit, order, x);
  return order == 0 ? where(x == 0, 1, value) : value;
}

/// A function that is even for order 0 and odd for order 1, from its value at |x|.
Value with_parity(int order, const Value& x, const Value& value) {
  return order == 0 ? value : where(x < 0, -value, value);
}

/// √2 (p + i q / phase) exp(i (phase - π/4 - order π/2)), with fits in 1 / phase². Nothing is
/// subtracted from the phase, which would round it.
struct Wave {
  Wave(const Fit& p_fit, const Fit& q_fit, int order, const Value& phase) {
    const Value r = 1 / phase;
    const Value p = p_fit(r * r);
    const Value q = q_fit(r * r) * r;
    const Value sum = sin(phase) + cos(phase);
    const Value difference = sin(phase) - cos(phase);
    const Value cosine = order == 0 ? sum : difference;
    const Value sine = order == 0 ? difference : -sum;
    real = p * cosine - q * sine;
    imaginary = p * sine + q * cosine;
  }

  Value real, imaginary;
};

template <int order>
Value j_formula(const Value& x) {
  const BesselFits& fit = bessel[order];
  const Split near(abs(x) <= 5, x, 5);
  const Value z = abs(near.outside);
  return near.join(first_kind_near_zero(fit.j, order, near.inside),
                   with_parity(order, x, Wave(fit.p, fit.q, order, z).real / sqrt(z)));
}

template <int order>
Value y_formula(const Value& x) {
  const BesselFits& fit = bessel[order];
  const Split near(x <= 5, x, 5);
  const Value& s = near.inside;
  Value singular = log(s) * near_zero(fit.j, order, s) * (2 / pi);
  if (order == 1) singular = singular - (2 / pi) / s;
  const Value far = Wave(fit.p, fit.q, order, near.outside).imaginary / sqrt(near.outside);
  return where(x == 0, -infinite, near.join(singular + near_zero(fit.y, order, s), far));
}

template <int order>
Value i_formula(const Value& x) {
  const BesselFits& fit = bessel[order];
  const Split near(abs(x) <= 2, x, 2);
  const Value z = abs(near.outside);
  const Split middle(z <= 8, 1 / z, 0.125);
  const Value scaled = middle.join(fit.i_middle(middle.inside), fit.i_far(middle.outside));
  return near.join(first_kind_near_zero(fit.i_near, order, near.inside),
                   with_parity(order, x, times_exp(scaled / sqrt(z), z)));
}

template <int order>
Value k_formula(const Value& x) {
  const BesselFits& fit = bessel[order];
  const Split near(x <= 2, x, 2);
  const Value& s = near.inside;
  const Value& z = near.outside;
  const Value logarithmic = log(s) * near_zero(fit.i_near, order, s);
  const Value singular = order == 0 ? -logarithmic : logarithmic + 1 / s;
  return where(
      x == 0, infinite,
      near.join(singular + near_zero(fit.k_near, order, s), fit.k_far(1 / z) / sqrt(z) * exp(-z)));
}

/// f(x) / x, for the J or I of order 1 whose fit is `fit`. Near 0 it divides nothing.
template <const Fit& fit>
Tensor over_x(const char* function, const Tensor& f, const Tensor& x) {
  static const Formula formula(function, [](Value value, Value at) {
    const Split near(abs(at) < 1, at, 1);
    return near.join(fit(near.inside * near.inside), value / near.outside);
  });
  return formula(f, x);
}

Tensor j0_derivative(const Tensor& x) { return -special::j1(x); }
Tensor y0_derivative(const Tensor& x) { return -special::y1(x); }
Tensor k0_derivative(const Tensor& x) { return -special::k1(x); }
Tensor y1_derivative(const Tensor& x) { return special::y0(x) - special::y1(x) / x; }
Tensor k1_derivative(const Tensor& x) { return -special::k0(x) - special::k1(x) / x; }

Tensor j1_derivative(const Tensor& x) {
  return special::j0(x) - over_x<fits::j1_near>("j1", special::j1(x), x);
}

Tensor i1_derivative(const Tensor& x) {
  return special::i0(x) - over_x<fits::i1_near>("i1", special::i1(x), x);
}

struct AiryFits {
  const Fit &ai_near, &bi_near, &ai_far, &bi_middle, &bi_far, &p, &q;
};

/// For the functions, and for their derivatives.
constexpr std::array<AiryFits, 2> airy_fits{{
    {fits::ai_near, fits::bi_near, fits::ai_far, fits::bi_middle, fits::bi_far, fits::airy0_p,
     fits::airy0_q},
    {fits::aip_near, fits::bip_near, fits::aip_far, fits::bip_middle, fits::bip_far, fits::airy1_p,
     fits::airy1_q},
}};

Values airy_formula(const Value& x) {
  const Split near((x >= -4) & (x <= 2), x, 2);
  const Value z = abs(near.outside);
  const Split left(x < -4, z * sqrt(z) * 2 / 3, 6);
  const Value& zeta = left.outside;
  const Split middle(zeta <= 8, 1 / zeta, 0.125);
  Values results(4);
  for (const int order : {0, 1}) {
    const AiryFits& fit = airy_fits[order];
    const Value power = order == 0 ? 1 / sqrt(sqrt(z)) : sqrt(sqrt(z));
    const Wave wave(fit.p, fit.q, order, left.inside);
    const Value ai = left.join(wave.real * power, fit.ai_far(1 / zeta) * power * exp(-zeta));
    const Value scaled = middle.join(fit.bi_middle(middle.inside), fit.bi_far(middle.outside));
    const Value bi = left.join(-wave.imaginary * power, times_exp(scaled * power, zeta));
    results[order] = near.join(fit.ai_near(near.inside), ai);
    results[2 + order] = near.join(fit.bi_near(near.inside), bi);
  }
  for (Value& result : results) result = where(isinf(x), undefined, result);
  return results;
}

Tensors airy_partials(const Tensors& inputs, std::size_t /*which*/) {
  const auto [ai, aip, bi, bip] = special::airy(inputs[0]);
  return Tensors{aip, inputs[0] * ai, bip, inputs[0] * bi};
}

}  // namespace
}  // namespace plait::detail

namespace plait::special {

using namespace detail;

Tensor j0(const Tensor& x) { return with_derivative<j_formula<0>, j0_derivative>("j0", x); }
Tensor j1(const Tensor& x) { return with_derivative<j_formula<1>, j1_derivative>("j1", x); }
Tensor y0(const Tensor& x) { return with_derivative<y_formula<0>, y0_derivative>("y0", x); }
Tensor y1(const Tensor& x) { return with_derivative<y_formula<1>, y1_derivative>("y1", x); }
Tensor i0(const Tensor& x) { return with_derivative<i_formula<0>, i1>("i0", x); }
Tensor i1(const Tensor& x) { return with_derivative<i_formula<1>, i1_derivative>("i1", x); }
Tensor k0(const Tensor& x) { return with_derivative<k_formula<0>, k0_derivative>("k0", x); }
Tensor k1(const Tensor& x) { return with_derivative<k_formula<1>, k1_derivative>("k1", x); }

Airy airy(const Tensor& x) {
  static const Partials partials(airy_partials);
  const Tensors results = partials.run(widely<airy_formula>("airy", x));
  return {results[0], results[1], results[2], results[3]};
}

}  // namespace plait::special
