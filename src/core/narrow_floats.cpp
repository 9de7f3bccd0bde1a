#include "plait/narrow_floats.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace plait {
namespace {

int smallest_exponent(const FloatFormat& format) { return 2 - (1 << (format.exponent_bits - 1)); }

std::uint32_t sign_bit(const FloatFormat& format) {
  return 1U << (format.exponent_bits + format.mantissa_bits);
}

/// Infinity, or the largest number of a format that has none. Codes above it are NaN.
std::uint32_t overflow_code(const FloatFormat& format) {
  return sign_bit(format) - (format.has_infinity ? 1U << format.mantissa_bits : 2U);
}

}  // namespace

std::uint32_t FloatFormat::encode(double value) const {
  const std::uint32_t sign = std::signbit(value) ? sign_bit(*this) : 0;
  if (std::isnan(value)) return sign | (sign_bit(*this) - 1);
  if (std::isinf(value)) return sign | overflow_code(*this);
  const int exponent = std::max(std::ilogb(value), smallest_exponent(*this));
  // A significand that rounds up to the next power of two carries into the exponent field.
  const auto significand = static_cast<std::uint32_t>(
      std::nearbyint(std::ldexp(std::abs(value), mantissa_bits - exponent)));
  const auto binade = static_cast<std::uint32_t>(exponent - smallest_exponent(*this));
  return sign | std::min((binade << mantissa_bits) + significand, overflow_code(*this));
}

float FloatFormat::decode(std::uint32_t code) const {
  const float sign = (code & sign_bit(*this)) != 0 ? -1.0F : 1.0F;
  const std::uint32_t magnitude = code & (sign_bit(*this) - 1);
  if (magnitude > overflow_code(*this)) {
    return std::copysign(std::numeric_limits<float>::quiet_NaN(), sign);
  }
  if (has_infinity && magnitude == overflow_code(*this)) {
    return sign * std::numeric_limits<float>::infinity();
  }
  const std::uint32_t binade = std::max(magnitude >> mantissa_bits, 1U) - 1;
  const auto significand = static_cast<float>(magnitude - (binade << mantissa_bits));
  return sign * std::ldexp(significand,
                           static_cast<int>(binade) + smallest_exponent(*this) - mantissa_bits);
}

}  // namespace plait
