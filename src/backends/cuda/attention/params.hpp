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

struct AttentionParams {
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
  /// How many keys of each sequence are valid. May be null.
  const int64* lengths;
  /// With IS_VARLEN, the cumulative sequence lengths.
  const int64 *query_starts, *key_starts;
  SoftmaxStatistics* statistics;
  /// The rows between one split's result, or statistics, and the next's.
  int64 split_stride;
  /// Backward only: workspaces, which `backward_workspace.cuh` describes.
  float *row_statistics, *dq_accumulators;
  /// A zeroed counter for the dynamic tile scheduler, or null to deal work tiles round-robin.
  int* tile_counter;
  float scale;
  int causal;
  /// The width of the sliding window, or 0.
  int window;
  int sequences, heads;
  /// The query heads for each head of K and V (GQA).
  int group_size;
  /// With PACKS_GQA, the query heads whose rows alternate in one tile.
  int packed_heads;
  /// The work tiles; see `TileCoordinate`.
  int head_groups, section, tiles, splits;
  /// Backward only: the tiles of queries in each head.
  int query_tiles;
  /// Backward only: the one tile of keys that this launch works on, or -1 for all.
  int only_key_tile;
  /// Forward only, and with `lengths`.
  Faults faults;
};

}  // namespace plait::kernels
