// How attention is cut into tiles on a GPU.

#pragma once

#include "backends/cuda/runtime/backend.hpp"
#include "primitives/attention.hpp"

namespace plait::detail::cuda {

/// The sizes on which the plans of both passes depend.
struct AttentionShape {
  AttentionShape(const CudaBackend& backend, const AttentionOperands& operands);

  /// How many tiles of `rows` cover `length` rows of one head. See `VarlenTiles` in
  /// `tile_scheduler.cuh`.
  std::int64_t tiles(std::int64_t length, int rows) const {
    return is_varlen ? length / rows + sequences : ceil_div(length, rows);
  }

  bool is_varlen;
  bool has_wgmma;
  std::int64_t batch, sequences, heads, group_size, queries, keys;
  /// The head dimension as tiles pad it, in elements and in bytes.
  int head_dim, row_bytes;
  /// The shared memory that a block has for its tiles.
  int shared_bytes;
  int multiprocessors;
};

/// A kernel's constants and its work tiles. It has no stages if its tiles do not fit.
struct AttentionPlan {
  static AttentionPlan forward(const AttentionShape& shape, const AttentionForm& form);
  static AttentionPlan backward(const AttentionShape& shape);

  int warpgroups = 1;
  /// The rows of the tiles that stream through the pipeline: keys forward, and queries backward.
  int stream_tile = 64;
  int stages = 0;
  int q_stages = 1;
  int blocks_per_sm = 1;
  int shared_bytes = 0;
  /// See `AttentionParams`.
  std::int64_t packed_heads = 1, head_groups = 0, section = 0, tiles = 0, splits = 1;
};

}  // namespace plait::detail::cuda
