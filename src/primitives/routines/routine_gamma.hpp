// The incomplete gamma and beta functions, and their inverses. See `routine.hpp` for the dialect.

#pragma once

inline constexpr double pi = 3.141592653589793;
inline constexpr double epsilon = 0x1p-53;
inline constexpr double tiny = 0x1p-1022;
inline constexpr double huge = 0x1p1023;
/// A routine that needs more steps than this gives NaN, so that no kernel hangs.
inline constexpr int most_steps = 1 << 20;

inline double infinity() { return ldexp(1.0, 1024); }
inline double not_a_number() { return fabs(infinity() * 0); }
/// Whether the gamma function has a pole there.
inline bool is_pole(double x) { return x <= 0 && x == floor(x); }

/// Stirling's series holds from here on.
inline constexpr double stirling_start = 12;

/// Sums Stirling's series, with `power(k)` in place of each x^-k.
template <class Power>
double stirling_series(const Power& power) {
  return power(1) / 12 - power(3) / 360 + power(5) / 1260 - power(7) / 1680 + power(9) / 1188 -
         power(11) * (691.0 / 360360) + power(13) / 156;
}

/// log(gamma(x)) - (x - 1/2) log(x) + x - log(2 pi) / 2.
inline double stirling_rest(double x) {
  const double r = 1 / x;
  return stirling_series([r](int k) {
    double product = r;
    for (int i = 1; i < k; i += 2) product *= r * r;
    return product;
  });
}

/// log(gamma(a + h) / gamma(a)) for positive a and h, which keeps its digits however small h is.
__attribute__((noinline)) inline double log_rising(double a, double h) {
  double total = 0;
  while (a < stirling_start) {
    total -= log1p(h / a);
    a += 1;
  }
  const double growth = log1p(h / a);
  return total + ((a - 0.5) * growth - h) + h * log(a + h) +
         stirling_series([=](int k) { return pow(a, -1.0 * k) * expm1(-k * growth); });
}

/// u - log(1 + u), for u = x / a - 1.
inline double log_gap(double a, double x) {
  const double u = (x - a) / a;
  if (fabs(u) > 0.25) return u - log(x / a);
  const double z = u / (2 + u);
  double series = 0;
  for (int k = 21; k >= 3; k -= 2) series = (series + 2.0 / k) * z * z;
  return z * (u - series);
}

/// x^a exp(-x) / gamma(a + 1).
__attribute__((noinline)) inline double poisson_term(double a, double x) {
  if (a >= stirling_start) return exp(-a * log_gap(a, x) - stirling_rest(a)) / sqrt(2 * pi * a);
  return (x < 700 ? pow(x, a) * exp(-x) : exp(a * log(x) - x)) / tgamma(a + 1);
}

/// Lentz's evaluation of 1 / (b0 + a1 / (b1 + a2 / (b2 + ...))).
class ContinuedFraction {
 public:
  explicit ContinuedFraction(double b0) : c_(huge), d_(1 / nonzero(b0)), value_(d_) {}

  /// Whether it has converged.
  bool add(double a, double b) {
    d_ = 1 / nonzero(b + a * d_);
    c_ = nonzero(b + a / c_);
    value_ *= c_ * d_;
    return !(fabs(c_ * d_ - 1) > 2 * epsilon);
  }
  double value() const { return value_; }

 private:
  static double nonzero(double x) { return x == 0 ? 1e-200 : x; }

  double c_, d_, value_;
};

/// The probabilities below and above x, each to its own precision, and x times the density.
struct Tails {
  double lower, upper, slope;
};

/// Temme's uniform expansion (DLMF 8.12), for a large a and an x near it.
inline Tails gamma_tails_near_mean(double a, double x, double slope) {
  const double gap = log_gap(a, x);
  const double eta = copysign(sqrt(2 * gap), x - a);
  const double c0_end = 1.0 / 2835 + eta * (-139.0 / 777600 + eta / 25515);
  const double c0 =
      -1.0 / 3 + eta * (1.0 / 12 + eta * (-2.0 / 135 + eta * (1.0 / 864 + eta * c0_end)));
  const double c1 = -1.0 / 540 + eta * (-1.0 / 288 + eta * (1.0 / 378 - eta * (77.0 / 77760)));
  const double rest = exp(-a * gap) / sqrt(2 * pi * a) * (c0 + (c1 + 25.0 / 6048 / a) / a);
  const double z = eta * sqrt(a / 2);
  return {erfc(-z) / 2 - rest, erfc(z) / 2 + rest, slope};
}

/// The tails exp(lead) (1 + rest) and its complement, where both lead and rest may be tiny.
inline Tails tails_near_one(double lead, double rest, double slope) {
  return {exp(lead) * (1 + rest), -expm1(lead) - exp(lead) * rest, slope};
}

/// For positive and finite a and x.
inline Tails gamma_tails(double a, double x) {
  const double front = poisson_term(a, x);
  const double slope = a * front;
  if (a > 1e5 && fabs(x - a) < 0.2 * a) return gamma_tails_near_mean(a, x, slope);
  if (x > a + 1) {
    ContinuedFraction fraction(x + 1 - a);
    for (int n = 1; slope > 0 && !fraction.add(n * (a - n), x + 2 * n + 1 - a);) ++n;
    const double upper = slope > 0 ? slope * fraction.value() : 0;
    return {1 - upper, upper, slope};
  }
  double term = 1;
  double total = 0;
  if (a < 0.25 && front > 0.25) {
    for (int n = 1; fabs(term) > epsilon / 16; ++n) {
      term *= -x / n;
      total += term / (a + n);
    }
    return tails_near_one(a * log(x) - log_rising(1, a), a * total, slope);
  }
  for (int n = 1; term > epsilon * total; ++n) {
    total += term;
    term *= x / (a + n);
  }
  return {front * total, 1 - front * total, slope};
}

/// For any a and x.
inline Tails checked_gamma_tails(double a, double x) {
  const bool is_below = x == 0 || a == infinity();
  const bool is_above = a == 0 || x == infinity();
  if (!(a >= 0 && x >= 0) || (is_below && is_above)) {
    return {not_a_number(), not_a_number(), not_a_number()};
  }
  if (is_below) return {0, 1, 0};
  return is_above ? Tails{1, 0, 0} : gamma_tails(a, x);
}

/// x^a (1 - x)^b / beta(a, b), given y = 1 - x too.
inline double beta_front(double a, double b, double x, double y) {
  const double s = a + b;
  return poisson_term(a, s * x) / poisson_term(s, s) * (a / s * b) * poisson_term(b, s * y);
}

/// For an x that is left of the mean, or nearly.
inline Tails beta_tails_from_left(double a, double b, double x, double y) {
  const double front = beta_front(a, b, x, y);
  if (a < 0.25 && front > 0.05 * a) {
    double term = 1;
    double total = 0;
    for (int n = 1; fabs(term) > epsilon / 16; ++n) {
      term *= (n - b) * x / n;
      total += term / (a + n);
    }
    return tails_near_one(a * log(x) + log_rising(b, a) - log_rising(1, a), a * total, front);
  }
  if (front == 0) return {0, 1, 0};
  // The even part of DLMF 8.17.22, in which nothing cancels as x nears 1.
  const double lambda = a * y - b * x + 1;
  ContinuedFraction fraction(a / (a + 1) * lambda);
  for (int n = 1; n < most_steps; ++n) {
    const double s = a + 2 * n - 1;
    const double inner = n * (b - n) * x / s;
    if (fraction.add((a + n - 1) / s * (a + b + n - 1) * x * inner,
                     n + inner + (a + n) / (s + 2) * (lambda + n * (1 + y)))) {
      const double lower = front * fraction.value();
      return {lower, 1 - lower, front};
    }
  }
  return {not_a_number(), not_a_number(), not_a_number()};
}

/// For positive and finite a and b, and x strictly between 0 and 1.
__attribute__((noinline)) inline Tails beta_tails(double a, double b, double x) {
  const double y = 1 - x;
  const bool is_left = x * (b + 1) < y * (a + 1);
  const Tails t =
      beta_tails_from_left(is_left ? a : b, is_left ? b : a, is_left ? x : y, is_left ? y : x);
  return {is_left ? t.lower : t.upper, is_left ? t.upper : t.lower, t.slope / y};
}

/// The x below `high` whose tails are p and q. Newton's method works on the logarithms of x and of
/// the smaller tail, and bisects wherever it would leave the bracket.
template <class TailsAt>
double quantile(const TailsAt& tails_at, double p, double q, double x, double high) {
  double low = tiny;
  for (int i = 0; i < 200; ++i) {
    const Tails t = tails_at(x);
    const double tail = p < q ? t.lower : t.upper;
    const double excess = p < q ? log(tail / p) : log(q / tail);
    if (excess != excess) return excess;
    if (excess > 0 && x == tiny) return 0;
    (excess > 0 ? high : low) = x;
    const double step = excess * tail / t.slope;
    const double next = fmax(x + x * expm1(-fmin(step, 30.0)), tiny);
    if (fabs(step) < 1e-11) return next;
    if (high - low <= 4 * epsilon * high) break;
    const bool is_useful = step < 30 && next >= low && next < high;
    x = is_useful ? next : i == 0 && excess > 0 ? tiny : sqrt(low) * sqrt(high);
  }
  return x;
}

inline double gammainc(double a, double x, double /*unused*/, double /*unused*/) {
  return checked_gamma_tails(a, x).lower;
}

inline double gammaincc(double a, double x, double /*unused*/, double /*unused*/) {
  return checked_gamma_tails(a, x).upper;
}

/// The derivative of `gammainc` in x.
inline double gamma_density(double a, double x, double /*unused*/, double /*unused*/) {
  if (!(a >= 0 && x >= 0)) return not_a_number();
  if (a == 0 || x == infinity()) return 0;
  return a >= 1 ? poisson_term(a - 1, x) : pow(x, a - 1) * exp(-x) / tgamma(a);
}

inline double gammaincinv(double a, double p, double /*unused*/, double /*unused*/) {
  if (!(a >= 0 && p >= 0 && p <= 1)) return not_a_number();
  if (p == 0 || p == 1) return p == 0 ? 0 : infinity();
  if (a == 0 || a == infinity()) return not_a_number();
  return quantile([a](double x) { return gamma_tails(a, x); }, p, 1 - p, fmax(a, tiny),
                  fmin(2 * a + 100, huge));
}

inline double betainc(double a, double b, double x, double /*unused*/) {
  const bool is_at_zero = a == 0 || b == infinity();
  const bool is_at_one = b == 0 || a == infinity();
  if (!(a >= 0 && b >= 0 && x >= 0 && x <= 1) || (is_at_zero && is_at_one && a == b)) {
    return not_a_number();
  }
  if (x == 0 || x == 1) return x;
  if (is_at_zero || is_at_one) return is_at_zero ? 1 : 0;
  return beta_tails(a, b, x).lower;
}

/// The derivative of `betainc` in x.
inline double beta_density(double a, double b, double x, double /*unused*/) {
  if (!(a >= 0 && b >= 0 && x >= 0 && x <= 1)) return not_a_number();
  if (x > 0 && x < 1) return beta_front(a, b, x, 1 - x) / (x * (1 - x));
  const double near = x == 0 ? a : b;
  if (near == 1) return x == 0 ? b : a;
  return near < 1 ? infinity() : 0;
}

inline double betaincinv(double a, double b, double p, double /*unused*/) {
  if (!(a > 0 && b > 0 && p >= 0 && p <= 1) || fmin(a, b) == infinity()) return not_a_number();
  if (p == 0 || p == 1) return p;
  if (fmax(a, b) == infinity()) return a > b ? 1 : 0;
  // Whichever of x and 1 - x is the smaller is solved for.
  const bool is_left = beta_tails(a, b, 0.5).lower >= p;
  const double near = is_left ? a : b;
  const double far = is_left ? b : a;
  const double x =
      quantile([=](double at) { return beta_tails(near, far, at); }, is_left ? p : 1 - p,
               is_left ? 1 - p : p, fmax(fmin(near / (a + b), 0.5), tiny), 0.75);
  return is_left ? x : 1 - x;
}
