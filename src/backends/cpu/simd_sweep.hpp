#pragma once

// The loops of the stages that norms and softmaxes share, with the interpreter's roundings.

#include "backends/cpu/simd.hpp"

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
};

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
  float centre = 0;
  float scale = 1;
};

/// Runs over the `n` elements from the `start`th, and stores at `results`. If `streams`, that is
/// `float32` at the start of a cache line, and bypasses the caches.
using SweepKernel = float (*)(const SweepOperands& operands, std::int64_t start, std::size_t n,
                              SweepOperands::Line results, bool streams);

/// Without `has_narrow_floats`, every line must be `float32`.
SweepKernel sweep_kernel(SweepKind kind, bool has_narrow_floats);

}  // namespace plait::detail::cpu
