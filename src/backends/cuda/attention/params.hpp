// The parameters of the attention kernels.

#pragma once

#include "backends/cuda/mma/tensor_params.hpp"

namespace plait::kernels {

/// An output [batch, heads, rows, columns] whose rows are contiguous.
struct AttentionOutput {
  int64 row_index(int batch, int head, int number) const {
    return batch * batch_stride + head * head_stride + number * row_stride;
  }
  template <class Result>
  Result* row(int64 index) const {
    return static_cast<Result*>(data) + index * columns;
  }

  void* data;
  /// These count rows, not elements.
  int64 batch_stride, head_stride, row_stride;
  int64 columns;
};

/// A query's row max, and its row sum of exp(score - max).
struct alignas(8) SoftmaxStatistics {
  float max, sum;
};

/// The keys from the first to the last that a padding mask lets through.
struct KeySpan {
  int begin, end;
  /// Whether the mask changes any score within the span.
  int needs_mask;
};

/// What multiplies the keys or the values of each head.
struct HeadScales {
  /// May be null.
  const float* data;
  int64 stride;
};

/// [sequences, most pages] of `Config::PageNumber`.
struct PageTable {
  const void* data;
  int64 sequence_stride, entry_stride;
  /// The pages in the cache, and the base-2 logarithm of their size.
  int pages, page_shift;
};

struct AttentionParams {
  /// With IS_PAGED, the first axis of K and V is the page.
  GlobalTensor q, k, v;
  /// Backward only: the forward pass's result O, and its cotangent dO.
  GlobalTensor result, cotangent;
  /// Forward, the first is the result. Backward, they are dQ, dK and dV.
  AttentionOutput outputs[3];
  /// Its `row_index` is a query's index in `statistics`.
  AttentionOutput statistics_layout;
  /// For each head, a score that only adds to the softmax's denominator. May be null.
  const float* sinks;
  /// [batch, heads, queries, keys] of `Config::Mask`.
  const void* mask;
  int64 mask_strides[4];
  /// With MASKS_KEYS, what `key_spans.cuh` found in each batch entry's mask. May be null.
  KeySpan* key_spans;
  /// How many keys of each sequence are valid, as `Config::Length`. May be null.
  const void* lengths;
  /// With IS_VARLEN, the cumulative sequence lengths, as `Config::Start`.
  const void *query_starts, *key_starts;
  PageTable page_table;
  HeadScales k_scales, v_scales;
  SoftmaxStatistics* statistics;
  /// The rows between one split's result, or statistics, and the next's.
  int64 split_stride;
  /// Backward only: workspaces, which `backward_workspace.cuh` describes.
  float *row_statistics, *dq_accumulators;
  /// A zeroed counter for the dynamic tile scheduler, or null to deal work tiles round-robin.
  int* tile_counter;
  float scale, value_scale;
  /// A query's *diagonal* is `ahead` keys past its position. If causal, it sees none beyond that.
  int causal, ahead;
  /// The width of the sliding window, which ends at the diagonal, or 0.
  int window;
  int sequences, heads;
  /// The rows of K, or the keys that a row of the page table has room for.
  int most_keys;
  /// The query heads for each head of K and V (GQA).
  int group_size;
  /// With PACKS_GQA, the query heads whose rows alternate in one tile.
  int packed_heads;
  /// The work tiles; see `TileCoordinate` and `DecodeCoordinate`.
  int head_groups, section, tiles, splits;
  /// Sequences of at most so many queries belong to `decode.cuh`, and the others to `forward.cuh`.
  int most_decoded_queries;
  /// Backward only: the tiles of queries in each head.
  int query_tiles;
  /// Backward only: the one tile of keys that this launch works on, or -1 for all.
  int only_key_tile;
  /// Forward only: where a wrong length, page number or query start is reported.
  Faults length_faults, page_faults, start_faults;
};

/// The whole parameter of an attention kernel. See `score_source.hpp` for the words.
template <int ScoreWords>
struct AttentionArguments {
  AttentionParams params;
  uint64 score_words[ScoreWords];
};

/// The keys in a tile of `decode.cuh`, which is also the smallest page.
inline constexpr int decode_tile_keys = 16;
/// The pairs of a query and a head that one warp of `decode.cuh` attends for.
inline constexpr int decode_warp_rows = 8;

/// The shared memory of one slice of `decode.cuh`: a ring of tiles, whose rows are padded against
/// bank conflicts, and then the slice's partial results in the ring's place.
constexpr int decode_slice_bytes(int stages, int key_bytes, int row_warps, int value_dim) {
  const int ring = stages * decode_tile_keys * (key_bytes + 16);
  const int partials = row_warps * decode_warp_rows * (4 * value_dim + 16);
  return ring > partials ? ring : partials;
}

}  // namespace plait::kernels
