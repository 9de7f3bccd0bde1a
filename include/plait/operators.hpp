#pragma once

#include <concepts>

#include "plait/elementwise.hpp"

// The operators are the functions of `elementwise.hpp`; `%` floors, as `remainder` does.
#pragma GCC visibility push(default)
namespace plait {

/// Two operands of which at least one is a tensor.
template <class A, class B>
concept TensorOperands = (std::same_as<A, Tensor> && std::convertible_to<B, Operand>) ||
                         (std::convertible_to<A, Operand> && std::same_as<B, Tensor>);

#define PLAIT_OPERATOR(symbol, function)           \
  template <class A, class B>                      \
    requires TensorOperands<A, B>                  \
  Tensor operator symbol(const A& a, const B& b) { \
    return function(a, b);                         \
  }
PLAIT_OPERATOR(+, add)
PLAIT_OPERATOR(-, subtract)
PLAIT_OPERATOR(*, multiply)
PLAIT_OPERATOR(/, divide)
PLAIT_OPERATOR(%, remainder)
PLAIT_OPERATOR(&, bitwise_and)
PLAIT_OPERATOR(|, bitwise_or)
PLAIT_OPERATOR(^, bitwise_xor)
PLAIT_OPERATOR(<<, bitwise_left_shift)
PLAIT_OPERATOR(>>, bitwise_right_shift)
PLAIT_OPERATOR(==, equal)
PLAIT_OPERATOR(!=, not_equal)
PLAIT_OPERATOR(<, less)
PLAIT_OPERATOR(<=, less_equal)
PLAIT_OPERATOR(>, greater)
PLAIT_OPERATOR(>=, greater_equal)
#undef PLAIT_OPERATOR

inline Tensor operator-(const Tensor& x) { return negative(x); }
inline Tensor operator+(const Tensor& x) { return positive(x); }
inline Tensor operator~(const Tensor& x) { return bitwise_invert(x); }

// These write to x's elements. They throw as `Tensor::assign` does, and `TypeError` if the result
// is of a higher kind than x.
const Tensor& operator+=(const Tensor& x, const Operand& y);
const Tensor& operator-=(const Tensor& x, const Operand& y);
const Tensor& operator*=(const Tensor& x, const Operand& y);
const Tensor& operator/=(const Tensor& x, const Operand& y);
const Tensor& operator%=(const Tensor& x, const Operand& y);
const Tensor& operator&=(const Tensor& x, const Operand& y);
const Tensor& operator|=(const Tensor& x, const Operand& y);
const Tensor& operator^=(const Tensor& x, const Operand& y);
const Tensor& operator<<=(const Tensor& x, const Operand& y);
const Tensor& operator>>=(const Tensor& x, const Operand& y);
/// Python's `x //= y`.
const Tensor& floor_divide_in_place(const Tensor& x, const Operand& y);
/// Python's `x **= y`.
const Tensor& pow_in_place(const Tensor& x, const Operand& y);

}  // namespace plait
#pragma GCC visibility pop
