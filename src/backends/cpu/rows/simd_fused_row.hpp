#pragma once

// The loops of the stages that norms and softmaxes share. They round as the interpreter does.

#include "backends/cpu/runtime/prefetcher.hpp"
#include "backends/cpu/simd/simd.hpp"

namespace plait::detail::cpu {

/// The formulas that have a loop. In them, sum = first + second, and deviation = sum * unit + shift
/// - centre.
enum class FusedRowKind : std::uint8_t {
  /// Stores the sum, and adds up the deviations.
  total,
  /// Stores the sum, and finds the largest deviation.
  row_max,
  /// Stores the sum, and finds the largest absolute deviation.
  magnitude,
  /// Stores the sum, adds up the deviations, and finds the largest of them and of their negatives.
  range,
  /// Stores exp(deviation), and adds that up.
  exponentials,
  /// Stores the sum, and adds up the squared deviations.
  squares,
  /// As `squares`, and also adds up the deviations.
  variance,
  /// Stores deviation * scale * weight + bias.
  scaled,
  /// The first pass of a gradient. It adds up cotangent * weight * deviation. It also adds
  /// deviation * scale * cotangent to the weight's gradient and the cotangent to the bias's.
  moment,
  /// As `moment`, and also adds up cotangent * weight * scale.
  moments,
  /// The second pass of a gradient. It stores (cotangent * weight * scale + coefficient * deviation
  /// + offset) * unit + bias.
  gradient,
};

/// Whether the kind's deviation can have a unit and a shift.
constexpr bool has_unit(FusedRowKind kind) { return kind >= FusedRowKind::squares; }
constexpr bool has_centre(FusedRowKind kind) {
  using enum FusedRowKind;
  return kind != magnitude && kind != range && kind != variance && kind != gradient;
}

inline constexpr std::size_t most_row_reductions = 3;
constexpr std::size_t reduction_count(FusedRowKind kind) {
  using enum FusedRowKind;
  if (kind == scaled || kind == gradient) return 0;
  return kind == range ? 3 : kind == variance || kind == moments ? 2 : 1;
}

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

/// Longer bursts of prefetches stall the stores behind them. A loop that does less with each
/// element advances less often.
constexpr std::int64_t elements_per_advance(FusedRowKind kind) {
  using enum FusedRowKind;
  return kind >= moment ? 64 : kind == range || kind == variance ? 256 : 128;
}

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
  float unit;
  float shift;
  float centre;
  float scale;
  float coefficient;
  float offset;
  Groupings groupings;
  /// Advanced once for every `elements_per_advance` elements.
  Prefetcher* prefetcher;
  std::int64_t totals_step;
};

/// Runs over `n` elements from position `start`, and stores at `results`. If `streams`, the stores
/// are non-temporal, and `results` is `float32` that starts a cache line. The reductions go to
/// `totals`, `totals_step` apart, in the order in which the kind names them.
using FusedRowLoop = void (*)(const FusedRowOperands& operands, std::int64_t start, std::size_t n,
                              FusedRowOperands::Row results, bool streams, float* totals);

/// Without `has_narrow_floats`, every row must be `float32`.
FusedRowLoop fused_row_loop(FusedRowKind kind, bool has_narrow_floats, Groupings groupings);

}  // namespace plait::detail::cpu
