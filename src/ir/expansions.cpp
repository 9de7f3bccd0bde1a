#include "ir/expansions.hpp"

#include <numbers>

#include "core/dtype.hpp"
#include "ir/builder.hpp"

namespace plait::detail {
namespace {

Value basic(Op op, DType dtype, const Value& x) {
  return x.builder().emit_basic(op, dtype, {&x, 1});
}

/// x as `float32`, with the last bit set if that is inexact. A later rounding to a narrower float
/// then gives what rounding x would.
Value round_to_odd(const Value& x) {
  const Value nearest = convert(x, float32);
  const Value back = convert(nearest, x.dtype());
  const Value truncated = bitcast(nearest, uint32) - where(x > 0, back > x, back < x);
  return bitcast(truncated | (back != x), float32);
}

/// The count of a shift. As an unsigned number, a negative one is too large.
struct ShiftCount {
  explicit ShiftCount(const Value& given)
      : last(8 * given.dtype().itemsize() - 1),
        size(convert(given, unsigned_type(given.dtype().itemsize()))),
        limited(convert(minimum(size, last), given.dtype())) {}

  Value or_zero(const Value& shifted) const { return where(size <= last, shifted, 0); }

  int last;
  Value size;
  Value limited;
};

/// A truncating integer division that never traps, and whether flooring would give one less.
struct IntegerDivision {
  Value quotient;
  Value rest;
  Value overshoots;

  IntegerDivision(const Value& x, const Value& y) {
    const bool is_signed = x.dtype().kind() == Kind::signed_integer;
    const Value traps = is_signed ? (y == 0) | (y == -1) : y == 0;
    const Value divisor = where(traps, 1, y);
    const Value truncated = compute(Op::quotient, {x, divisor});
    quotient = where(traps, x * y, truncated);
    rest = x - truncated * divisor;
    overshoots = (rest != 0) & ((rest < 0) ^ (y < 0));
  }
};

}  // namespace

Value expansion::convert(const Operands& a) {
  if (a.dtype == bool_) return a.x != 0;
  if (!a.x.dtype().is_floating() || !a.dtype.is_integer()) return {};
  // Back ends saturate to 32 and 64 bits, and never see NaN.
  Value x = where(isnan(a.x), 0, a.x);
  if (a.dtype.itemsize() < 4) x = minimum(maximum(x, iinfo(a.dtype).min), iinfo(a.dtype).max);
  return basic(Op::convert, a.dtype, x);
}

Value expansion::cast(const Operands& a) {
  const bool fits_float32 = a.x.dtype() == float32 || a.x.dtype().itemsize() < 4;
  return basic(Op::round_to, a.dtype,
               fits_float32 ? detail::convert(a.x, float32) : round_to_odd(a.x));
}

Value expansion::abs(const Operands& a) {
  if (a.dtype.is_floating()) return {};
  return a.dtype.kind() == Kind::signed_integer ? where(a.x < 0, -a.x, a.x) : a.x;
}

Value expansion::sign(const Operands& a) {
  // Both zeros give +0.
  const Value positive_or_same = where(a.x > 0, 1, a.dtype.is_floating() ? detail::abs(a.x) : a.x);
  if (a.dtype.kind() == Kind::unsigned_integer) return positive_or_same;
  return where(a.x < 0, -1, positive_or_same);
}

Value expansion::signbit(const Operands& a) {
  return bitcast(a.x, a.x.dtype() == float64 ? int64 : int32) < 0;
}

Value expansion::mul_add(const Operands& a) {
  return a.dtype.is_floating() ? Value() : a.x * a.y + a.z;
}

Value expansion::floor_divide(const Operands& a) {
  if (a.dtype.is_integer()) {
    const IntegerDivision division(a.x, a.y);
    return division.quotient - division.overshoots;
  }
  // x - remainder is a multiple of y, so this agrees with `remainder` where floor(x / y) would not.
  const Value ratio = a.x / a.y;
  const Value exact = compute(Op::round, {(a.x - detail::remainder(a.x, a.y)) / a.y});
  return where((a.y == 0) | isinf(a.x) | isinf(a.y), floor(ratio), copysign(exact, ratio));
}

Value expansion::remainder(const Operands& a) {
  if (a.dtype.is_integer()) {
    const IntegerDivision division(a.x, a.y);
    return where(division.overshoots, division.rest + a.y, division.rest);
  }
  const Value rest = compute(Op::fmod, {a.x, a.y});
  return copysign(where((rest != 0) & ((rest < 0) ^ (a.y < 0)), rest + a.y, rest), a.y);
}

Value expansion::nextafter(const Operands& a) {
  const Value& x = a.x;
  const FloatInfo limits = finfo(a.dtype);
  const double tiny = limits.smallest_normal * limits.eps;
  const Value away_from_zero = (x == 0) | ((a.y > x) ^ (x < 0));

  // A step in the dtype's last place is a larger step in the bits of its compute type.
  const DType compute = compute_type(a.dtype);
  const auto step = static_cast<int>(limits.eps / finfo(compute).eps);
  const Value bits = bitcast(detail::abs(x), unsigned_type(compute.itemsize()));
  Value magnitude = bitcast(where(away_from_zero, bits + step, bits - step), a.dtype);
  if (compute != a.dtype) {
    const Value linear = detail::abs(x) + where(away_from_zero, constant_like(x, tiny), -tiny);
    magnitude = where(detail::abs(x) <= limits.smallest_normal, linear, magnitude);
    magnitude = where(isinf(x), limits.max, magnitude);
  }
  const Value moved = copysign(magnitude, where(x == 0, a.y, x));
  return where(isnan(x) | isnan(a.y), x + a.y, where(x == a.y, a.y, moved));
}

Value expansion::invert(const Operands& a) {
  if (a.dtype == bool_) return a.x ^ true;
  return a.dtype.kind() == Kind::signed_integer ? a.x ^ -1 : a.x ^ iinfo(a.dtype).max;
}

Value expansion::left_shift(const Operands& a) {
  const ShiftCount count(a.y);
  return count.or_zero(a.x << count.limited);
}

Value expansion::right_shift(const Operands& a) {
  const ShiftCount count(a.y);
  const Value shifted = a.x >> count.limited;
  return a.dtype.kind() == Kind::signed_integer ? shifted : count.or_zero(shifted);
}

Value expansion::logaddexp(const Operands& a) {
  const Value general = maximum(a.x, a.y) + log1p(exp(-detail::abs(a.x - a.y)));
  // Equal infinities would subtract to NaN.
  return where(a.x == a.y, a.x + std::numbers::ln2, general);
}

Value expansion::keep_integers(const Operands& a) { return a.dtype.is_floating() ? Value() : a.x; }

}  // namespace plait::detail
