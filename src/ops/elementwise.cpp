#include "plait/elementwise.hpp"

#include <cmath>
#include <complex>
#include <functional>
#include <limits>
#include <numbers>

#include "ops/blocks/blocks.hpp"
#include "ops/indexing/write.hpp"
#include "ops/kit/formula.hpp"
#include "plait/operators.hpp"

namespace plait {

using detail::Formula;
using detail::Op;
using detail::Value;

namespace {

Value is_nonzero(const Value& x) { return convert(x, bool_); }

Value is_finite(Value x) {
  if (x.dtype().is_floating()) return abs(x) < std::numeric_limits<double>::infinity();
  return ~(isinf(x) | isnan(x));
}

Value sign_bit(Value x) { return x.dtype().is_inexact() ? signbit(x) : x < constant_like(x, 0); }

Value phase(Value z) {
  if (z.dtype().is_complex()) return atan2(imag(z), real(z));
  const Value x = stop_gradient(to_inexact(z));
  const Value quarter_turn = constant_like(x, std::numbers::pi / 2);
  return where(isnan(x), x, quarter_turn - copysign(quarter_turn, x));
}

/// The relations of one number to another that a comparison accepts.
struct Accepted {
  bool below = false;
  bool equal = false;
  bool above = false;
};

/// Compares integers with a float number by rounding that number, on the host, the way that keeps
/// every answer. No float that all devices have could hold both.
Tensor compare_integers(const Tensor& x, std::complex<double> number, Accepted accepted) {
  const auto everywhere = [&](bool answer) { return answer ? equal(x, x) : not_equal(x, x); };
  const double y = number.real();
  const bool is_equality = accepted.below == accepted.above;
  const IntegerInfo limits = iinfo(x.dtype());
  const bool is_signed = x.dtype().kind() == Kind::signed_integer;
  const double beyond = std::ldexp(1.0, limits.bits - (is_signed ? 1 : 0));
  if (std::isnan(y) || number.imag() != 0) return everywhere(is_equality && !accepted.equal);
  if (y >= beyond) return everywhere(accepted.below);
  if (y < (is_signed ? -beyond : 0)) return everywhere(accepted.above);

  const double down = std::floor(y);
  const Scalar whole = is_signed ? Scalar(static_cast<std::int64_t>(down))
                                 : Scalar(static_cast<std::uint64_t>(down));
  // What an element that equals `whole` gives.
  const bool at_whole = down == y ? accepted.equal : accepted.below;
  if (at_whole == accepted.below && is_equality) return everywhere(at_whole);
  if (is_equality) return at_whole ? equal(x, whole) : not_equal(x, whole);
  if (accepted.below) return at_whole ? less_equal(x, whole) : less(x, whole);
  return at_whole ? greater_equal(x, whole) : greater(x, whole);
}

Tensor compare(const Formula& formula, const Operand& x1, const Operand& x2, Accepted accepted) {
  const auto is_mixed = [&](const Operand& x, const Operand& number) {
    if (x.tensor() == nullptr || number.tensor() != nullptr) return false;
    const DType dtype = number.scalar().dtype();
    const bool is_defined = !dtype.is_complex() || accepted.below == accepted.above;
    return dtype.is_inexact() && is_defined && x.tensor()->dtype().is_integer();
  };
  using Complex = std::complex<double>;
  if (is_mixed(x1, x2)) return compare_integers(*x1.tensor(), x2.scalar().to<Complex>(), accepted);
  if (!is_mixed(x2, x1)) return formula(x1, x2);
  std::swap(accepted.below, accepted.above);
  return compare_integers(*x2.tensor(), x1.scalar().to<Complex>(), accepted);
}

/// x, or the bound where `passes(x, bound)` or that is NaN. Integers are never converted to floats.
template <class Passes>
Value bounded(const Value& x, const Value& bound, const Passes& passes) {
  if (!x.dtype().is_integer() || bound.dtype().is_complex()) {
    return cast(where(passes(x, bound), bound, where(isnan(bound), bound, x)), x.dtype());
  }
  const Value whole = cast(bound, x.dtype());
  if (!bound.dtype().is_floating()) return where(passes(x, bound), whole, x);
  return where(passes(x, whole) | isnan(bound), whole, x);
}

}  // namespace

// Each row is a public function and its body: an opcode or a formula.
#define PLAIT_UNARY(name, ...)                        \
  Tensor name(const Tensor& x) {                      \
    static const Formula formula(#name, __VA_ARGS__); \
    return formula(x);                                \
  }
#define PLAIT_BINARY(name, ...)                       \
  Tensor name(const Operand& x1, const Operand& x2) { \
    static const Formula formula(#name, __VA_ARGS__); \
    return formula(x1, x2);                           \
  }
#define PLAIT_COMPARISON(name, symbol)                                                \
  Tensor name(const Operand& x1, const Operand& x2) {                                 \
    static const Formula formula(#name, [](Value x, Value y) { return x symbol y; }); \
    return compare(formula, x1, x2, {0 symbol 1, 1.0 symbol 1, 1 symbol 0});          \
  }
#define PLAIT_IN_PLACE(name, op)                                                                  \
  const Tensor& name(const Tensor& x, const Operand& y) {                                         \
    static const Formula formula(                                                                 \
        #name, [](Value a, Value b) { return in_place_result(compute(op, {a, b}), a.dtype()); }); \
    return update(x, formula, y);                                                                 \
  }

// clang-format off
PLAIT_UNARY(abs, Op::abs)
PLAIT_UNARY(negative, Op::negative)
PLAIT_UNARY(sqrt, Op::sqrt)
PLAIT_UNARY(rsqrt, Op::rsqrt)
PLAIT_UNARY(cbrt, Op::cbrt)
PLAIT_UNARY(exp, Op::exp)
PLAIT_UNARY(exp2, Op::exp2)
PLAIT_UNARY(expm1, Op::expm1)
PLAIT_UNARY(log, Op::log)
PLAIT_UNARY(log2, Op::log2)
PLAIT_UNARY(log10, Op::log10)
PLAIT_UNARY(log1p, Op::log1p)
PLAIT_UNARY(sin, Op::sin)
PLAIT_UNARY(cos, Op::cos)
PLAIT_UNARY(tan, Op::tan)
PLAIT_UNARY(asin, Op::asin)
PLAIT_UNARY(acos, Op::acos)
PLAIT_UNARY(atan, Op::atan)
PLAIT_UNARY(sinh, Op::sinh)
PLAIT_UNARY(cosh, Op::cosh)
PLAIT_UNARY(tanh, Op::tanh)
PLAIT_UNARY(asinh, Op::asinh)
PLAIT_UNARY(acosh, Op::acosh)
PLAIT_UNARY(atanh, Op::atanh)
PLAIT_UNARY(floor, Op::floor)
PLAIT_UNARY(ceil, Op::ceil)
PLAIT_UNARY(trunc, Op::trunc)
PLAIT_UNARY(round, Op::round)
PLAIT_UNARY(real, Op::real)
PLAIT_UNARY(imag, Op::imag)
PLAIT_UNARY(signbit, sign_bit)
PLAIT_UNARY(bitwise_invert, Op::invert)
PLAIT_UNARY(positive, [](Value x) { return x; })
PLAIT_UNARY(sign, [](Value x) { return x.dtype().is_complex() ? where(x == 0, 0, sign(x)) : sign(x); })
PLAIT_UNARY(square, [](Value x) { return x * x; })
PLAIT_UNARY(reciprocal, [](Value x) { return 1 / x; })
PLAIT_UNARY(conj, [](Value x) { return conj(x); })
PLAIT_UNARY(angle, phase)
PLAIT_UNARY(isnan, [](Value x) { return isnan(x); })
PLAIT_UNARY(isinf, [](Value x) { return isinf(x); })
PLAIT_UNARY(isfinite, is_finite)
PLAIT_UNARY(logical_not, [](Value x) { return x == constant_like(x, 0); })

PLAIT_BINARY(add, Op::add)
PLAIT_BINARY(subtract, Op::subtract)
PLAIT_BINARY(multiply, Op::multiply)
PLAIT_BINARY(divide, Op::divide)
PLAIT_BINARY(remainder, Op::remainder)
PLAIT_BINARY(bitwise_and, Op::bit_and)
PLAIT_BINARY(bitwise_or, Op::bit_or)
PLAIT_BINARY(bitwise_xor, Op::bit_xor)
PLAIT_BINARY(bitwise_left_shift, Op::left_shift)
PLAIT_BINARY(bitwise_right_shift, Op::right_shift)
PLAIT_BINARY(floor_divide, Op::floor_divide)
PLAIT_BINARY(maximum, Op::maximum)
PLAIT_BINARY(minimum, Op::minimum)
PLAIT_BINARY(atan2, Op::atan2)
PLAIT_BINARY(hypot, Op::hypot)
PLAIT_BINARY(logaddexp, Op::logaddexp)
PLAIT_BINARY(copysign, Op::copysign)
PLAIT_BINARY(nextafter, Op::nextafter)
PLAIT_BINARY(logical_and, [](Value x, Value y) { return is_nonzero(x) & is_nonzero(y); })
PLAIT_BINARY(logical_or, [](Value x, Value y) { return is_nonzero(x) | is_nonzero(y); })
PLAIT_BINARY(logical_xor, [](Value x, Value y) { return is_nonzero(x) ^ is_nonzero(y); })

PLAIT_COMPARISON(equal, ==)
PLAIT_COMPARISON(not_equal, !=)
PLAIT_COMPARISON(less, <)
PLAIT_COMPARISON(less_equal, <=)
PLAIT_COMPARISON(greater, >)
PLAIT_COMPARISON(greater_equal, >=)

PLAIT_IN_PLACE(operator+=, Op::add)
PLAIT_IN_PLACE(operator-=, Op::subtract)
PLAIT_IN_PLACE(operator*=, Op::multiply)
PLAIT_IN_PLACE(operator/=, Op::divide)
PLAIT_IN_PLACE(operator%=, Op::remainder)
PLAIT_IN_PLACE(operator&=, Op::bit_and)
PLAIT_IN_PLACE(operator|=, Op::bit_or)
PLAIT_IN_PLACE(operator^=, Op::bit_xor)
PLAIT_IN_PLACE(operator<<=, Op::left_shift)
PLAIT_IN_PLACE(operator>>=, Op::right_shift)
PLAIT_IN_PLACE(floor_divide_in_place, Op::floor_divide)
PLAIT_IN_PLACE(pow_in_place, Op::pow)
// clang-format on

Tensor pow(const Operand& x1, const Operand& x2) {
  static const Formula general("pow", Op::pow);
  static const Formula squared("pow", [](Value x) { return x * x; });
  static const Formula cubed("pow", [](Value x) { return x * x * x; });
  // The common powers are many times cheaper as products.
  if (x1.tensor() && x1.tensor()->dtype().is_inexact() && !x2.tensor() &&
      !x2.scalar().dtype().is_complex()) {
    const auto power = x2.scalar().to<double>();
    if (power == 2) return squared(x1);
    if (power == 3) return cubed(x1);
  }
  return general(x1, x2);
}

Tensor mul_add(const Operand& a, const Operand& b, const Operand& c) {
  static const Formula formula("mul_add", Op::mul_add);
  return formula(a, b, c);
}

Tensor add_mul(const Operand& a, const Operand& b, const Operand& c) {
  static const Formula formula("add_mul", [](Value x, Value y, Value z) {
    return (convert(x, detail::common_type({x, y, z})) + y) * z;
  });
  return formula(a, b, c);
}

Tensor where(const Operand& condition, const Operand& x1, const Operand& x2) {
  static const Formula formula("where", Op::where);
  return formula(condition, x1, x2);
}

Tensor clip(const Tensor& x, const std::optional<Operand>& min, const std::optional<Operand>& max) {
  // At a bound the gradient goes to x, not half to each as in `maximum`.
  static constexpr auto above = [](const Value& value, const Value& bound) {
    return bounded(value, bound, std::less());
  };
  static constexpr auto below = [](const Value& value, const Value& bound) {
    return bounded(value, bound, std::greater());
  };
  static const Formula lower("clip", above);
  static const Formula upper("clip", below);
  static const Formula both(
      "clip", [](Value value, Value low, Value high) { return below(above(value, low), high); });
  if (min && max) return both(x, *min, *max);
  if (min) return lower(x, *min);
  return max ? upper(x, *max) : x.copy();
}

Tensor astype(const Tensor& x, DType dtype, const CastOptions& options) {
  static const Formula formula("astype",
                               [](Value value, Value to) { return cast(value, to.dtype()); });
  if (options.device && *options.device != x.device()) {
    return astype(x, dtype, {.copy = false}).to_device(*options.device);
  }
  if (dtype == x.dtype() && !options.copy) return x;
  if (detail::is_block_type(dtype) || detail::is_block_type(x.dtype())) [[unlikely]]
    return dtype == x.dtype() ? x.copy() : detail::cast_blocks(x, dtype);
  return formula(x, dtype);
}

}  // namespace plait
