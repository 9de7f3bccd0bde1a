// How attention is cut into tiles on a GPU.

#pragma once

#include "backends/cuda/runtime/backend.hpp"
#include "primitives/attention.hpp"

namespace plait::detail::cuda {

/// What both directions go by.
struct AttentionShape {
  AttentionShape(const CudaBackend& backend, const AttentionOperands& operands);

  /// How many tiles of `rows` cover a unit's `length`. See `PackedTiles` in `attention_common.cuh`.
  std::int64_t tiles(std::int64_t length, int rows) const {
    return is_packed ? length / rows + sequences : ceil_div(length, rows);
  }

  bool is_packed;
  bool has_wgmma;
  std::int64_t batch, sequences, heads, group, queries, keys;
  /// The head size that tiles have, and its bytes.
  int size, row_bytes;
  /// What a block has for its tiles.
  int shared_bytes;
  int multiprocessors;
};

/// The constants and the `Order` of a kernel. No stages means that its tiles do not fit.
struct AttentionPlan {
  static AttentionPlan forward(const AttentionShape& shape, const AttentionForm& form);
  static AttentionPlan backward(const AttentionShape& shape);

  int teams = 1;
  /// The keys, or backward the queries, of one step.
  int step = 64;
  int stages = 0;
  int query_stages = 1;
  /// The blocks that share a multiprocessor.
  int residents = 1;
  int shared_bytes = 0;
  std::int64_t stacked = 1, units = 0, section = 0, tiles = 0, parts = 1;
};

}  // namespace plait::detail::cuda
