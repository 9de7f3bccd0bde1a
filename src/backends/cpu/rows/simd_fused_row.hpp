#pragma once

// The loops of the stages that norms and softmaxes share. They round as the interpreter does.

#include "backends/cpu/runtime/prefetcher.hpp"
#include "backends/cpu/simd/simd.hpp"

namespace plait::detail::cpu {

/// The formulas that have a loop. In them, sum = first + second and deviation = sum - centre.
enum class FusedRowKind : std::uint8_t {
  /// Stores the sum, and adds up the deviations.
  total,
  /// Stores the sum, and adds up the squared deviations.
  squares,
  /// Stores the sum, and finds the largest deviation.
  row_max,
  /// Stores exp(deviation), and adds that up.
  exponentials,
  /// Stores deviation * scale * weight + bias.
  scaled,
  /// The first pass of a gradient. It stores bias + cotangent * weight * scale, and adds up
  /// cotangent * weight * deviation. It also adds deviation * scale * cotangent to the weight's
  /// gradient and the cotangent to the bias's.
  moments,
  /// The second pass of a gradient. It adds up cotangent * weight * scale + coefficient *
  /// deviation, and stores that plus the bias. It adds to the same two gradients as `moments`.
  gradient,
};

/// How a product a * b * c is parenthesized, which decides its roundings.
enum class Grouping : std::uint8_t { ab_c, ac_b, bc_a };

/// The grouping of each product of three factors in the formulas above.
struct Groupings {
  bool operator==(const Groupings&) const = default;

  /// deviation * scale * weight
  Grouping scaled = Grouping::ab_c;
  /// cotangent * weight * scale
  Grouping direct = Grouping::ab_c;
  /// cotangent * weight * deviation
  Grouping moment = Grouping::ab_c;
  /// deviation * scale * cotangent
  Grouping weight_gradient = Grouping::ab_c;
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
  Groupings groupings;
  /// Advanced once for every `elements_per_advance` elements.
  Prefetcher* prefetcher;
};

/// Runs over `n` elements from position `start`, stores at `results`, and returns the reduction. If
/// `streams`, the stores are non-temporal, and `results` is `float32` that starts a cache line.
using FusedRowLoop = float (*)(const FusedRowOperands& operands, std::int64_t start, std::size_t n,
                               FusedRowOperands::Row results, bool streams);

/// Without `has_narrow_floats`, every row must be `float32`.
FusedRowLoop fused_row_loop(FusedRowKind kind, bool has_narrow_floats, Groupings groupings);

}  // namespace plait::detail::cpu
