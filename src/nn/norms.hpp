#pragma once

// What the norms' formulas share. A weight or bias that is a number stands for none.

#include <limits>

#include "nn/checks.hpp"
#include "ops/kit/row_call.hpp"

namespace plait::detail {

/// y times the weight, plus the bias.
inline Value affine(const Value& y, const Value& weight, const Value& bias) {
  if (weight.is_weak()) return bias.is_weak() ? y : y + bias;
  return bias.is_weak() ? y * weight : mul_add(y, weight, bias);
}

/// The power of two that brings the larger of `extent` and sqrt(eps) near 1. Scaling by it is
/// exact, and keeps squares and their derivatives from overflowing or underflowing.
inline Value unit_for(const Value& extent, const Value& eps) {
  const bool is_double = extent.dtype() == float64;
  const double least =
      is_double ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
  const std::int64_t exponent_one = std::int64_t{1} << (is_double ? 52 : 23);
  const std::int64_t bias = is_double ? 1023 : 127;
  const Value floor = maximum(sqrt(convert(eps, extent.dtype())), least);
  const Value bits = bitcast(minimum(maximum(extent, floor), 1 / least), is_double ? int64 : int32);
  return bitcast(2 * bias * exponent_one - (bits & ((2 * bias + 1) * exponent_one)),
                 extent.dtype());
}

/// The coordinates in which a row's mean and variance are found: (x - pivot) * unit. They cancel
/// out of a norm, and so carry no gradient.
struct Frame {
  /// The pivot is a rough mean that lies among the row's values, so it is exact for a constant row.
  /// The unit also suits deviations of size `within`, unless that is a number.
  static Frame of_row(const Value& x, const Value& width, const Value& eps,
                      const Value& within = 0) {
    const Value mean = stop_gradient(row_sum(x)) / width;
    const Value top = row_max(x);
    const Value bottom = -row_max(-x);
    const Value extent = within.is_weak() ? top - bottom : maximum(top - bottom, within);
    // The comparisons also replace a sum that has overflowed.
    return {where(extent == 0, 1, unit_for(extent, eps)),
            where(mean < top, where(mean > bottom, mean, bottom), top)};
  }

  /// Scaling comes first, since the difference could overflow.
  Value of_element(const Value& x) const { return mul_add(x, spread(unit), spread(shift())); }
  Value shift() const { return -pivot * unit; }

  Value unit;
  Value pivot;
};

/// A mean and a variance in a `Frame`, or as they are if there is none.
struct Moments {
  /// From four outputs of a row map, in the order of the members.
  static Moments from(std::span<const Tensor> outputs) {
    return {outputs[0], outputs[1], outputs[2].detach(), outputs[3].detach()};
  }

  Tensor mean;
  /// Divided by the count, not by one less.
  Tensor variance;
  std::optional<Tensor> unit{};
  std::optional<Tensor> pivot{};
};

/// The mean and the variance of a row in its frame. This is the corrected two-pass algorithm (Chan,
/// Golub and LeVeque, 1983): the mean is so small that subtracting its square cancels little.
inline std::pair<Value, Value> mean_and_variance(const Value& framed, const Value& width) {
  const Value mean = row_sum(framed) / width;
  return {mean, abs(row_sum(framed * framed) / width - mean * mean)};
}

/// 1 / sqrt(variance + eps), for a variance and a result that are measured in `unit`.
inline Value inverse_deviation(const Value& variance, const Value& unit, const Value& eps) {
  return rsqrt(variance + (unit.is_weak() ? eps : eps * unit * unit));
}

/// Throws unless x is floating, `eps` is not negative, and the parameters are real vectors of
/// `size`.
inline void check_norm(const Tensor& x, const std::optional<Tensor>& weight,
                       const std::optional<Tensor>& bias, std::int64_t size, double eps,
                       const char* function) {
  require_floating(x, "x", function);
  if (!(eps >= 0)) fail<ValueError>(function, "eps is ", eps, " but cannot be negative");
  require_shape(weight, {size}, "weight", function);
  require_shape(bias, {size}, "bias", function);
  if ((weight && weight->dtype().is_complex()) || (bias && bias->dtype().is_complex())) {
    fail<TypeError>(function, "the weight and bias must be real");
  }
}

}  // namespace plait::detail
