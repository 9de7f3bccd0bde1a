#pragma once

// The parts that formulas for special functions are made of.

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "ir/value.hpp"

namespace plait::detail {

inline constexpr double infinite = std::numeric_limits<double>::infinity();
inline constexpr double undefined = std::numeric_limits<double>::quiet_NaN();

/// A Chebyshev series on an interval.
struct Fit {
  /// Clenshaw's recurrence, over the terms that matter in x's dtype and in that of the `result`. A
  /// series that is later subtracted from something must not be told of that.
  Value operator()(const Value& x, DType result = float64) const {
    const double precision = x.dtype() != float64 ? 0x1p-28 : result != float64 ? 0x1p-38 : 0;
    const double negligible = precision * std::abs(terms[0]);
    std::size_t last = terms.size() - 1;
    while (last > 1 && std::abs(terms[last]) <= negligible) --last;
    const Value t = mul_add(x, 2 / (high - low), (low + high) / (low - high));
    const Value twice = t + t;
    Value later = constant_like(x, 0);
    Value sum = constant_like(x, terms[last]);
    for (std::size_t k = last; k-- > 0;) {
      const Value next = mul_add(k == 0 ? t : twice, sum, terms[k] - later);
      later = sum;
      sum = next;
    }
    return sum;
  }

  double low, high;
  std::array<double, 42> terms;
};

namespace fits {
#include "special/fits.inc"
}  // namespace fits

/// x on each side of a condition, and a harmless number on the other. Both branches of a formula
/// are computed, and so neither is slow or spoils a fused function's gradient outside its own
/// range.
struct Split {
  Split(const Value& condition, const Value& x, double harmless)
      : is_inside(condition),
        inside(where(condition, x, harmless)),
        outside(where(condition, harmless, x)) {}

  Value join(const Value& if_inside, const Value& if_outside) const {
    return where(is_inside, if_inside, if_outside);
  }

  Value is_inside, inside, outside;
};

/// |x|, with the derivative 1 at 0.
inline Value magnitude(const Value& x) { return where(x < 0, -x, x); }

/// factor * exp(x), which overflows only if the product does.
inline Value times_exp(const Value& factor, const Value& x) {
  const Value half = exp(x * 0.5);
  return factor * half * half;
}

/// For a whole number.
inline Value is_odd(const Value& n) { return floor(n * 0.5) * 2 != n; }

}  // namespace plait::detail
