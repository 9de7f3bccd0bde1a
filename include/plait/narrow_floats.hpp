#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace plait {

/// The bit layout of a float narrower than 32 bits.
struct FloatFormat {
  int exponent_bits;
  int mantissa_bits;
  /// Without infinities, only all-ones is NaN and overflow saturates.
  bool has_infinity;

  /// The code nearest to `value`, ties to even.
  std::uint32_t encode(double value) const;
  /// The exact value of a code.
  float decode(std::uint32_t code) const;
};

/// A narrow float as tensors store it. It converts to `float` for arithmetic.
template <class Bits, int ExponentBits, int MantissaBits, bool HasInfinity>
struct NarrowFloat {
  static constexpr FloatFormat format{ExponentBits, MantissaBits, HasInfinity};

  NarrowFloat() = default;
  /// Rounds to nearest even, once.
  explicit NarrowFloat(double value) : bits(static_cast<Bits>(format.encode(value))) {}
  operator float() const { return format.decode(bits); }

  Bits bits;
};

/// The C++ types of `float16`, `bfloat16`, `float8_e4m3fn` and `float8_e5m2`.
using Float16 = NarrowFloat<std::uint16_t, 5, 10, true>;
using BFloat16 = NarrowFloat<std::uint16_t, 8, 7, true>;
using Float8E4M3 = NarrowFloat<std::uint8_t, 4, 3, false>;
using Float8E5M2 = NarrowFloat<std::uint8_t, 5, 2, true>;

}  // namespace plait
#pragma GCC visibility pop
