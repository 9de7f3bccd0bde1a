// How attention is cut into tiles on a GPU.

#pragma once

#include <optional>

#include "backends/cuda/runtime/backend.hpp"
#include "primitives/attention.hpp"

namespace plait::detail::cuda {

/// The sizes on which the plans depend.
struct AttentionShape {
  AttentionShape(const CudaBackend& backend, const AttentionForm& form,
                 const AttentionOperands& operands);

  /// How many tiles of `rows` cover `length` rows of one head. See `VarlenTiles` in
  /// `tile_scheduler.cuh`.
  std::int64_t tiles(std::int64_t length, int rows) const {
    return is_varlen ? length / rows + sequences : ceil_div(length, rows);
  }
  /// The queries of an average sequence.
  std::int64_t mean_queries() const { return is_varlen ? queries / sequences : queries; }

  /// What the tensor cores take: q's dtype, or `float32` if that does not hold k and v exactly.
  DType element;
  DType key, value;
  bool is_varlen, is_paged, is_hopper, has_wgmma;
  std::int64_t batch, sequences, heads, group_size;
  /// The rows of q and k. For pages, `keys` is what a row of the table has room for.
  std::int64_t queries, keys;
  /// The keys of an average sequence, and how many of them a query can see.
  std::int64_t mean_keys, visible_keys;
  /// The head sizes of k and of v.
  int head_size, value_size;
  /// The shared memory that a block has for its tiles.
  int shared_bytes;
  int multiprocessors;
};

/// The constants and work tiles of `forward.cuh` or `backward.cuh`.
struct AttentionPlan {
  /// There is none if the tiles do not fit.
  static std::optional<AttentionPlan> forward(const AttentionShape& shape);
  static std::optional<AttentionPlan> backward(const AttentionShape& shape);

  std::int64_t work_tiles() const { return head_groups * tiles * splits; }

  /// The head sizes as tiles pad them.
  int head_dim = 0, value_dim = 0;
  int warpgroups = 1;
  /// The rows of the tiles that stream through the pipeline: keys forward, and queries backward.
  int stream_tile = 64;
  int stages = 0;
  int q_stages = 1;
  int blocks_per_sm = 1;
  int shared_bytes = 0;
  bool gathers_keys = false;
  /// See `AttentionParams`.
  std::int64_t packed_heads = 1, head_groups = 0, section = 0, tiles = 0, splits = 1;
};

/// The constants and blocks of `decode.cuh`, which describes them.
struct DecodePlan {
  /// For sequences of so many queries. There is none if the tiles do not fit.
  static std::optional<DecodePlan> make(const AttentionShape& shape, std::int64_t queries,
                                        bool values_are_keys);

  int head_dim = 0, value_dim = 0;
  bool values_are_keys = false;
  int row_warps = 1, slices = 1, stages = 0, cluster = 1;
  int blocks_per_sm = 1;
  int shared_bytes = 0;
  /// See `AttentionParams`.
  std::int64_t head_groups = 0, tiles = 0, splits = 1;
};

/// Which kernels run the forward pass. Prompts and decoding in one call take one each.
struct ForwardPlan {
  /// `values_are_keys` says that v is the first columns of k.
  ForwardPlan(const AttentionShape& shape, bool values_are_keys);

  explicit operator bool() const { return prompts || decoding; }
  std::int64_t splits() const { return prompts ? prompts->splits : decoding->splits; }

  std::optional<AttentionPlan> prompts;
  std::optional<DecodePlan> decoding;
  /// See `AttentionParams`.
  std::int64_t most_decoded_queries = 0;
};

}  // namespace plait::detail::cuda
