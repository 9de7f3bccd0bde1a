#pragma once

#include <optional>

#include "backends/cpu/rows/row_slot.hpp"
#include "backends/cpu/rows/simd_fused_row.hpp"
#include "ir/row_stages.hpp"

namespace plait::detail::cpu {

/// A stage of a row map as one of `FusedRowKind`'s formulas. It has the slot of each operand, or
/// null for an operand that the stage leaves out.
struct FusedRowForm {
  /// Returns nothing if the stage has another formula, or operands that the loops cannot read.
  static std::optional<FusedRowForm> of(const RowStages::Stage& stage,
                                        std::span<const RowSlot> slots);

  FusedRowKind kind = FusedRowKind::total;
  Groupings groupings;
  const RowSlot* first = nullptr;
  const RowSlot* second = nullptr;
  const RowSlot* weight = nullptr;
  const RowSlot* bias = nullptr;
  const RowSlot* cotangent = nullptr;
  const RowSlot* weight_gradient = nullptr;
  const RowSlot* bias_gradient = nullptr;
  const RowSlot* unit = nullptr;
  const RowSlot* shift = nullptr;
  const RowSlot* centre = nullptr;
  const RowSlot* scale = nullptr;
  const RowSlot* coefficient = nullptr;
  const RowSlot* offset = nullptr;
  const RowSlot* stored = nullptr;
  /// A second output that receives the same elements as `stored`.
  const RowSlot* duplicate = nullptr;
  /// Where the loop's totals go.
  std::array<const RowSlot*, most_row_reductions> reduced{};
};

}  // namespace plait::detail::cpu
