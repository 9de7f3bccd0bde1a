#include "backends/cuda/attention/attention_plan.hpp"

#include <algorithm>
#include <bit>

#include "backends/cuda/attention/params.hpp"
#include "backends/cuda/mma/launch_shape.hpp"

namespace plait::detail::cuda {
namespace {

/// What the L2 cache keeps of data that every multiprocessor reads.
constexpr std::int64_t section_bytes = 16 << 20;
/// The largest head sizes of a warpgroup's tiles, and of k and v in decoding.
constexpr int largest_tiled_head = 256, largest_decoded_head = 576, largest_decoded_value = 512;
/// With more pairs of a query and a head for each head of k, a warpgroup's tiles are faster.
constexpr std::int64_t most_decoded_rows = 32;
constexpr int largest_cluster = 8;

int power_of_two_from(std::int64_t least) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(least)));
}

DType tensor_core_type(const AttentionOperands& operands) {
  const auto is_held = [&](DType dtype) {
    return dtype == operands.q.dtype || dtype.itemsize() == 1;
  };
  return is_held(operands.k.dtype) && is_held(operands.v.dtype) ? operands.q.dtype : float32;
}

/// Flash-Decoding splits the keys only to occupy idle SMs, and only if each of the `blocks` has
/// enough of them to repay merging the splits.
std::int64_t splits_for(const AttentionShape& shape, std::int64_t blocks, std::int64_t keys) {
  if (keys < 2048) return 1;
  return std::clamp<std::int64_t>(std::min(shape.multiprocessors / blocks, keys / 512), 1, 128);
}

/// The shared memory of each of so many blocks on one SM. Each further block also takes its own
/// spare bytes and the system's.
int room_of_block(const AttentionShape& shape, int blocks_per_sm) {
  return (shape.shared_bytes - (blocks_per_sm - 1) * (spare_shared_bytes + system_shared_bytes)) /
         blocks_per_sm;
}

}  // namespace

AttentionShape::AttentionShape(const CudaBackend& backend, const AttentionForm& form,
                               const AttentionOperands& operands)
    : element(tensor_core_type(operands)),
      key(operands.k.dtype),
      value(operands.v.dtype),
      is_varlen(operands.is_packed),
      is_paged(form.is_paged()),
      is_hopper(backend.is_hopper()),
      has_wgmma(is_hopper && element != float32),
      batch(operands.q.shape[0]),
      sequences(is_varlen ? operands.query_starts->count() - 1 : batch),
      heads(operands.q.shape[1]),
      group_size(heads / operands.k.shape[1]),
      queries(operands.q.shape[2]),
      keys(operands.k.shape[2] * (is_paged ? operands.page_table->shape[1] : 1)),
      mean_keys(is_varlen && !is_paged ? keys / std::max<std::int64_t>(sequences, 1) : keys),
      visible_keys(form.window > 0 ? std::min(form.window, keys) : mean_keys),
      head_size(static_cast<int>(std::min<std::int64_t>(operands.k.shape[3], 1 << 20))),
      value_size(static_cast<int>(std::min<std::int64_t>(operands.v.shape[3], 1 << 20))),
      shared_bytes(backend.shared_bytes() - spare_shared_bytes),
      multiprocessors(backend.multiprocessors()) {}

std::optional<AttentionPlan> AttentionPlan::forward(const AttentionShape& shape) {
  if (std::max(shape.head_size, shape.value_size) > largest_tiled_head) return std::nullopt;
  AttentionPlan plan{.head_dim = static_cast<int>(round_up(shape.head_size, 64)),
                     .value_dim = power_of_two_from(std::max(shape.value_size, 64))};
  plan.gathers_keys = shape.is_paged || shape.key != shape.element || shape.value != shape.element;
  const int query_bytes = plan.head_dim * shape.element.itemsize();
  const int key_bytes = query_bytes + plan.value_dim * shape.element.itemsize();
  // With few queries, packing a GQA group's heads into one tile fills it and reads K and V once.
  if (shape.mean_queries() < 128) plan.packed_heads = shape.group_size;
  // With few keys a work tile is mostly latency, which several small blocks on one SM hide.
  if (shape.has_wgmma && key_bytes == 256 && shape.visible_keys <= 256 && !plan.gathers_keys)
    plan.blocks_per_sm = 3;
  const bool has_wide_tiles =
      shape.has_wgmma && plan.value_dim <= 128 && key_bytes <= 640 && plan.blocks_per_sm == 1;
  plan.stream_tile = has_wide_tiles ? 128 : shape.has_wgmma || key_bytes <= 512 ? 64 : 32;
  const int stage_bytes = plan.stream_tile * key_bytes;
  const auto stages_beside = [&](int query_rows) {
    return (room_of_block(shape, plan.blocks_per_sm) - query_rows * query_bytes) / stage_bytes;
  };
  const bool has_registers = (shape.has_wgmma || plan.value_dim <= 128) && plan.blocks_per_sm == 1;
  // Beside pages, the sequences that only decode would hide the prompts in a mean.
  const std::int64_t queries = shape.is_paged ? shape.queries : shape.mean_queries();
  if (queries * plan.packed_heads > 64 && has_registers && stages_beside(128) >= 2)
    plan.warpgroups = 2;
  const int rows = 64 * plan.warpgroups;
  if (stages_beside(2 * rows) >= 2) plan.q_stages = 2;
  plan.stages = std::min(stages_beside(plan.q_stages * rows), 6);
  if (plan.stages < 1) return std::nullopt;
  plan.shared_bytes =
      plan.q_stages * rows * query_bytes + plan.stages * stage_bytes + spare_shared_bytes;

  plan.head_groups = shape.batch * shape.heads / plan.packed_heads;
  plan.tiles = shape.tiles(shape.queries * plan.packed_heads, rows);
  const std::int64_t cached_heads =
      std::max<std::int64_t>(section_bytes / (shape.mean_keys * key_bytes + 1), 1);
  plan.section = std::min(plan.head_groups, cached_heads * shape.group_size / plan.packed_heads);
  plan.splits = splits_for(shape, plan.head_groups * plan.tiles, shape.visible_keys);
  return plan;
}

std::optional<AttentionPlan> AttentionPlan::backward(const AttentionShape& shape) {
  if (std::max(shape.head_size, shape.value_size) > largest_tiled_head) return std::nullopt;
  AttentionPlan plan{.value_dim = power_of_two_from(std::max(shape.value_size, 64))};
  plan.head_dim = std::max(static_cast<int>(round_up(shape.head_size, 64)), plan.value_dim);
  const int row_bytes = (plan.head_dim + plan.value_dim) * shape.element.itemsize();
  if (shape.has_wgmma && row_bytes <= 640) {
    plan.warpgroups = 2;
    plan.stream_tile = plan.head_dim == 64 ? 128 : 64;
  }
  const int keys = 64 * plan.warpgroups;
  const int fixed_bytes = keys * (row_bytes + 2 * plan.stream_tile * shape.element.itemsize());
  const int statistics_bytes = plan.stream_tile > 64 ? 2048 : 1024;
  const int stage_bytes = plan.stream_tile * row_bytes + statistics_bytes;
  plan.stages = std::min((shape.shared_bytes - fixed_bytes) / stage_bytes, 3);
  if (plan.stages < 1) return std::nullopt;
  plan.shared_bytes = fixed_bytes + plan.stages * stage_bytes + spare_shared_bytes;
  plan.head_groups = shape.batch * shape.heads / shape.group_size;
  plan.tiles = shape.tiles(shape.keys, keys);
  plan.splits = ceil_div(plan.head_dim, 128);
  // A section is about two waves of blocks. That is enough for its short tiles to fill in behind
  // its long ones, and few enough heads for their Q and dO to stay in L2.
  plan.section = ceil_div(plan.head_groups,
                          ceil_div(plan.head_groups * plan.tiles, 2 * shape.multiprocessors));
  return plan;
}

std::optional<DecodePlan> DecodePlan::make(const AttentionShape& shape, std::int64_t queries,
                                           bool values_are_keys) {
  if (shape.head_size > largest_decoded_head || shape.value_size > largest_decoded_value)
    return std::nullopt;
  DecodePlan plan{.head_dim = static_cast<int>(round_up(shape.head_size, 32)),
                  .value_dim = static_cast<int>(round_up(shape.value_size, 32)),
                  .values_are_keys = values_are_keys};
  const int key_bytes = plan.head_dim * shape.key.itemsize() +
                        (values_are_keys ? 0 : plan.value_dim * shape.value.itemsize());
  const auto bytes_with = [&](int stages) {
    return plan.slices *
           kernels::decode_slice_bytes(stages, key_bytes, plan.row_warps, plan.value_dim);
  };
  const std::int64_t rows = queries * shape.group_size;
  plan.row_warps = std::min(power_of_two_from(ceil_div(rows, kernels::decode_warp_rows)), 8);
  plan.slices = std::min(8 / plan.row_warps, 4);
  while (bytes_with(2) > shape.shared_bytes) {
    if (plan.slices * plan.row_warps == 1) return std::nullopt;
    (plan.slices > 1 ? plan.slices : plan.row_warps) /= 2;
  }
  plan.tiles = ceil_div(rows, plan.row_warps * kernels::decode_warp_rows);
  plan.head_groups = shape.heads / shape.group_size;

  // As many blocks share an SM as its registers allow, if each still gets three stages.
  const bool is_light = plan.head_dim * shape.element.itemsize() + 4 * plan.value_dim <= 768;
  plan.blocks_per_sm = (is_light ? 16 : 8) / std::max(plan.slices * plan.row_warps, 4);
  while (plan.blocks_per_sm > 1 && bytes_with(3) > room_of_block(shape, plan.blocks_per_sm))
    --plan.blocks_per_sm;
  // A cluster divides the keys for as long as all blocks run at once and each slice has a tile.
  const std::int64_t clusters = shape.sequences * plan.head_groups * plan.tiles;
  while (shape.is_hopper && plan.cluster < largest_cluster &&
         2 * clusters * plan.cluster <= std::int64_t{shape.multiprocessors} * plan.blocks_per_sm &&
         plan.cluster * plan.slices * kernels::decode_tile_keys < shape.visible_keys) {
    plan.cluster *= 2;
  }
  // A third of the SMs can use most of the memory's rate.
  const std::int64_t blocks = clusters * plan.cluster;
  if (3 * blocks < shape.multiprocessors)
    plan.splits = splits_for(shape, blocks, shape.visible_keys / plan.cluster);
  // Fewer blocks need deeper rings to keep as many bytes in flight.
  if (blocks <= std::int64_t{2} * shape.multiprocessors)
    plan.blocks_per_sm = std::min(plan.blocks_per_sm, 2);
  plan.stages = 2;
  while (plan.stages < 6 && bytes_with(plan.stages + 1) <= room_of_block(shape, plan.blocks_per_sm))
    ++plan.stages;
  plan.shared_bytes = bytes_with(plan.stages);
  return plan;
}

ForwardPlan::ForwardPlan(const AttentionShape& shape, bool values_are_keys) {
  const std::int64_t few = std::max<std::int64_t>(most_decoded_rows / shape.group_size, 1);
  const std::int64_t mean =
      shape.is_varlen ? ceil_div(shape.queries, shape.sequences) : shape.queries;
  if (shape.queries > few && mean > 1) prompts = AttentionPlan::forward(shape);
  if (!prompts) {
    decoding = DecodePlan::make(shape, mean, values_are_keys);
    most_decoded_queries = shape.queries;
  } else if (shape.is_paged && shape.sequences > 1) {
    decoding = DecodePlan::make(shape, mean <= few ? mean : 1, values_are_keys);
    if (decoding) {
      most_decoded_queries =
          decoding->tiles * decoding->row_warps * kernels::decode_warp_rows / shape.group_size;
    }
  }
}

}  // namespace plait::detail::cuda
