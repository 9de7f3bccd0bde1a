#pragma once

// The loops of the stages that norms and softmaxes share, with the interpreter's roundings.

#include "backends/cpu/runtime/prefetcher.hpp"
#include "backends/cpu/simd/simd.hpp"

namespace plait::detail::cpu {

/// With sum = first + second and deviation = sum - centre:
enum class FusedRowKind : std::uint8_t {
  /// These store the sum, and give the total of the deviations, of their squares, or the largest.
  total,
  squares,
  row_max,
  /// Stores exp(deviation), and gives the total of that.
  exponentials,
  /// Stores deviation * scale * weight + bias.
  scaled,
  /// The rest are for derivatives. With weighted = cotangent * weight, they add cotangent *
  /// (deviation *
  /// scale) to the weight's sums and the cotangent to the bias's. This one stores bias + weighted *
  /// scale, and gives the total of weighted * deviation.
  moments,
  /// Gives the total of weighted * scale + coefficient * deviation, and stores that plus the bias.
  gradient,
};

/// Longer bursts of prefetches stall the stores behind them.
inline constexpr std::int64_t elements_per_advance = 128;

struct FusedRowOperands {
  /// Contiguous `float32`, `float16` or `bfloat16`. Null leaves an operand out.
  struct Row {
    std::byte* data = nullptr;
    DType dtype = float32;
  };

  Row first;
  Row second;
  Row weight;
  Row bias;
  Row cotangent;
  float* weight_gradient;
  float* bias_gradient;
  float centre;
  float scale;
  float coefficient;
  /// Advanced once for every `elements_in_advance` elements.
  Prefetcher* prefetcher;
};

/// Runs over the `n` elements from the `start`th, and stores at `results`. If `streams`, that is
/// `float32` at the start of a cache line, and bypasses the caches.
using FusedRowLoop = float (*)(const FusedRowOperands& operands, std::int64_t start, std::size_t n,
                               FusedRowOperands::Row results, bool streams);

/// Without `has_narrow_floats`, every row must be `float32`.
FusedRowLoop fused_row_loop(FusedRowKind kind, bool has_narrow_floats);

}  // namespace plait::detail::cpu
