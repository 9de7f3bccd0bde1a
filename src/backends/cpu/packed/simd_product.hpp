#pragma once

// The kernels of products with a packed weight. Each sum takes its terms in the same order and with
// the same roundings in all but AMX's, so elsewhere a row's result does not depend on the other
// rows.

#include "backends/cpu/packed/layout.hpp"
#include "backends/cpu/runtime/scratch.hpp"

namespace plait::detail::cpu {

/// A packed weight as the kernels read it.
struct TiledWeight {
  TiledWeight(const PackedShape& shape, const std::byte* words);

  const WeightFormat& format;
  TileLayout layout;
  const std::byte* data;
  std::int64_t in;
  std::int64_t slices;
  /// A *step* is the terms that are summed before they are scaled: a slice, or half of one.
  std::int64_t step_terms;
  std::int64_t steps_per_group;
  std::int64_t steps_per_block;
};

/// A slice of a row of x, rounded to `int8`.
struct alignas(cache_line) RoundedSlice {
  std::array<std::int32_t, slice_quads> quads;
  float scale;
  /// For each step, what the codes' offset adds to its dot products.
  std::array<std::int32_t, 2> starts;
  /// For each step, what multiplies the weight's minimum: the sum of its terms, or minus that.
  std::array<float, 2> sums;
  /// The sum of the squares of what rounding lost.
  float error;
  /// In the first slice of a pass, a bit for each of the pass's slices that has a *residual*: what
  /// rounding lost, itself rounded. Residuals lie a row's length after their slices.
  std::uint32_t residuals;
};

/// A panel is as many tiles as the micro-kernel multiplies at once.
inline constexpr std::int64_t panel_tiles = 2;
inline constexpr std::int64_t panel_outputs = panel_tiles * tile_rows;

/// Some rows of x, times a panel over a range of terms.
struct PanelProduct {
  template <class T>
  const T* row(std::int64_t i) const {
    return reinterpret_cast<const T*>(x + i * x_step);
  }

  /// The first row as `prepare_row` wrote it, and the bytes from each to the next.
  const std::byte* x;
  std::int64_t x_step;
  std::int64_t rows;
  /// The panel's first tile, and its second. Where there is none, the first is repeated.
  std::array<std::int64_t, panel_tiles> tiles;
  std::int64_t first_term;
  /// The sums are set if `first_term` is 0, and otherwise added to.
  float* sums;
  std::int64_t sums_step;
  /// The first tile and term of the product that follows, which this one prefetches.
  std::int64_t next_tile = 0;
  std::int64_t next_term = 0;
  /// This panel's share of the rows whose next range of terms is worth prefetching.
  std::int64_t first_row_ahead = 0;
  std::int64_t rows_ahead = 0;
};

struct PackedKernels {
  /// How many terms `multiply_panel` takes, unless the row ends first.
  std::int64_t panel_depth;
  /// The bytes that a slice of x takes once it is prepared, with room for its residual.
  std::int64_t slice_bytes;
  /// Writes a row of x, times `factor`, as the other kernels read it. Returns its largest
  /// magnitude, which is not finite if any element is not.
  float (*prepare_row)(const TiledWeight& weight, const float* x, float factor, std::byte* row);
  /// Sets the sums of one row with some tiles, which it reads in place. It may be null.
  void (*multiply_row)(const TiledWeight& weight, const std::byte* x, std::int64_t first_tile,
                       std::int64_t tiles, float* sums);
  void (*multiply_panel)(const TiledWeight& weight, const PanelProduct& product);
  /// A block's rows of x, over a panel's depth, and its sums stay in L2.
  std::int64_t most_block_rows = 128;
  std::int64_t most_block_sums = 1 << 15;
};

PackedKernels packed_kernels(const TiledWeight& weight);
/// The kernels for many rows, if the processor has AMX. They round to `bfloat16` in place of
/// `int8`, and read up to `amx_tile` rows past the last.
std::optional<PackedKernels> amx_packed_kernels(const TiledWeight& weight);

}  // namespace plait::detail::cpu
