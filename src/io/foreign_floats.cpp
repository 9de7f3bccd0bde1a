#include "io/foreign_floats.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "plait/scalar.hpp"

namespace plait::detail {
namespace {

constexpr double foreign_nan = std::numeric_limits<double>::quiet_NaN();

template <int ExponentBits, int FractionBits, int Bias>
double finite_value(int code) {
  const int fraction = code % (1 << FractionBits);
  const int exponent = (code >> FractionBits) % (1 << ExponentBits);
  const double magnitude = std::ldexp(fraction + (exponent > 0 ? 1 << FractionBits : 0),
                                      std::max(exponent, 1) - Bias - FractionBits);
  return code >> (ExponentBits + FractionBits) == 0 ? magnitude : -magnitude;
}

/// These have NaN in place of negative zero.
template <int ExponentBits>
double fnuz_value(int code) {
  return code == 0x80 ? foreign_nan
                      : finite_value<ExponentBits, 7 - ExponentBits, 1 << (ExponentBits - 1)>(code);
}

double power_of_two_value(int code) {
  return code == 0xFF ? foreign_nan : std::ldexp(1, code - 127);
}

constexpr std::array foreign_floats{
    ForeignFloat{"F8_E8M0", 8, float32, power_of_two_value},
    ForeignFloat{"F8_E4M3FNUZ", 8, float16, fnuz_value<4>},
    ForeignFloat{"F8_E5M2FNUZ", 8, float16, fnuz_value<5>},
    ForeignFloat{"F4", 4, float8_e4m3fn, finite_value<2, 1, 1>},
};

}  // namespace

const ForeignFloat* ForeignFloat::find(std::string_view name) {
  const auto* found = std::ranges::find(foreign_floats, name, &ForeignFloat::name);
  return found == foreign_floats.end() ? nullptr : found;
}

ByteSource ForeignFloat::widened(ByteSource source) const {
  const std::size_t width = dtype.itemsize();
  const int in_byte = 8 / bits;
  // What each byte of the file becomes.
  const std::size_t growth = in_byte * width;
  std::vector<std::byte> table(256 * growth);
  for (int i = 0; i < 256 * in_byte; ++i) {
    const int code = (i / in_byte >> (i % in_byte * bits)) % (1 << bits);
    Scalar(value_of(code)).store(dtype, &table[i * width], "load");
  }
  return [source = std::move(source), table, growth](std::span<std::byte> bytes) {
    // The codes go to the end, where no element overwrites one that is yet to be read.
    const std::span codes = bytes.last(bytes.size() / growth);
    source(codes);
    std::byte* next = bytes.data();
    for (const std::byte code : codes)
      next = std::copy_n(&table[std::to_integer<std::size_t>(code) * growth], growth, next);
  };
}

}  // namespace plait::detail
