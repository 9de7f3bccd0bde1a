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
  std::int64_t advances_per_row() const {
    return ceil_div(width_, elements_per_advance(form_.kind));
  }

  FusedRowKind kind() const { return form_.kind; }

  void run(std::int64_t rows);

 private:
  /// Whether the loop can store there itself, without a staging buffer.
  bool stores_directly(FusedRowOperands::Row results) const;
  void run_tile(const FusedRowOperands& operands, std::int64_t row, std::int64_t start,
                float* totals) const;

  FusedRowForm form_;
  std::int64_t width_;
  Prefetcher& prefetcher_;
  /// Reductions go by tiles, and the loops over narrow floats prefetch by them.
  bool needs_tiles_;
  FusedRowLoop kernel_;
  /// What combines the tiles' totals, for each reduction.
  std::array<TileKernel, most_row_reductions> folds_;
  TileKernel streaming_copy_;
  /// [reductions, tiles].
  SmallVector<float, 32> tile_totals_;
};

}  // namespace plait::detail::cpu
