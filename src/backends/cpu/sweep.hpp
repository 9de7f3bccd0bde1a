#pragma once

#include <optional>

#include "backends/cpu/interpreter.hpp"
#include "backends/cpu/row_slot.hpp"
#include "backends/cpu/simd_sweep.hpp"
#include "primitives/row_stages.hpp"

namespace plait::detail::cpu {

/// A stage of a row map that one loop runs in registers, where the interpreter would make a pass
/// for each step. The results have the same bits.
class Sweep {
 public:
  /// The slots of the operands of `SweepKind`'s formula; null for those left out.
  struct Form {
    SweepKind kind = SweepKind::total;
    const RowSlot* first = nullptr;
    const RowSlot* second = nullptr;
    const RowSlot* centre = nullptr;
    const RowSlot* scale = nullptr;
    const RowSlot* weight = nullptr;
    const RowSlot* bias = nullptr;
    const RowSlot* stored = nullptr;
    const RowSlot* reduced = nullptr;
  };

  /// Nothing if the stage has another form, or its operands lie otherwise.
  static std::optional<Form> form_of(const RowStages::Stage& stage, std::span<const RowSlot> slots);

  Sweep(const Form& form, std::int64_t width, Lookahead& lookahead);

  /// How often one row advances the lookahead.
  std::int64_t steps_in_row() const { return std::ssize(tile_totals_); }

  void run(std::int64_t rows);

 private:
  float run_tile(const SweepOperands& operands, std::int64_t row, std::int64_t start) const;

  Form form_;
  std::int64_t width_;
  Lookahead& lookahead_;
  SweepKernel kernel_;
  TileKernel fold_;
  TileKernel streaming_copy_;
  SmallVector<float, 32> tile_totals_;
};

}  // namespace plait::detail::cpu
