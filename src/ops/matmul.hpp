#pragma once

#include "plait/tensor.hpp"

namespace plait::detail {

/// Whether a product of narrow floats is rounded to their dtype or left in `float32`.
enum class Rounding : std::uint8_t { to_operands, none };

/// The product of stacks of matrices of one dtype, whose inner sizes agree.
Tensor multiply_matrices(const Tensor& a, const Tensor& b, Rounding rounding, const char* function);

}  // namespace plait::detail
