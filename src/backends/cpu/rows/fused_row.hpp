#pragma once

#include "backends/cpu/map/interpreter.hpp"
#include "backends/cpu/rows/fused_row_match.hpp"

namespace plait::detail::cpu {

/// The fused row kernel. It runs a stage of a norm or a softmax as one loop in registers, where the
/// interpreter would make a pass for each operation. The results have the same bits.
class FusedRowKernel {
 public:
  FusedRowKernel(const FusedRowForm& form, std::int64_t width, Prefetcher& prefetcher);

  /// How often one row advances the prefetcher.
  std::int64_t advances_per_row() const { return ceil_div(width_, elements_per_advance); }

  FusedRowKind kind() const { return form_.kind; }

  void run(std::int64_t rows);

 private:
  float run_tile(const FusedRowOperands& operands, std::int64_t row, std::int64_t start) const;

  FusedRowForm form_;
  std::int64_t width_;
  Prefetcher& prefetcher_;
  FusedRowLoop kernel_;
  TileKernel fold_;
  TileKernel streaming_copy_;
  SmallVector<float, 32> tile_totals_;
};

}  // namespace plait::detail::cpu
