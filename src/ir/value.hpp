#pragma once

#include <initializer_list>
#include <vector>

#include "ir/opcodes.hpp"
#include "plait/scalar.hpp"

namespace plait::detail {

class Builder;

/// One element in a program that is being written. Arithmetic on values follows the rules of
/// tensors, and appends instructions to their builder.
///
/// Literals and scalar operands are *weak*: like a number beside a tensor, they take the dtype of
/// what they are combined with.
class Value {
 public:
  /// No value.
  Value() = default;
  template <Element T>
  Value(T literal) : literal_(literal), dtype_(literal_.dtype()), form_(Form::literal) {}

  bool defined() const { return form_ != Form::undefined; }
  bool is_weak() const { return form_ != Form::instruction; }
  DType dtype() const { return dtype_; }
  /// Not for a literal.
  Builder& builder() const { return *builder_; }
  /// The number of the instruction, unless the value is weak.
  int id() const { return id_; }

 private:
  friend class Builder;
  enum class Form : std::uint8_t { undefined, literal, scalar_operand, instruction };

  Value(Builder* builder, Form form, int id, DType dtype)
      : builder_(builder), id_(id), dtype_(dtype), form_(form) {}

  Builder* builder_ = nullptr;
  Scalar literal_;
  int id_ = -1;
  DType dtype_;
  Form form_ = Form::undefined;
};

using Values = std::vector<Value>;

/// The operands of an instruction, for its expansion.
struct Operands {
  Value x, y, z;
  /// The dtype of the result.
  DType dtype;
};

/// An instruction that is being differentiated.
struct Partial {
  Value x, y, z;
  Value out;
  /// The tangent or cotangent.
  Value incoming;
  /// Whether the derivative is by `x`.
  bool first;
  /// Whether the derivative is by `y`.
  bool second;
};

/// `op` on promoted operands, of which one at least is no literal. Throws `TypeError` if it is not
/// defined for them.
Value compute(Op op, Values args);
/// The dtype that the values promote to.
DType common_type(std::initializer_list<Value> values);

/// x as `dtype`, but not rounded if that is a narrow float: only a store or a `cast` rounds.
Value convert(const Value& x, DType dtype);
/// x as `dtype`, exactly as if it had been stored.
Value cast(const Value& x, DType dtype);
/// The bits of x's compute type, as another type of that size.
Value bitcast(const Value& x, DType dtype);
/// x, as `float32` if it is an integer or a boolean.
Value to_inexact(const Value& x);
/// x in its compute type if it is a narrow float, so that it is also stored unrounded.
Value widen(const Value& x);
/// A constant of x's dtype.
Value constant_like(const Value& x, const Scalar& number);

#define PLAIT_UNARY(name, op) \
  inline Value name(const Value& x) { return compute(Op::op, {x}); }
#define PLAIT_BINARY(name, op) \
  inline Value name(const Value& x, const Value& y) { return compute(Op::op, {x, y}); }

// clang-format off
PLAIT_UNARY(operator-, negative)  PLAIT_UNARY(operator~, invert)  PLAIT_UNARY(abs, abs)
PLAIT_UNARY(sign, sign)           PLAIT_UNARY(signbit, signbit)   PLAIT_UNARY(floor, floor)
PLAIT_UNARY(sqrt, sqrt)           PLAIT_UNARY(rsqrt, rsqrt)       PLAIT_UNARY(exp, exp)
PLAIT_UNARY(expm1, expm1)         PLAIT_UNARY(log, log)           PLAIT_UNARY(log1p, log1p)
PLAIT_UNARY(sin, sin)             PLAIT_UNARY(cos, cos)           PLAIT_UNARY(tan, tan)
PLAIT_UNARY(sinh, sinh)           PLAIT_UNARY(cosh, cosh)         PLAIT_UNARY(tanh, tanh)
PLAIT_UNARY(asinh, asinh)         PLAIT_UNARY(sigmoid, sigmoid)   PLAIT_UNARY(erf, erf)
PLAIT_UNARY(real, real)           PLAIT_UNARY(imag, imag)
PLAIT_UNARY(stop_gradient, stop_gradient)

PLAIT_BINARY(operator+, add)          PLAIT_BINARY(operator-, subtract)
PLAIT_BINARY(operator*, multiply)     PLAIT_BINARY(operator/, divide)
PLAIT_BINARY(operator==, equal)       PLAIT_BINARY(operator!=, not_equal)
PLAIT_BINARY(operator<, less)         PLAIT_BINARY(operator<=, less_equal)
PLAIT_BINARY(operator&, bit_and)      PLAIT_BINARY(operator|, bit_or)
PLAIT_BINARY(operator^, bit_xor)      PLAIT_BINARY(pow, pow)
PLAIT_BINARY(minimum, minimum)        PLAIT_BINARY(maximum, maximum)
PLAIT_BINARY(atan2, atan2)            PLAIT_BINARY(hypot, hypot)
PLAIT_BINARY(copysign, copysign)      PLAIT_BINARY(floor_divide, floor_divide)
PLAIT_BINARY(remainder, remainder)    PLAIT_BINARY(make_complex, make_complex)
PLAIT_BINARY(multiply_high, multiply_high)
// As in C++, the count must be below the width.
PLAIT_BINARY(operator<<, raw_left_shift)  PLAIT_BINARY(operator>>, raw_right_shift)
// clang-format on

#undef PLAIT_UNARY
#undef PLAIT_BINARY

        inline Value operator>(const Value& x, const Value& y) {
  return y < x;
}
inline Value operator>=(const Value& x, const Value& y) { return y <= x; }
inline Value mul_add(const Value& a, const Value& b, const Value& c) {
  return compute(Op::mul_add, {a, b, c});
}
inline Value where(const Value& condition, const Value& x, const Value& y) {
  return compute(Op::where, {condition, x, y});
}
Value isnan(const Value& x);
Value isinf(const Value& x);
Value conj(const Value& x);

}  // namespace plait::detail
