// The hypergeometric functions. A series is summed in doubles, and again in double-double
// arithmetic if its terms cancel. See `routine.hpp` for the dialect.

#pragma once

#include "primitives/routines/routine_gamma.hpp"

/// A double-double number: an unevaluated sum, with about 32 digits.
struct Pair {
  Pair(double first, double second = 0) : high(first), low(second) {}
  explicit operator double() const { return high; }

  double high, low;
};

inline Pair renormalized(double large, double small) {
  const double sum = large + small;
  return {sum, small - (sum - large)};
}
inline Pair operator+(Pair x, Pair y) {
  const double sum = x.high + y.high;
  const double part = sum - x.high;
  return renormalized(sum, ((x.high - (sum - part)) + (y.high - part)) + (x.low + y.low));
}
inline Pair operator-(Pair x) { return {-x.high, -x.low}; }
inline Pair operator-(Pair x, Pair y) { return x + -y; }
inline Pair operator*(Pair x, Pair y) {
  const double product = x.high * y.high;
  return renormalized(product, fma(x.high, y.high, -product) + (x.high * y.low + x.low * y.high));
}
inline Pair operator/(Pair x, Pair y) {
  const double quotient = x.high / y.high;
  return renormalized(quotient, (x - y * quotient).high / y.high);
}
inline bool is_pole(Pair x) { return x.low == 0 && is_pole(x.high); }

/// x + n, which keeps its digits where it is nearly 0.
template <class Real>
Real shifted(Pair x, int n) {
  return (Real(x.high) + 1.0 * n) + x.low;
}

/// The sum of a series, times 2 to the power `exponent`.
template <class Real>
struct Sum {
  /// Whether the terms were at most `loss` times as large as the sum.
  bool lost_at_most(double loss) const { return mass <= loss * fabs(static_cast<double>(value)); }

  Real value;
  /// The sum of the terms' magnitudes, or NaN if they do not converge.
  double mass;
  int exponent;
};

inline constexpr double loss_in_doubles = 100;
inline constexpr double loss_in_pairs = 1e24;

/// The series that starts with 1, and in which `ratio(n)` leads from term n to the next. Small
/// terms before number `settled` may yet grow again.
template <class Real, class Ratio>
Sum<Real> series(const Ratio& ratio, double settled) {
  const double negligible = sizeof(Real) == sizeof(double) ? epsilon / 16 : 1e-33;
  Sum<Real> sum{1.0, 1, 0};
  Real term = 1.0;
  for (int n = 0; n < most_steps && sum.mass < huge; ++n) {
    const Real factor = ratio(n);
    if (static_cast<double>(factor) == 0) return sum;
    term = term * factor;
    sum.value = sum.value + term;
    const double size = fabs(static_cast<double>(term));
    sum.mass += size;
    const bool is_shrinking = n > fmax(settled, 0.0) && fabs(static_cast<double>(factor)) < 1;
    if (is_shrinking && size <= negligible * sum.mass) return sum;
    if (sum.mass > 0x1p600) {
      term = term * 0x1p-600;
      sum = {sum.value * 0x1p-600, sum.mass * 0x1p-600, sum.exponent + 600};
    }
  }
  return {not_a_number(), not_a_number(), 0};
}

template <class Real>
Sum<Real> kummer_series(Pair a, double b, double x) {
  const auto ratio = [=](int n) {
    const Real top = shifted<Real>(a, n) * x;
    return static_cast<double>(top) == 0 ? top : top / (shifted<Real>(b, n) * (n + 1.0));
  };
  return series<Real>(ratio, fmax(-b, 0.0) + (b < x ? x - fmax(b, 0.0) : 0));
}

template <class Real>
__attribute__((noinline)) Sum<Real> gauss_series(Pair a, Pair b, Pair c, Pair x) {
  const auto ratio = [=](int n) {
    const Real top = shifted<Real>(a, n) * shifted<Real>(b, n) * shifted<Real>(x, 0);
    return static_cast<double>(top) == 0 ? top : top / (shifted<Real>(c, n) * (n + 1.0));
  };
  // Past a negative c, terms grow for as long as (n / (n + c)) x exceeds 1.
  const double regrowth = -c.high / fmax(1 - fabs(x.high), 0.01);
  return series<Real>(ratio, fmax(fmax(-a.high, -b.high), regrowth));
}

/// exp(log_factor) times the series that `sum_in(Real)` gives, or NaN if it cancels in pairs too.
template <class SumIn>
double careful_sum(const SumIn& sum_in, double log_factor) {
  Sum<double> sum = sum_in(0.0);
  if (!sum.lost_at_most(loss_in_doubles)) {
    const Sum<Pair> wide = sum_in(Pair(0));
    // Among modest terms, a sum that has vanished is a true zero.
    if (!wide.lost_at_most(loss_in_pairs) && !(wide.mass < 1e16 && wide.exponent == 0)) {
      return not_a_number();
    }
    sum = {wide.value.high, wide.mass, wide.exponent};
  }
  const double twos = fmax(fmin(floor(log_factor / log(2.0)), 1e9), -1e9);
  return ldexp(sum.value * exp(log_factor - twos * log(2.0)),
               sum.exponent + static_cast<int>(twos));
}

/// A product of gamma functions, as a sign and a logarithm.
struct GammaProduct {
  __attribute__((noinline)) GammaProduct& times(double x, int power = 1) {
    if (x < 0 && fmod(floor(x), 2.0) != 0) sign = -sign;
    const double z = fabs(x);
    double size = z < 100 ? log(fabs(tgamma(x)))
                          : (z - 0.5) * log(z) - z + log(2 * pi) / 2 + stirling_rest(z);
    if (x <= -100) size = log(pi / fabs(z * sin(pi * (z - rint(z))))) - size;
    logarithm += power * (is_pole(x) ? infinity() : size);
    return *this;
  }
  GammaProduct& over(double x) { return times(x, -1); }
  double with_exp(double more) const { return sign * exp(logarithm + more); }

  double sign = 1;
  double logarithm = 0;
};

/// Whether the series with `top` above and `bottom` below ends before it divides by zero.
inline bool ends_in_time(Pair top, Pair bottom) {
  return is_pole(top) && (!is_pole(bottom) || top.high >= bottom.high);
}

/// exp(log_factor) 1F1(a; b; -x) for a large x (DLMF 13.7.2), or NaN if x is not large enough.
__attribute__((noinline)) inline double kummer_far(double a, double b, double x,
                                                   double log_factor) {
  double term = 1;
  double total = 1;
  for (int n = 0; fabs(term) > epsilon * fabs(total); ++n) {
    const double ratio = (a + n) * (a - b + 1 + n) / ((n + 1) * x);
    if (fabs(ratio) > 2 || n > 200) return not_a_number();
    term *= ratio;
    total += term;
  }
  return total * GammaProduct().times(b).over(b - a).with_exp(log_factor - a * log(x));
}

inline double hyp1f1(double a, double b, double x, double /*unused*/) {
  if (!(fabs(a) < infinity()) || b != b || x != x) return not_a_number();
  if (b == 0 || (is_pole(b) && !ends_in_time(a, b))) return infinity();
  if (a == 0 || x == 0 || b == infinity()) return 1;
  if (a == b && !is_pole(a)) return exp(x);
  // Kummer's transformation turns an alternating series into one that mostly is not.
  const bool is_turned = x < 0 && !is_pole(a);
  const Pair top = is_turned ? Pair(b) - a : Pair(a);
  if (fabs(x) > 500 && !is_pole(top)) {
    if (x == infinity()) return GammaProduct().times(b).over(a).sign * x;
    const double far = x < 0 ? kummer_far(a, b, -x, 0) : kummer_far(b - a, b, x, x);
    if (far == far) return far;
  }
  if (x == -infinity() && is_turned) return 0;
  const double at = is_turned ? -x : x;
  return careful_sum([=](auto real) { return kummer_series<decltype(real)>(top, b, at); },
                     is_turned ? x : 0);
}

__attribute__((noinline)) inline double gauss_sum(Pair a, Pair b, Pair c, Pair x,
                                                  double log_factor) {
  return careful_sum([=](auto real) { return gauss_series<decltype(real)>(a, b, c, x); },
                     log_factor);
}

/// 2F1(a, b; c; 1 - d) from the two solutions about 1 (DLMF 15.10.21), or NaN if they cancel.
inline double gauss_connected(Pair a, Pair b, Pair c, double d) {
  const Pair s = c - a - b;
  const auto is_delicate = [](double x) { return x < 0.5 && fabs(x - rint(x)) < 0.01; };
  if (is_delicate(-fabs(s.high)) || is_delicate((c - a).high) || is_delicate((c - b).high) ||
      is_delicate(b.high)) {
    return not_a_number();
  }
  const auto part = [&](Pair p, Pair q, Pair gap, double log_power) {
    const Sum<double> sum = gauss_series<double>(p, q, 1 - gap, d);
    GammaProduct weight;
    weight.times(c.high).times(gap.high).over((c - p).high).over((c - q).high);
    const double factor = ldexp(weight.with_exp(log_power), sum.exponent);
    return Sum<double>{sum.value * factor, sum.mass * fabs(factor), 0};
  };
  const Sum<double> regular = part(a, b, s, 0);
  const Sum<double> singular = part(c - a, c - b, -s, s.high * log(d));
  const Sum<double> both{regular.value + singular.value, regular.mass + singular.mass, 0};
  return both.lost_at_most(loss_in_doubles) ? both.value : not_a_number();
}

/// 2F1(a, b; c; 1 - d), by Taylor steps along its differential equation from `start`. Unlike
/// the connection formulas, this has no special cases among the parameters.
__attribute__((noinline)) inline double gauss_continued(Pair a, Pair b, Pair c, Pair d,
                                                        double start) {
  const Sum<Pair> first = gauss_series<Pair>(a, b, c, start);
  const Sum<Pair> second = gauss_series<Pair>(a + 1, b + 1, c + 1, start);
  if (!first.lost_at_most(loss_in_pairs)) return not_a_number();
  // As a function of d, 2F1 solves the same equation with this value in place of c.
  const Pair mirrored = a + b + 1 - c;
  const double stride = fmin(0.25, 16 / (fabs(a.high) + fabs(b.high) + fabs(c.high)));
  Pair at = 1 - start;
  Pair value = first.value;
  // The derivative in log(d).
  Pair slope = -(second.value * a * b / c * at) * ldexp(1.0, second.exponent - first.exponent);
  int terms = 0;
  for (bool is_last = false; !is_last;) {
    is_last = d.high >= at.high * (1 - stride);
    const Pair h = is_last ? d / at - 1 : Pair(-stride);
    if (h.high == 0) break;
    const Pair scale = h / (1 - at);
    const Pair drift = mirrored - (a + b + 1) * at;
    Pair before = value;
    Pair term = slope * h;
    Pair moment = term;
    value = value + term;
    double mass = fabs(before.high) + fabs(term.high);
    for (int n = 0; fabs(before.high) + fabs(term.high) > 1e-33 * mass; ++n) {
      if (++terms > most_steps) return not_a_number();
      const Pair next =
          ((a + n) * (b + n) * at * h * before / (n + 1.0) - ((1 - at * 2) * n + drift) * term) *
          scale / (n + 2.0);
      before = term;
      term = next;
      value = value + term;
      moment = moment + term * (n + 2.0);
      mass += fabs(term.high);
    }
    if (!(mass < huge)) return copysign(infinity(), slope.high * h.high);
    at = at * (1 + h);
    slope = moment / h * (1 + h);
  }
  return ldexp(value.high, first.exponent);
}

/// 2F1(a, b; c; x) for x between 0 and 1, given d = 1 - x too.
__attribute__((noinline)) inline double gauss_inside(Pair a, Pair b, Pair c, Pair x, Pair d) {
  if (x.high <= 0.5) return gauss_sum(a, b, c, x, 0);
  if (x.high <= 0.9) {
    const Sum<double> sum = gauss_series<double>(a, b, c, x);
    if (sum.lost_at_most(loss_in_doubles)) return ldexp(sum.value, sum.exponent);
  }
  const double connected = gauss_connected(a, b, c, d.high);
  if (connected == connected) return connected;
  const double continued = gauss_continued(a, b, c, d, 0.25);
  if (fmax(fmax(fabs(a.high), fabs(b.high)), fabs(c.high)) <= 50) return continued;
  // Larger parameters can outrun the pairs' digits, which a second path shows.
  const double other = gauss_continued(a, b, c, d, 0.375);
  const bool agree = other == continued || fabs(other - continued) <= 1e-9 * fabs(continued);
  return agree ? continued : not_a_number();
}

/// The degree of the series with a and b above, which is infinite unless it is a polynomial.
inline double degree_of(Pair a, Pair b) {
  return fmin(is_pole(a) ? -a.high : infinity(), is_pole(b) ? -b.high : infinity());
}

__attribute__((noinline)) inline double gauss(Pair a, Pair b, Pair c, Pair x) {
  if (!(fabs(x.high) < infinity())) return not_a_number();
  if (x.high == 0) return 1;
  if (is_pole(c) && !(ends_in_time(a, c) && ends_in_time(b, c))) {
    return ends_in_time(a, c) || ends_in_time(b, c) ? gauss_sum(a, b, c, x, 0) : infinity();
  }
  const Pair d = 1 - x;
  const double s = (c - a - b).high;
  const double degree = degree_of(a, b);
  // Euler's transformation may give a polynomial, or take a multiple zero at 1 out of one.
  const bool has_real_power = d.high > 0 || (s == floor(s) && (d.high < 0 || s > 0));
  if (degree_of(c - a, c - b) < degree && has_real_power) {
    const double sign = d.high < 0 && fmod(s, 2.0) != 0 ? -1 : 1;
    const double turned = sign * gauss_sum(c - a, c - b, c, x, s * log(fabs(d.high)));
    if (turned == turned || d.high < 0) return turned;
  }
  if (d.high == 0 && !is_pole(c) && (s > 0 || degree == infinity())) {
    GammaProduct at_one;
    if (s <= 0) return at_one.times(c.high).over(a.high).over(b.high).sign * infinity();
    return at_one.times(c.high).times(s).over((c - a).high).over((c - b).high).with_exp(0);
  }
  if (degree < infinity()) return gauss_sum(a, b, c, x, 0);
  if (d.high < 0) return infinity();
  if (x.high > 0) return gauss_inside(a, b, c, x, d);
  // Pfaff's transformation, in the form that stays bounded as x falls.
  const Pair least = a.high < b.high ? a : b;
  const Pair most = a.high < b.high ? b : a;
  return pow(d.high, -least.high) * gauss_inside(least, c - most, c, -x / d, 1 / d);
}

inline double hyp2f1(double a, double b, double c, double x) {
  if (!(fabs(a) + fabs(b) + fabs(c) < infinity())) return not_a_number();
  return x == infinity() ? x : gauss(a, b, c, x);
}
