#pragma once

// Loops that do two steps in one pass over `float32` or `float64` tiles, with both roundings.

#include "backends/cpu/simd.hpp"

namespace plait::detail::cpu {

/// (a - b) * c or (a * b) * c, as `first` says. If `streamed`, it stores as a streaming twin does.
TileKernel then_multiply_kernel(Op first, DType dtype, bool streamed);
/// The sum of the `n` products of a and b.
TileKernel dot_kernel(DType dtype);

}  // namespace plait::detail::cpu
