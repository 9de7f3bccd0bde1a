// The gamma function and its relatives. Small arguments are brought between 1 and 2 by the
// recurrence, large ones take asymptotic series, and negative ones are reflected.

#include "plait/operators.hpp"
#include "plait/special.hpp"
#include "special/approximation.hpp"
#include "special/call.hpp"

namespace plait::detail {
namespace {

using std::numbers::pi;

/// The factorials below this are exact in `float64`, and the recurrence keeps them so.
constexpr int stirling_start = 24;
constexpr int digamma_series_start = 12;
constexpr double root_of_two_pi = 2.5066282746310007;

Value nearest_whole(const Value& x) { return compute(Op::round, {x}); }
Value is_pole(const Value& x) { return (x <= 0) & (x == floor(x)); }
/// |sin(πx)|.
Value sine_size(const Value& x) { return sin(abs(x - nearest_whole(x)) * pi); }
Value gamma_sign(const Value& x) {
  return where((x < 0) & is_odd(floor(x)), constant_like(x, -1), 1);
}

/// terms[0] + terms[1] x + ...
Value polynomial(const Value& x, std::initializer_list<double> terms) {
  auto term = std::rbegin(terms);
  Value sum = constant_like(x, *term);
  while (++term != std::rend(terms)) sum = mul_add(sum, x, *term);
  return sum;
}

/// log(gamma(z)) - (z - 1/2) log(z) + z - log(2π) / 2.
Value stirling_rest(const Value& z) {
  const Value r = 1 / z;
  return r * polynomial(r * r, {1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188});
}

/// For 0 <= z < end, gamma(z) is product / (1 + excess) / divisor.
struct Recurrence {
  Recurrence(const Value& z, int end) : product(constant_like(z, 1)), divisor(where(z < 1, z, 1)) {
    const Value f = z - floor(z);
    excess = f * (f - 1) * fits::reciprocal_gamma(f);
    for (int k = 1; k < end - 1; ++k) product = product * where(z < k + 1, 1, z - k);
  }

  Value product, divisor, excess;
};

Value gamma_formula(const Value& x) {
  const Value z = abs(x);
  const Split small(z < stirling_start, z, stirling_start);
  const Recurrence parts(small.inside, stirling_start);
  const Value reduced = parts.product / (1 + parts.excess);
  // Gamma overflows before this bound, and below it the power's square root does not.
  const Value large = minimum(small.outside, x.dtype() == float64 ? 200 : 45);
  const Value root = pow(large, large * 0.5 - 0.25);
  const Value rest = root * exp(-large) * (exp(stirling_rest(large)) * root_of_two_pi);
  const Value positive = small.join(reduced / copysign(parts.divisor, x), root * rest);

  const Value mirror = gamma_sign(x) * pi / (sine_size(where(x < 0, x, 0.5)) * maximum(z, 1));
  const Value negative = small.join(mirror / reduced, mirror / rest / root);
  return where(x < 0, where(is_pole(x), undefined, negative), positive);
}

Value gammaln_formula(const Value& x, DType result) {
  // From 8 on, Stirling's series is far more exact than a result that is then rounded.
  const int start = x.dtype() == float64 && result != float64 ? 8 : stirling_start;
  const Value is_negative = x < 0;
  const Value z = abs(x);
  const Split small(z < start, z, start);
  const Recurrence parts(small.inside, start);
  const Value& large = small.outside;
  // One of the product and the divisor is 1, and the reflection cancels the divisor.
  const Value logarithm =
      log(small.join(parts.product * where(is_negative, 1, parts.divisor), large));
  const Value positive = small.join(
      where(z < 1, -logarithm, logarithm) - log1p(parts.excess),
      (large - 0.5) * (logarithm - 1) + (stirling_rest(large) + (std::log(root_of_two_pi) - 0.5)));
  const Value negative =
      -log(sine_size(where(is_negative, x, 0.5)) / pi * where(z < 1, 1, z)) - positive;
  return where(isinf(x), x, where(is_negative, negative, positive));
}

Value digamma_formula(const Value& x) {
  // The zero between 1 and 2, less 1, in two parts of which the first is exact in `float32`.
  constexpr double zero_head = 0.461669921875;
  constexpr double zero_rest = -3.777690663765874e-05;
  const Value z = where(x < 0, 1 - x, x);
  const Split small(z < digamma_series_start, z, digamma_series_start);
  const Value& s = small.inside;
  const Value f = s - floor(s);
  Value reduced = (f - zero_head - zero_rest) * fits::digamma(f) - where(s < 1, 1 / s, 0);
  for (int k = 1; k < digamma_series_start - 1; ++k) {
    reduced = reduced + where(s < k + 1, 0, 1 / (f + k));
  }
  const Value r = 1 / small.outside;
  const Value series = polynomial(
      r * r, {1.0 / 12, -1.0 / 120, 1.0 / 252, -1.0 / 240, 1.0 / 132, -691.0 / 32760, 1.0 / 12});
  const Value positive = small.join(reduced, log(small.outside) - r * (0.5 + r * series));
  const Value negative = positive - pi / tan(where(x < 0, x - nearest_whole(x), 0.25) * pi);
  return where(x < 0, where(is_pole(x), undefined, negative), positive);
}

/// It has no branch but the reflection, so its own derivatives give every polygamma function.
Value trigamma_formula(const Value& x) {
  const Value z = where(x < 0, 1 - x, x);
  const Value r = 1 / (z + digamma_series_start);
  const Value series = polynomial(
      r * r, {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6});
  Value sum = r * (1 + r * (0.5 + r * series));
  for (int k = digamma_series_start - 1; k >= 0; --k) sum = sum + 1 / ((z + k) * (z + k));
  const Value cosecant = pi / sin(where(x < 0, x - nearest_whole(x), 0.5) * pi);
  return where(x < 0, cosecant * cosecant - sum, sum);
}

Value beta_formula(Value x, Value y) {
  const auto log_gamma = [](const Value& z) { return gammaln_formula(z, float64); };
  const Value b = where(x < y, x, y);
  const Value most = where(x < y, y, x);
  // Where the poles of gamma(b) and gamma(a + b) cancel, beta(a, b) is ±beta(a, 1 - a - b).
  const Value is_reflected = is_pole(b) & is_pole(most + b) & (most > 0);
  const Value other = where(is_reflected, 1 - most - b, b);
  const Value p = where(most < other, most, other);
  const Value q = where(most < other, other, most);
  const Value s = p + q;

  // log|gamma(q) / gamma(s)|, without the two large logarithms if both are large.
  const Value is_large = (q >= stirling_start) & (s >= stirling_start);
  const Value stirling =
      (p - (q - 0.5) * log1p(p / q)) - p * log(s) + (stirling_rest(q) - stirling_rest(s));
  const Value ratio =
      where(is_large, where(isinf(q), -p * q, stirling), log_gamma(q) - log_gamma(s));
  const Value sign = gamma_sign(p) * gamma_sign(q) * gamma_sign(s) *
                     where(is_reflected & is_odd(most), constant_like(x, -1), 1);
  const Value is_infinite = (is_pole(p) | is_pole(q)) & ~isnan(s);
  const Value size = where(is_infinite, infinite, exp(log_gamma(p) + ratio));
  // A pole has both signs, and SciPy's choice between them is kept.
  return where(where(is_infinite, is_pole(x) & is_pole(y) & is_odd(y), sign < 0), -size, size);
}

Tensor gamma_derivative(const Tensor& x) { return special::gamma(x) * special::digamma(x); }
Tensor trigamma(const Tensor& x) { return widely<trigamma_formula>("digamma", x).run(); }

Tensors beta_partials(const Tensors& inputs, std::size_t which) {
  const Tensor gap = special::digamma(inputs[which]) - special::digamma(inputs[0] + inputs[1]);
  return Tensors{special::beta(inputs[0], inputs[1]) * gap};
}

}  // namespace
}  // namespace plait::detail

namespace plait::special {

using namespace detail;

Tensor gamma(const Tensor& x) {
  return with_derivative<gamma_formula, gamma_derivative>("gamma", x);
}
Tensor gammaln(const Tensor& x) { return with_derivative<gammaln_formula, digamma>("gammaln", x); }
Tensor digamma(const Tensor& x) { return with_derivative<digamma_formula, trigamma>("digamma", x); }

Tensor beta(const Operand& a, const Operand& b) {
  static const Partials partials(beta_partials);
  static const Formula formula("beta", beta_formula);
  const Widened wide("beta", {a, b});
  return wide.rounded(partials.run(formula.bind(wide.tensors[0], wide.tensors[1]))[0]);
}

}  // namespace plait::special
