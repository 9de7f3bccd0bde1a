#pragma once

#include "backends/cpu/map/interpreter.hpp"
#include "backends/cpu/rows/fused_row_match.hpp"

namespace plait::detail::cpu {

/// A stage of a row map that one loop runs in registers, where the interpreter would make a pass
/// for each step. The results have the same bits.
class Sweep {
 public:
  Sweep(const SweepForm& form, std::int64_t width, Lookahead& lookahead);

  /// How often one row advances the lookahead.
  std::int64_t steps_in_row() const { return ceil_div(width_, elements_in_advance); }

  void run(std::int64_t rows);

 private:
  float run_tile(const SweepOperands& operands, std::int64_t row, std::int64_t start) const;

  SweepForm form_;
  std::int64_t width_;
  Lookahead& lookahead_;
  SweepKernel kernel_;
  TileKernel fold_;
  TileKernel streaming_copy_;
  SmallVector<float, 32> tile_totals_;
};

}  // namespace plait::detail::cpu
