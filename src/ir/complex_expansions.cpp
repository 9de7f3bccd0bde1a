// Complex functions in terms of real ones. The inverse functions follow Kahan, "Branch Cuts for
// Complex Elementary Functions" (1987), so signed zeros choose the side of a cut. Infinite and NaN
// parts give the array API standard's special values.

#include <numbers>

#include "core/dtype.hpp"
#include "ir/expansions.hpp"

namespace plait::detail {
namespace {

/// a * b, but a zero `b` stays zero beside an infinite `a`.
Value times_keeping_zero(const Value& a, const Value& b) { return where(b == 0, b, a * b); }

/// z + r, which keeps the sign of a zero imaginary part.
Value shifted(const Value& z, int r) { return make_complex(real(z) + r, imag(z)); }

/// Whether the product of two numbers of z's size might overflow.
Value is_huge(const Value& z) {
  return maximum(abs(real(z)), abs(imag(z))) > std::sqrt(finfo(z.dtype()).max) / 4;
}

/// log|2z|, which the inverse functions approach far from the origin.
Value log_of_twice(const Value& z) { return real(log(z)) + std::numbers::ln2; }

}  // namespace

Value complex_expansion::scaled(const Value& z, const Value& factor) {
  return make_complex(real(z) * factor, imag(z) * factor);
}

Value complex_expansion::times_i(const Value& z) { return make_complex(-imag(z), real(z)); }
Value complex_expansion::over_i(const Value& z) { return make_complex(imag(z), -real(z)); }

Value complex_expansion::convert(const Operands& a) {
  if (a.dtype == bool_) return a.x != 0;
  const Value real_part = detail::convert(real(a.x), real_type(a.dtype));
  if (!a.dtype.is_complex()) return real_part;
  return make_complex(real_part, detail::convert(imag(a.x), real_type(a.dtype)));
}

Value complex_expansion::multiply(const Operands& a) {
  return make_complex(real(a.x) * real(a.y) - imag(a.x) * imag(a.y),
                      real(a.x) * imag(a.y) + imag(a.x) * real(a.y));
}

// Smith's method: dividing through by the divisor's larger part avoids squaring it.
Value complex_expansion::divide(const Operands& a) {
  const Value turn = abs(real(a.y)) < abs(imag(a.y));
  const Value x = where(turn, over_i(a.x), a.x);
  const Value y = where(turn, over_i(a.y), a.y);
  const Value ratio = where(imag(y) == 0, 0, imag(y) / real(y));
  const Value divisor = real(y) + imag(y) * ratio;
  return make_complex((real(x) + imag(x) * ratio) / divisor, (imag(x) - real(x) * ratio) / divisor);
}

Value complex_expansion::pow(const Operands& a) {
  const Value general = detail::exp(a.y * detail::log(a.x));
  return where(a.y == 0, 1, where((a.x == 0) & (real(a.y) > 0), 0, general));
}

Value complex_expansion::sqrt(const Operands& a) {
  const Value x = real(a.x);
  const Value y = imag(a.x);
  // Scaled by a power of four, so that the sum neither overflows nor loses subnormal bits.
  const Value large = (abs(x) > 1) | (abs(y) > 1);
  const Value z = scaled(a.x, where(large, constant_like(x, 0x1p-2), 0x1p56));
  const Value major =
      detail::sqrt((abs(real(z)) + abs(z)) * 0.5) * where(large, constant_like(x, 2), 0x1p-28);
  const Value minor = where(major == 0, 0, abs(y) / (major * 2));
  const Value root =
      make_complex(where(x < 0, minor, major), copysign(where(x < 0, major, minor), y));
  return where(isinf(y), make_complex(abs(y), y), root);
}

Value complex_expansion::exp(const Operands& a) {
  const Value magnitude = detail::exp(real(a.x));
  const Value sine = sin(imag(a.x));
  const Value general =
      make_complex(magnitude * cos(imag(a.x)), times_keeping_zero(magnitude, sine));
  // At an unknown angle, only the magnitudes 0 and infinity say anything.
  const Value limit = make_complex(magnitude, where(magnitude == 0, copysign(0, imag(a.x)), sine));
  return where(isinf(real(a.x)) & isnan(sine), limit, general);
}

Value complex_expansion::expm1(const Operands& a) {
  const Value half_sine = sin(imag(a.x) * 0.5);
  // Adding 0 turns -0 into +0.
  const Value near_zero = detail::expm1(real(a.x)) * cos(imag(a.x)) - 2 * half_sine * half_sine + 0;
  const Value power = detail::exp(a.x);
  return make_complex(where(abs(real(a.x)) < 1, near_zero, real(power) - 1), imag(power));
}

Value complex_expansion::log(const Operands& a) {
  const Value major = maximum(abs(real(a.x)), abs(imag(a.x)));
  const Value minor = minimum(abs(real(a.x)), abs(imag(a.x)));
  const Value near_one = detail::log1p((major - 1) * (major + 1) + minor * minor) * 0.5;
  const Value large = detail::log(abs(scaled(a.x, 0.5))) + std::numbers::ln2;
  const Value magnitude =
      where((major > 0.5) & (major < 2), near_one, where(major < 1, detail::log(abs(a.x)), large));
  return make_complex(magnitude, atan2(imag(a.x), real(a.x)));
}

Value complex_expansion::log1p(const Operands& a) {
  const Value x = real(a.x);
  const Value y = imag(a.x);
  const Value general = detail::log(shifted(a.x, 1));
  const Value near_zero = detail::log1p(x * (x + 2) + y * y) * 0.5;
  return make_complex(where(abs(a.x) < 0.5, near_zero, real(general)), imag(general));
}

Value complex_expansion::sinh(const Operands& a) {
  const Value x = real(a.x);
  const Value cosine = cos(imag(a.x));
  return make_complex(where(isnan(cosine) & ((x == 0) | isinf(x)), x, detail::sinh(x) * cosine),
                      times_keeping_zero(detail::cosh(x), sin(imag(a.x))));
}

Value complex_expansion::cosh(const Operands& a) {
  const Value x = real(a.x);
  const Value sine = sin(imag(a.x));
  const Value product = where(sine == 0, copysign(1, x), detail::sinh(x)) * sine;
  return make_complex(where(isnan(sine) & isinf(x), abs(x), detail::cosh(x) * cos(imag(a.x))),
                      where(isnan(sine) & (x == 0), x, product));
}

Value complex_expansion::tanh(const Operands& a) {
  const Value x = real(a.x);
  const Value t = tan(imag(a.x));
  const Value s = detail::sinh(x);
  const Value secant_squared = 1 + t * t;
  const Value divisor = 1 + secant_squared * s * s;
  const Value general = make_complex(secant_squared * detail::cosh(x) * s / divisor, t / divisor);
  const Value far = make_complex(copysign(1, x), 4 * t / secant_squared * detail::exp(-2 * abs(x)));
  const Value finite = where((abs(x) > 20) & ~isnan(t), far, general);
  const Value on_axes =
      make_complex(where(x == 0, x, real(finite)), where(t == 0, t, imag(finite)));
  return where(isinf(x), make_complex(copysign(1, x), copysign(0, imag(a.x))), on_axes);
}

Value complex_expansion::acos(const Operands& a) {
  const Value below = detail::sqrt(shifted(-a.x, 1));
  const Value above = detail::sqrt(shifted(a.x, 1));
  const Value general =
      make_complex(2 * atan2(real(below), real(above)), detail::asinh(imag(conj(above) * below)));
  const Value far =
      make_complex(atan2(abs(imag(a.x)), real(a.x)), copysign(log_of_twice(a.x), -imag(a.x)));
  const Value result = where(is_huge(a.x) | isinf(a.x), far, general);
  return make_complex(where(real(a.x) == 0, std::numbers::pi / 2, real(result)), imag(result));
}

Value complex_expansion::acosh(const Operands& a) {
  const Value turned = compute(Op::acos, {a.x});
  return make_complex(abs(imag(turned)), copysign(real(turned), imag(a.x)));
}

Value complex_expansion::asinh(const Operands& a) {
  const Value z = over_i(a.x);
  const Value product = detail::sqrt(shifted(-z, 1)) * detail::sqrt(shifted(z, 1));
  const Value angle = atan2(real(z), where(is_huge(z), abs(imag(z)), real(product)));
  return make_complex(copysign(imag(compute(Op::acos, {z})), real(a.x)),
                      where(imag(a.x) == 0, imag(a.x), angle));
}

Value complex_expansion::atanh(const Operands& a) {
  const Value x = abs(real(a.x));
  const Value y = imag(a.x);
  const Value distance = hypot(1 - x, y);
  const Value near_pole = (detail::log(hypot(1 + x, y)) - detail::log(distance)) * 0.5;
  const Value elsewhere = detail::log1p(x / distance / distance * 4) * 0.25;
  const Value magnitude =
      where(isinf(a.x) | (x == 0), 0, where(distance < 0.5, near_pole, elsewhere));
  const Value angle = where(is_huge(a.x) | isinf(y), copysign(std::numbers::pi, y),
                            atan2(2 * y, (1 - x) * (1 + x) - y * y));
  return make_complex(copysign(magnitude, real(a.x)), angle * 0.5);
}

}  // namespace plait::detail
