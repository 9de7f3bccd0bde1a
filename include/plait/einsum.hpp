#pragma once

#include <string_view>
#include <vector>

#include "plait/tensor.hpp"

#pragma GCC visibility push(default)
namespace plait {

/// The sum of products that the subscripts describe, as in NumPy: `einsum("bij,bjk->bik", {a, b})`.
/// A label repeated within an operand takes its diagonal, `...` stands for the unnamed axes, and
/// axes of size 1 broadcast. Without `->` the result has the unnamed axes, then the labels that
/// occur once, sorted. Operands are multiplied in pairs, in an order chosen by cost; one operand
/// with nothing to sum gives a view. Throws `ValueError` for subscripts that are malformed or do
/// not fit the operands.
Tensor einsum(std::string_view subscripts, const std::vector<Tensor>& operands);

/// The Kronecker product: a block of x2 for each element of x1, times that element. The operand
/// with fewer axes gains leading ones.
Tensor kron(const Tensor& x1, const Tensor& x2);

}  // namespace plait
#pragma GCC visibility pop
