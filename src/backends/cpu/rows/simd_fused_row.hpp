#pragma once

// The loops of the stages that norms and softmaxes share, with the interpreter's roundings.

#include "backends/cpu/runtime/prefetcher.hpp"
#include "backends/cpu/simd/simd.hpp"

namespace plait::detail::cpu {

/// With sum = first + second and deviation = sum - centre:
enum class SweepKind : std::uint8_t {
  /// These store the sum, and give the total of the deviations, of their squares, or the largest.
  total,
  squares,
  peak,
  /// Stores exp(deviation), and gives the total of that.
  exponentials,
  /// Stores deviation * scale * weight + bias.
  scaled,
  /// The rest are for derivatives. With weighted = seed * weight, they add seed * (deviation *
  /// scale) to the weight's sums and the seed to the bias's. This one stores bias + weighted *
  /// scale, and gives the total of weighted * deviation.
  moments,
  /// Gives the total of weighted * scale + slope * deviation, and stores that plus the bias.
  gradient,
};

/// Longer bursts of prefetches stall the stores behind them.
inline constexpr std::int64_t elements_in_advance = 128;

struct SweepOperands {
  /// Contiguous `float32`, `float16` or `bfloat16`. Null leaves an operand out.
  struct Line {
    std::byte* data = nullptr;
    DType dtype = float32;
  };

  Line first;
  Line second;
  Line weight;
  Line bias;
  Line seed;
  float* weight_sums;
  float* bias_sums;
  float centre;
  float scale;
  float slope;
  /// Advanced once for every `elements_in_advance` elements.
  Lookahead* lookahead;
};

/// Runs over the `n` elements from the `start`th, and stores at `results`. If `streams`, that is
/// `float32` at the start of a cache line, and bypasses the caches.
using SweepKernel = float (*)(const SweepOperands& operands, std::int64_t start, std::size_t n,
                              SweepOperands::Line results, bool streams);

/// Without `has_narrow_floats`, every line must be `float32`.
SweepKernel sweep_kernel(SweepKind kind, bool has_narrow_floats);

}  // namespace plait::detail::cpu
