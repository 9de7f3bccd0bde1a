#pragma once

#include <optional>

#include "backends/cpu/rows/row_slot.hpp"
#include "backends/cpu/rows/simd_fused_row.hpp"
#include "ir/row_stages.hpp"

namespace plait::detail::cpu {

/// A stage of a row map as one of `SweepKind`'s formulas: the slots of its operands, and null for
/// those left out.
struct FusedRowForm {
  /// Nothing if the stage has another form, or its operands lie otherwise.
  static std::optional<FusedRowForm> of(const RowStages::Stage& stage,
                                        std::span<const RowSlot> slots);

  FusedRowKind kind = FusedRowKind::total;
  const RowSlot* first = nullptr;
  const RowSlot* second = nullptr;
  const RowSlot* weight = nullptr;
  const RowSlot* bias = nullptr;
  const RowSlot* cotangent = nullptr;
  const RowSlot* weight_gradient = nullptr;
  const RowSlot* bias_gradient = nullptr;
  const RowSlot* centre = nullptr;
  const RowSlot* scale = nullptr;
  const RowSlot* coefficient = nullptr;
  const RowSlot* stored = nullptr;
  /// Gets the same elements as `stored`.
  const RowSlot* duplicate = nullptr;
  const RowSlot* reduced = nullptr;
};

}  // namespace plait::detail::cpu
