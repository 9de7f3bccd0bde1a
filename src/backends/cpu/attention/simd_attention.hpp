#pragma once

// The inner loops of attention, all in `float32`. Scores are kept transposed, with a row for each
// key and a column for each query, so that the softmax works on whole vectors of queries.

#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/simd.hpp"

namespace plait::detail::cpu {

/// The most queries in a tile, which is also the step between rows that have a column for each.
inline constexpr std::int64_t tile_queries = 64;
/// This is a multiple of the micro-kernel's rows and of every vector width, and small enough that a
/// tile's scores stay in L1.
inline constexpr std::int64_t tile_keys = 96;

/// A matrix that is only read.
struct MatrixView {
  const float* data;
  std::int64_t row_step;
  std::int64_t column_step = 1;

  MatrixView transposed() const { return {data, column_step, row_step}; }
};

/// Scratch memory with contiguous rows, and room to round both sizes up to whole vectors.
struct ScratchMatrix {
  float* data;
  std::int64_t step;

  float* row(std::int64_t i) const { return data + i * step; }
  operator MatrixView() const { return {data, step}; }
};

/// Contiguous rows that may lie anywhere, as in pages.
struct RowList {
  /// Prefetches the first row, and drops it from the list.
  void prefetch_first() {
    const std::byte* row = *rows++;
    for (std::int64_t byte = 0; byte < row_bytes; byte += 64) prefetch_to_l2(row + byte);
    --count;
  }

  const std::byte* const* rows = nullptr;
  std::int64_t count = 0;
  std::int64_t row_bytes = 0;
};

/// c [m, n] is set to, or with `adds` increased by, a [m, k] times b [k, n].
struct TileGemm {
  MatrixView a;
  MatrixView b;
  ScratchMatrix c;
  std::int64_t m, n, k;
  bool adds = false;
  /// The rows that are needed next, of which a few are prefetched before each panel of a's.
  RowList rows_ahead{};
};

/// b's rows are contiguous, and are read in whole vectors.
using TileGemmKernel = void (*)(const TileGemm& gemm);

/// A tile's scores, or something of their shape.
struct ScoreTile {
  float* data;
  std::int64_t keys;
  std::int64_t queries;

  operator ScratchMatrix() const { return {data, tile_queries}; }
  operator MatrixView() const { return {data, tile_queries}; }
};

/// The state of the online softmax (Milakov and Gimelshein, 2018) for each query of a tile.
struct OnlineSoftmax {
  float row_max[tile_queries];
  /// The sum of exp(score - row_max).
  float row_sum[tile_queries];
  /// The factor by which the last tile of keys rescaled the earlier terms.
  float correction[tile_queries];
};

/// What the backward pass needs of each query of a tile.
struct SoftmaxStatistics {
  float row_max[tile_queries];
  float log_sum[tile_queries];
  /// The dot product of the query's output and cotangent.
  float delta[tile_queries];
};

struct AttentionKernels {
  std::int64_t lanes;

  TileGemmKernel multiply;
  /// For n up to `lanes`, without `adds`. The rows of a and the columns of b are contiguous.
  void (*multiply_by_dots)(const TileGemm& gemm);
  void (*transpose)(ScratchMatrix from, std::int64_t rows, std::int64_t columns, ScratchMatrix to);
  void (*scale_rows)(ScratchMatrix x, std::int64_t rows, std::int64_t columns,
                     const float* factors);
  void (*scale_columns)(ScratchMatrix x, std::int64_t rows, std::int64_t columns,
                        const float* factors);
  /// Multiplies by factors that are laid out as x is. A zero stays, whatever its factor.
  void (*scale_nonzero)(ScoreTile x, const float* factors);
  /// Whether each of `count` elements has these bits.
  bool (*all_equal)(const float* x, std::int64_t count, std::uint32_t bits);
  /// x's rows are contiguous.
  bool (*is_finite)(MatrixView x, std::int64_t rows, std::int64_t columns);

  /// Sets to -infinity each query's scores outside its keys from `begin` up to `end`.
  void (*mask_outside)(ScoreTile scores, const std::int32_t* begin, const std::int32_t* end);
  /// Adds the mask, whose -infinity also hides a NaN. A boolean mask instead sets a score to
  /// -infinity where its own bits are zero.
  void (*apply_mask)(ScoreTile scores, const float* mask, bool is_boolean);
  /// Updates the online softmax, and replaces each score with exp(score - row_max).
  void (*advance_softmax)(ScoreTile scores, OnlineSoftmax& softmax);
  /// Replaces the scores S with the probabilities P = exp(S - max) / sum, and `gradient`, which is
  /// dP, with dS = P (dP - delta).
  void (*differentiate_softmax)(ScoreTile scores, float* gradient, const SoftmaxStatistics& rows);
};

AttentionKernels attention_kernels();

inline constexpr std::int64_t largest_amx_head_size = 256;
/// Returns null without AMX. The kernel rounds a and b to `bfloat16`, and a's rows or columns are
/// contiguous.
TileGemmKernel amx_attention_kernel();

}  // namespace plait::detail::cpu
