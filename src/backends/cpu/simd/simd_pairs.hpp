#pragma once

// The bytecode's superinstructions. Each does several operations in one pass over its tiles, and
// keeps all their roundings. They take `float32` or `float64` unless they say otherwise.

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
/// Combines a with b and then with c, as `fold_kernel` would, in any compute type.
TileKernel combine_twice_kernel(Op op, DType dtype);
/// The sum of `n` elements of `bool` or `uint8`, as a 64-bit integer.
TileKernel byte_sum_kernel(DType storage);

/// A comparison of a and b in any compute type, as bytes.
TileKernel compare_to_bytes_kernel(Op comparison, DType dtype);

/// As a `TileKernel`, with four operands.
using WideKernel = void (*)(void* out, const void* a, const void* b, const void* c, const void* d,
                            std::size_t n);
/// c where a comparison of a and b holds, and d elsewhere, in any compute type or in bytes.
WideKernel select_kernel(Op comparison, DType dtype);
/// multiply_high(a, b) ^ c ^ d in `uint32`, which is half a round of Philox.
WideKernel high_product_xor_kernel();

/// Sums a Chebyshev series of two or more terms at `float64` points, by Clenshaw's recurrence.
using SeriesKernel = void (*)(void* out, const void* points, std::span<const double> terms,
                              std::size_t n);
SeriesKernel series_kernel();

}  // namespace plait::detail::cpu
