// Legendre functions, by recurrences over the degree. See `routine.hpp` for the dialect.

#pragma once

#include "primitives/routines/routine_hypergeometric.hpp"

/// Derivative number k of the Legendre function of a degree that is not a whole number.
__attribute__((noinline)) inline double fractional_legendre(double degree, int k, double x) {
  double factor = 1;
  for (int i = 0; i < k; ++i) factor *= (degree - i) * (degree + 1 + i) / (2 * (i + 1));
  const Pair at = (1 - Pair(x)) * 0.5;
  return factor * gauss(Pair(k) - degree, Pair(degree) + (k + 1), k + 1, at);
}

/// Derivative number `order` of the Legendre function of any real degree.
inline double legendre_derivative(double degree, double order, double x) {
  if (degree < -0.5) degree = -1 - degree;
  if (!(degree < most_steps && order >= 0 && order < most_steps) || order != floor(order)) {
    return not_a_number();
  }
  const int k = static_cast<int>(order);
  const double fraction = degree - floor(degree);
  double n = k + fraction;
  double before = 0;
  double value = 1;
  if (fraction == 0) {
    if (degree < k) return 0;
    for (int i = 1; i <= k; ++i) value *= 2 * i - 1;
  } else {
    if (x < -1) return infinity();
    if (degree < n + 1 || x == -1) return fractional_legendre(degree, k, x);
    before = fractional_legendre(n, k, x);
    n += 1;
    value = fractional_legendre(n, k, x);
  }
  while (n < degree - 0.5) {
    const double lead = (2 * n + 1) * x * value;
    const double next = fabs(lead) > huge ? lead : (lead - (n + k) * before) / (n - k + 1);
    before = value;
    value = next;
    n += 1;
  }
  return value;
}

/// `lpmv` is this factor times (r² (1 - x²))^(|order| / 2) times `legendre_derivative` of |order|.
/// r is the largest power of two up to the order, or 1, which keeps both parts in range.
inline double legendre_factor(double order, double degree) {
  if (order != floor(order) || !(fabs(order) < most_steps)) return not_a_number();
  if (order > 0) {
    return ldexp(fmod(order, 2.0) == 0 ? 1.0 : -1.0, -static_cast<int>(order * logb(order)));
  }
  double factor = 1;
  for (int i = 0; i < -order; ++i) factor /= (degree - i) * (degree + 1 + i);
  return factor;
}

/// The factor times the derivative. In `float32` each may overflow although their product does not.
inline double legendre(double degree, double derivatives, double order, double x) {
  return legendre_factor(order, degree) * legendre_derivative(degree, derivatives, x);
}

/// The spherical harmonic at an azimuth of 0, continued smoothly past the poles.
inline double spherical_legendre(double degree, double order, double theta, double /*unused*/) {
  if (!(degree < most_steps) || degree != floor(degree) || order != floor(order)) {
    return not_a_number();
  }
  if (fabs(order) > degree) return 0;
  const int m = static_cast<int>(fabs(order));
  const double x = cos(theta);
  const double sine = order > 0 ? -sin(theta) : sin(theta);
  // A high power of the sine underflows, though the result need not, so its exponent is kept apart.
  int exponent = 0;
  double value = 0.5 / sqrt(pi);
  for (int i = 1; i <= m; ++i) {
    int shift = 0;
    value = frexp(value * sine * sqrt(1 + 0.5 / i), &shift);
    exponent += shift;
  }
  double before = 0;
  double last_weight = 0;
  for (int i = m + 1; i <= degree; ++i) {
    const double n = i;
    const double weight = sqrt((n - m) * (n + m) / (4 * n * n - 1));
    const double next = (x * value - last_weight * before) / weight;
    const bool is_large = fabs(next) > 0x1p500;
    before = is_large ? value * 0x1p-500 : value;
    value = is_large ? next * 0x1p-500 : next;
    exponent += is_large ? 500 : 0;
    last_weight = weight;
  }
  return ldexp(value, exponent);
}
