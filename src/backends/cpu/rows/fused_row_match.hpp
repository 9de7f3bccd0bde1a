#pragma once

#include <optional>

#include "backends/cpu/rows/row_slot.hpp"
#include "backends/cpu/rows/simd_fused_row.hpp"
#include "ir/row_stages.hpp"

namespace plait::detail::cpu {

/// A stage of a row map as one of `SweepKind`'s formulas: the slots of its operands, and null for
/// those left out.
struct SweepForm {
  /// Nothing if the stage has another form, or its operands lie otherwise.
  static std::optional<SweepForm> of(const RowStages::Stage& stage, std::span<const RowSlot> slots);

  SweepKind kind = SweepKind::total;
  const RowSlot* first = nullptr;
  const RowSlot* second = nullptr;
  const RowSlot* weight = nullptr;
  const RowSlot* bias = nullptr;
  const RowSlot* seed = nullptr;
  const RowSlot* weight_sums = nullptr;
  const RowSlot* bias_sums = nullptr;
  const RowSlot* centre = nullptr;
  const RowSlot* scale = nullptr;
  const RowSlot* slope = nullptr;
  const RowSlot* stored = nullptr;
  /// Gets the same elements as `stored`.
  const RowSlot* twin = nullptr;
  const RowSlot* reduced = nullptr;
};

}  // namespace plait::detail::cpu
