#pragma once

#include "plait/tensor.hpp"

// Element-wise functions broadcast and promote their operands. They throw `TypeError` for a dtype
// that they are not defined for, and `ValueError` for an integer scalar that does not fit the
// tensor's dtype. Roots, logarithms and the like turn integers into `float32`.
#pragma GCC visibility push(default)
namespace plait {

/// The absolute value; real for a complex number.
Tensor abs(const Tensor& x);
/// -x.
Tensor negative(const Tensor& x);
/// A copy of x.
Tensor positive(const Tensor& x);
/// -1, 0 or 1; x / |x| for a complex number.
Tensor sign(const Tensor& x);
/// x * x.
Tensor square(const Tensor& x);
/// 1 / x.
Tensor reciprocal(const Tensor& x);
/// The square root.
Tensor sqrt(const Tensor& x);
/// 1 / sqrt(x).
Tensor rsqrt(const Tensor& x);
/// The cube root. Real only.
Tensor cbrt(const Tensor& x);
/// e to the power x.
Tensor exp(const Tensor& x);
/// 2 to the power x.
Tensor exp2(const Tensor& x);
/// exp(x) - 1, accurate near 0.
Tensor expm1(const Tensor& x);
/// The natural logarithm.
Tensor log(const Tensor& x);
/// The logarithm to base 2.
Tensor log2(const Tensor& x);
/// The logarithm to base 10.
Tensor log10(const Tensor& x);
/// log(1 + x), accurate near 0.
Tensor log1p(const Tensor& x);
/// The sine.
Tensor sin(const Tensor& x);
/// The cosine.
Tensor cos(const Tensor& x);
/// The tangent.
Tensor tan(const Tensor& x);
/// The inverse sine.
Tensor asin(const Tensor& x);
/// The inverse cosine.
Tensor acos(const Tensor& x);
/// The inverse tangent.
Tensor atan(const Tensor& x);
/// The hyperbolic sine.
Tensor sinh(const Tensor& x);
/// The hyperbolic cosine.
Tensor cosh(const Tensor& x);
/// The hyperbolic tangent.
Tensor tanh(const Tensor& x);
/// The inverse hyperbolic sine.
Tensor asinh(const Tensor& x);
/// The inverse hyperbolic cosine.
Tensor acosh(const Tensor& x);
/// The inverse hyperbolic tangent.
Tensor atanh(const Tensor& x);
/// The nearest integer not above x. Real only.
Tensor floor(const Tensor& x);
/// The nearest integer not below x. Real only.
Tensor ceil(const Tensor& x);
/// The nearest integer towards 0. Real only.
Tensor trunc(const Tensor& x);
/// The nearest integer, ties to even.
Tensor round(const Tensor& x);
/// The real part, as a copy.
Tensor real(const Tensor& x);
/// The imaginary part, as a copy.
Tensor imag(const Tensor& x);
/// The complex conjugate.
Tensor conj(const Tensor& x);
/// The argument of a complex number, from -pi to pi.
Tensor angle(const Tensor& x);
/// Whether x is NaN.
Tensor isnan(const Tensor& x);
/// Whether x is infinite.
Tensor isinf(const Tensor& x);
/// Whether x is neither infinite nor NaN.
Tensor isfinite(const Tensor& x);
/// Whether the sign bit is set. Real only.
Tensor signbit(const Tensor& x);
/// Whether x is zero.
Tensor logical_not(const Tensor& x);
/// Every bit flipped. Integers and bool only.
Tensor bitwise_invert(const Tensor& x);

/// x1 + x2.
Tensor add(const Operand& x1, const Operand& x2);
/// x1 - x2.
Tensor subtract(const Operand& x1, const Operand& x2);
/// x1 * x2.
Tensor multiply(const Operand& x1, const Operand& x2);
/// x1 / x2; `float32` for integers.
Tensor divide(const Operand& x1, const Operand& x2);
/// The floor of x1 / x2; 0 for integers divided by 0. Real only.
Tensor floor_divide(const Operand& x1, const Operand& x2);
/// What `floor_divide` leaves, with the sign of x2; 0 for integers divided by 0. Real only.
Tensor remainder(const Operand& x1, const Operand& x2);
/// x1 to the power x2. For integers a negative power truncates towards 0.
Tensor pow(const Operand& x1, const Operand& x2);
/// The larger one, or NaN if either is. Real only.
Tensor maximum(const Operand& x1, const Operand& x2);
/// The smaller one, or NaN if either is. Real only.
Tensor minimum(const Operand& x1, const Operand& x2);
/// The angle of the point (x2, x1). Real only.
Tensor atan2(const Operand& x1, const Operand& x2);
/// sqrt(x1² + x2²) without overflow. Real only.
Tensor hypot(const Operand& x1, const Operand& x2);
/// log(exp(x1) + exp(x2)) without overflow. Real only.
Tensor logaddexp(const Operand& x1, const Operand& x2);
/// The magnitude of x1 with the sign of x2. Real only.
Tensor copysign(const Operand& x1, const Operand& x2);
/// The neighbour of x1 in its dtype, towards x2. Real only.
Tensor nextafter(const Operand& x1, const Operand& x2);
/// x1 == x2.
Tensor equal(const Operand& x1, const Operand& x2);
/// x1 != x2.
Tensor not_equal(const Operand& x1, const Operand& x2);
/// x1 < x2. Real only.
Tensor less(const Operand& x1, const Operand& x2);
/// x1 <= x2. Real only.
Tensor less_equal(const Operand& x1, const Operand& x2);
/// x1 > x2. Real only.
Tensor greater(const Operand& x1, const Operand& x2);
/// x1 >= x2. Real only.
Tensor greater_equal(const Operand& x1, const Operand& x2);
/// Whether both are nonzero.
Tensor logical_and(const Operand& x1, const Operand& x2);
/// Whether either is nonzero.
Tensor logical_or(const Operand& x1, const Operand& x2);
/// Whether exactly one is nonzero.
Tensor logical_xor(const Operand& x1, const Operand& x2);
/// x1 & x2. Integers and bool only.
Tensor bitwise_and(const Operand& x1, const Operand& x2);
/// x1 | x2. Integers and bool only.
Tensor bitwise_or(const Operand& x1, const Operand& x2);
/// x1 ^ x2. Integers and bool only.
Tensor bitwise_xor(const Operand& x1, const Operand& x2);
/// x1 << x2; 0 for a count that is negative or at least the width. Integers only.
Tensor bitwise_left_shift(const Operand& x1, const Operand& x2);
/// x1 >> x2; 0 or -1 for a count that is negative or at least the width. Integers only.
Tensor bitwise_right_shift(const Operand& x1, const Operand& x2);

/// a * b + c in one pass.
Tensor mul_add(const Operand& a, const Operand& b, const Operand& c);
/// (a + b) * c in one pass.
Tensor add_mul(const Operand& a, const Operand& b, const Operand& c);
/// x1 where `condition` is nonzero, else x2.
Tensor where(const Operand& condition, const Operand& x1, const Operand& x2);
/// x limited to [min, max], in x's dtype; either bound may be left out. Real only.
Tensor clip(const Tensor& x, const std::optional<Operand>& min = {},
            const std::optional<Operand>& max = {});

/// x cast to `dtype`: floats round to nearest even, floats to integers truncate and saturate (NaN
/// gives 0), integers wrap. Throws `TypeError` from complex to real.
Tensor astype(const Tensor& x, DType dtype, const CastOptions& options = {});

}  // namespace plait
#pragma GCC visibility pop
