#pragma once

#include "dispatch/tensor.hpp"

namespace plait::detail {

/// Whether a product of narrow floats is rounded to their dtype or left in `float32`.
enum class Rounding : std::uint8_t { to_operands, none };

/// The product of stacks of matrices of one dtype, whose inner sizes agree. b may also be a
/// narrower float than a.
Tensor multiply_matrices(const Tensor& a, const Tensor& b, Rounding rounding, const char* function);

/// `a` times `b`, summed to the shape of `operand` and in its order in memory, so that the gradient
/// of a transposed weight needs no transposing copy.
Tensor operand_gradient(Tensor a, Tensor b, const Array& operand, const char* function);

/// What `set_matmul_precision` has chosen.
bool is_tf32_allowed();

}  // namespace plait::detail
