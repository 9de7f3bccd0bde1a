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
inline constexpr double unseen_loss_in_pairs = 1e17;
inline constexpr double loss_in_pairs = 1e24;

/// The series that starts with 1, and in which `ratio(n)` leads from term n to the next. Small
/// terms before number `settled` may yet grow again.
template <class Real, class Ratio>
Sum<Real> series(const Ratio& ratio, double settled) {
  const double negligible = sizeof(Real) == sizeof(double) ? epsilon / 16 : 1e-33;
  Sum<Real> sum{1.0, 1, 0};
  Real term = 1.0;
  // A tiny term may grow again, so it is held times 2^600 this many times.
  int lifts = 0;
  for (int n = 0; n < most_steps && sum.mass < huge; ++n) {
    const Real factor = ratio(n);
    if (static_cast<double>(factor) == 0) return sum;
    term = term * factor;
    const double held = fabs(static_cast<double>(term));
    if (held < 0x1p-700 || (lifts > 0 && held > 0x1p-100)) {
      lifts += held < 0x1p-700 ? 1 : -1;
      term = term * (held < 0x1p-700 ? 0x1p600 : 0x1p-600);
    }
    if (lifts == 0) sum.value = sum.value + term;
    const double size = lifts == 0 ? fabs(static_cast<double>(term)) : 0;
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
__attribute__((noinline)) Sum<Real> kummer_series(Pair a, Pair b, double x) {
  const auto ratio = [=](int n) {
    const Real top = shifted<Real>(a, n) * x;
    return static_cast<double>(top) == 0 ? top : top / (shifted<Real>(b, n) * (n + 1.0));
  };
  return series<Real>(ratio, fmax(-b.high, 0.0) + fmax(x - fmax(b.high, 0.0), 0.0));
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

/// A sum times exp(log_factor), which may each be out of range alone.
template <class Real>
double times_exp(const Sum<Real>& sum, double log_factor) {
  const double twos = fmax(fmin(floor(log_factor / log(2.0)), 1e9), -1e9);
  return ldexp(static_cast<double>(sum.value) * exp(log_factor - twos * log(2.0)),
               sum.exponent + static_cast<int>(twos));
}

/// The result of two computations that round differently, or NaN if that shows in it.
inline double if_confirmed(double result, double other) {
  return other == result || fabs(other - result) <= 1e-9 * fabs(result) ? result : not_a_number();
}

/// Brings two numbers that share `exponent` near to 1.
inline void rescale(Pair& first, Pair& second, int& exponent) {
  const double size = fabs(first.high) + fabs(second.high);
  const int shift = size > 0 && size < infinity() ? static_cast<int>(floor(log2(size))) : 0;
  first = {ldexp(first.high, -shift), ldexp(first.low, -shift)};
  second = {ldexp(second.high, -shift), ldexp(second.low, -shift)};
  exponent += shift;
}

/// exp(log_factor) F(-degree), where F(0) = 1 and
/// (c - a) F(a - 1) + (a (2 - lean) - c + lift) F(a) + a (lean - 1) F(a + 1) = 0. That holds for
/// 1F1 with lift = x and no lean, and for 2F1 with lift = b x and lean = x (DLMF 13.3.1, 15.5.11).
__attribute__((noinline)) inline double recurred_polynomial(double degree, Pair c, Pair lift,
                                                            Pair lean, double log_factor) {
  if (!(degree < most_steps)) return not_a_number();
  const auto from = [&](double start) {
    Pair before = 0;
    Pair value = start;
    int exponent = 0;
    for (int n = 0; n < degree; ++n) {
      const Pair next = (((2 - lean) * n + c - lift) * value + (lean - 1) * n * before) / (c + n);
      before = value;
      value = next;
      rescale(value, before, exponent);
    }
    return times_exp(Sum<Pair>{value / start, 0, exponent}, log_factor);
  };
  return if_confirmed(from(1), from(0.7));
}

/// exp(log_factor) times the series that `sum_in(Real)` gives. If that cancels in pairs too, it is
/// what `otherwise()` gives, which may be NaN.
template <class SumIn, class Otherwise>
double careful_sum(const SumIn& sum_in, double log_factor, bool is_polynomial,
                   const Otherwise& otherwise) {
  const Sum<double> sum = sum_in(0.0);
  if (sum.lost_at_most(loss_in_doubles)) return times_exp(sum, log_factor);
  const Sum<Pair> wide = sum_in(Pair(0));
  if (wide.lost_at_most(unseen_loss_in_pairs)) return times_exp(wide, log_factor);
  const double other = otherwise();
  if (other == other) return other;
  // Among modest terms, a polynomial that vanishes by every method is a true zero.
  const bool is_usable =
      wide.lost_at_most(loss_in_pairs) || (is_polynomial && wide.mass < 1e16 && wide.exponent == 0);
  return is_usable ? times_exp(wide, log_factor) : other;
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

/// exp(log_factor) 1F1(a; b; x), by recurring down from a + steps and b + steps (DLMF 13.3.13).
__attribute__((noinline)) inline double kummer_recurred(Pair a, Pair b, double x, int steps,
                                                        double log_factor) {
  const Sum<Pair> first = kummer_series<Pair>(a + steps, b + steps, x);
  const Sum<Pair> second = kummer_series<Pair>(a + (steps + 1), b + (steps + 1), x);
  Pair value = first.value;
  Pair above = second.value * ldexp(1.0, second.exponent - first.exponent);
  int exponent = first.exponent;
  for (int n = steps - 1; n >= 0; --n) {
    const Pair c = b + n;
    const Pair below = ((a + (n + 1)) * x * above / (c + 1) + (c - x) * value) / c;
    above = value;
    value = below;
    rescale(value, above, exponent);
  }
  return times_exp(Sum<Pair>{value, 0, exponent}, log_factor);
}

/// The first of x/2, x/4, ... at which the series `sum_at` keeps most of a pair's digits.
template <class SumAt>
double start_below(double x, const SumAt& sum_at) {
  double start = x / 2;
  for (int tries = 0; tries < 60 && !sum_at(start).lost_at_most(1e10); ++tries) start /= 2;
  return start;
}

/// exp(log_factor) 1F1(a; b; x), by Taylor steps along its differential equation from `start`.
__attribute__((noinline)) inline double kummer_continued(Pair a, double b, double x, double start,
                                                         double log_factor) {
  const Sum<Pair> first = kummer_series<Pair>(a, b, start);
  const Sum<Pair> second = kummer_series<Pair>(a + 1, Pair(b) + 1, start);
  Pair value = first.value;
  Pair slope = second.value * a / b * ldexp(1.0, second.exponent - first.exponent);
  int exponent = first.exponent;
  int terms = 0;
  for (double at = start; at < x;) {
    const double rate = (fabs(b - at) + sqrt(fabs(a.high) * at)) / at;
    const double end = fmin(x, at + fmin(at / 4, 4 / rate));
    const double h = end - at;
    Pair before = value;
    Pair term = slope * h;
    Pair moment = term;
    value = value + term;
    double mass = fabs(before.high) + fabs(term.high);
    for (int n = 0; fabs(before.high) + fabs(term.high) > 1e-33 * mass; ++n) {
      if (++terms > most_steps) return not_a_number();
      const Pair next =
          ((a + n) * h * before / (n + 1.0) - (Pair(b) - at + n) * term) * h / at / (n + 2.0);
      before = term;
      term = next;
      value = value + term;
      moment = moment + term * (n + 2.0);
      mass += fabs(term.high);
    }
    if (!(h > 0 && mass < infinity())) return not_a_number();
    slope = moment / h;
    rescale(value, slope, exponent);
    at = end;
  }
  return times_exp(Sum<Pair>{value, 0, exponent}, log_factor);
}

/// exp(log_factor) 1F1(a; b; x) where its series cancels.
inline double kummer_unsummed(Pair a, double b, double x, double log_factor) {
  if (is_pole(a)) {
    const double polynomial = recurred_polynomial(-a.high, b, x, 0, log_factor);
    if (polynomial == polynomial) return polynomial;
  }
  // After this many steps both parameters are positive, and no terms cancel.
  const double steps = floor(fmax(fmax(-a.high, -b), 0.0)) + 1;
  if (!(x > 0 && x + steps < most_steps) || is_pole(b)) return not_a_number();
  const double start = start_below(x, [&](double at) { return kummer_series<double>(a, b, at); });
  const double continued = if_confirmed(kummer_continued(a, b, x, start, log_factor),
                                        kummer_continued(a, b, x, 0.9 * start, log_factor));
  if (continued == continued) return continued;
  // A very negative b makes the equation unstable.
  return if_confirmed(kummer_recurred(a, b, x, static_cast<int>(steps), log_factor),
                      kummer_recurred(a, b, x, static_cast<int>(steps) + 3, log_factor));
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
  const double log_factor = is_turned ? x : 0;
  return careful_sum([=](auto real) { return kummer_series<decltype(real)>(top, b, at); },
                     log_factor, is_pole(top),
                     [=] { return kummer_unsummed(top, b, at, log_factor); });
}

/// The degree of the series with a and b above, which is infinite unless it is a polynomial.
inline double degree_of(Pair a, Pair b) {
  return fmin(is_pole(a) ? -a.high : infinity(), is_pole(b) ? -b.high : infinity());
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
  Pair at = 1 - Pair(start);
  Pair value = first.value;
  // The derivative in log(d).
  Pair slope = -(second.value * a * b / c * at) * ldexp(1.0, second.exponent - first.exponent);
  int terms = 0;
  for (bool is_last = false; !is_last;) {
    // A step also stays well short of the distance to x = 0.
    const double step = fmin(stride, (1 - at.high) / (3 * at.high));
    is_last = d.high >= at.high * (1 - step);
    const Pair h = is_last ? d / at - 1 : Pair(-step);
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

/// 2F1(a, b; c; x) for x between 0 and 1 by `gauss_continued`, or NaN if a second path shows that
/// the steps outran the pairs' digits.
__attribute__((noinline)) inline double gauss_confirmed(Pair a, Pair b, Pair c, double x, Pair d) {
  const double start =
      start_below(fmin(x, 0.75), [&](double at) { return gauss_series<double>(a, b, c, at); });
  return if_confirmed(gauss_continued(a, b, c, d, start), gauss_continued(a, b, c, d, 0.9 * start));
}

__attribute__((noinline)) inline double gauss_sum(Pair a, Pair b, Pair c, Pair x,
                                                  double log_factor) {
  const auto otherwise = [=] {
    const double degree = degree_of(a, b);
    const Pair other = is_pole(a) && -a.high == degree ? b : a;
    const double polynomial = recurred_polynomial(degree, c, other * x, x, log_factor);
    if (polynomial == polynomial || !(x.high > 0 && x.high < 1) || is_pole(c)) return polynomial;
    return gauss_confirmed(a, b, c, x.high, 1 - x) * exp(log_factor);
  };
  return careful_sum([=](auto real) { return gauss_series<decltype(real)>(a, b, c, x); },
                     log_factor, degree_of(a, b) < infinity(), otherwise);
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
  if (fmax(fmax(fabs(a.high), fabs(b.high)), fabs(c.high)) <= 50 && c.high >= -20) {
    const double continued = gauss_continued(a, b, c, d, 0.25);
    if (continued == continued) return continued;
  }
  return gauss_confirmed(a, b, c, x.high, d);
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
