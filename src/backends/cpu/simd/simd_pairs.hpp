#pragma once

// The bytecode's superinstructions. Each does several operations in one pass over `float32` or
// `float64` tiles, and keeps all their roundings.

#include "backends/cpu/simd/simd.hpp"

namespace plait::detail::cpu {

/// -a * c, (a - b) * c, maximum(a, b) * c or (a * b) * c, as `first` says. If `streamed`, its
/// stores are non-temporal.
TileKernel then_multiply_kernel(Op first, DType dtype, bool streamed);
/// exp(a - b).
TileKernel exp_of_difference_kernel(DType dtype);
/// mul_add(a - b, c, b).
TileKernel moving_average_kernel(DType dtype);
/// mul_add(a * a - b, c, b).
TileKernel moving_square_kernel(DType dtype);
/// maximum(minimum(a, b), c).
TileKernel clamp_kernel(DType dtype);
/// a / (sqrt(b) + c).
TileKernel divide_by_root_kernel(DType dtype);
/// 1 / (1 + exp(-a)).
TileKernel sigmoid_kernel(DType dtype);
/// maximum(a, b) * sigmoid(c).
TileKernel floored_gate_kernel(DType dtype);
/// The sum of the `n` products of a and b.
TileKernel dot_kernel(DType dtype);

}  // namespace plait::detail::cpu
