#pragma once

#include "ir/value.hpp"

// The opcodes that are written in terms of others, so that no back end implements them. The opcode
// table refers to these. One that returns no value leaves its instruction as it is.

namespace plait::detail::expansion {

Value convert(const Operands& a);
Value cast(const Operands& a);
Value abs(const Operands& a);
Value sign(const Operands& a);
Value signbit(const Operands& a);
Value mul_add(const Operands& a);
Value floor_divide(const Operands& a);
Value remainder(const Operands& a);
Value nextafter(const Operands& a);
Value invert(const Operands& a);
Value left_shift(const Operands& a);
Value right_shift(const Operands& a);
Value logaddexp(const Operands& a);
/// For `floor` and its like.
Value keep_integers(const Operands& a);

}  // namespace plait::detail::expansion

namespace plait::detail::complex_expansion {

Value convert(const Operands& a);
Value multiply(const Operands& a);
Value divide(const Operands& a);
Value pow(const Operands& a);
Value sqrt(const Operands& a);
Value exp(const Operands& a);
Value expm1(const Operands& a);
Value log(const Operands& a);
Value log1p(const Operands& a);
Value sinh(const Operands& a);
Value cosh(const Operands& a);
Value tanh(const Operands& a);
Value asinh(const Operands& a);
Value acosh(const Operands& a);
Value atanh(const Operands& a);
Value acos(const Operands& a);

/// z times a real number, part by part, so that an infinite part stays in its place.
Value scaled(const Value& z, const Value& factor);
Value times_i(const Value& z);
Value over_i(const Value& z);

}  // namespace plait::detail::complex_expansion
