#include "backends/cuda/attention/attention_plan.hpp"

#include <algorithm>
#include <bit>

#include "backends/cuda/mma/launch_shape.hpp"

namespace plait::detail::cuda {
namespace {

/// What the L2 cache keeps of data that every multiprocessor reads.
constexpr std::int64_t section_bytes = 16 << 20;

}  // namespace

AttentionShape::AttentionShape(const CudaBackend& backend, const AttentionOperands& operands)
    : is_varlen(operands.is_packed),
      has_wgmma(backend.is_hopper() && operands.q.dtype != float32),
      batch(operands.q.shape[0]),
      sequences(is_varlen ? operands.query_starts->count() - 1 : batch),
      heads(operands.q.shape[1]),
      group_size(heads / operands.k.shape[1]),
      queries(operands.q.shape[2]),
      keys(operands.k.shape[2]),
      head_dim(static_cast<int>(std::bit_ceil<std::uint64_t>(
          std::max<std::int64_t>({operands.q.shape[3], operands.v.shape[3], 64})))),
      row_bytes(head_dim * operands.q.dtype.itemsize()),
      shared_bytes(backend.shared_bytes() - spare_shared_bytes),
      multiprocessors(backend.multiprocessors()) {}

AttentionPlan AttentionPlan::forward(const AttentionShape& shape, const AttentionForm& form) {
  AttentionPlan plan;
  const std::int64_t sequences_in_entry = shape.is_varlen ? shape.sequences : 1;
  // With few queries, packing a GQA group's heads into one tile fills it and reads K and V once.
  if (shape.queries / sequences_in_entry < 128) plan.packed_heads = shape.group_size;
  const std::int64_t visible_keys =
      form.window > 0 ? std::min(form.window, shape.keys) : shape.keys / sequences_in_entry;
  // With few keys a work tile is mostly latency, which several small blocks on one SM hide.
  if (shape.has_wgmma && shape.head_dim == 64 && visible_keys <= 256) plan.blocks_per_sm = 3;
  const bool has_wide_tiles = shape.has_wgmma && shape.head_dim <= 128 && plan.blocks_per_sm == 1;
  plan.stream_tile = has_wide_tiles ? 128 : shape.has_wgmma || shape.row_bytes <= 256 ? 64 : 32;
  // Each further block also takes its own spare bytes and the system's.
  const int room =
      (shape.shared_bytes - (plan.blocks_per_sm - 1) * (spare_shared_bytes + system_shared_bytes)) /
      plan.blocks_per_sm;
  const int stage_bytes = 2 * plan.stream_tile * shape.row_bytes;
  const auto stages_beside = [&](int query_rows) {
    return (room - query_rows * shape.row_bytes) / stage_bytes;
  };
  const bool has_registers = (shape.has_wgmma || shape.head_dim <= 128) && plan.blocks_per_sm == 1;
  if (shape.queries * plan.packed_heads / sequences_in_entry > 64 && has_registers &&
      stages_beside(128) >= 2)
    plan.warpgroups = 2;
  const int rows = 64 * plan.warpgroups;
  if (stages_beside(2 * rows) >= 2) plan.q_stages = 2;
  plan.stages = std::clamp(stages_beside(plan.q_stages * rows), 0, 6);
  plan.shared_bytes =
      plan.q_stages * rows * shape.row_bytes + plan.stages * stage_bytes + spare_shared_bytes;

  plan.head_groups = shape.batch * shape.heads / plan.packed_heads;
  plan.tiles = shape.tiles(shape.queries * plan.packed_heads, rows);
  const std::int64_t cached_heads = std::max<std::int64_t>(
      section_bytes / (2 * shape.keys / sequences_in_entry * shape.row_bytes + 1), 1);
  plan.section = std::min(plan.head_groups, cached_heads * shape.group_size / plan.packed_heads);
  // Flash-Decoding splits the keys only to occupy idle SMs, and only if they are enough to repay
  // merging the splits.
  plan.splits = std::clamp<std::int64_t>(
      std::min(shape.multiprocessors / (plan.head_groups * plan.tiles), visible_keys / 512), 1,
      128);
  if (visible_keys < 2048) plan.splits = 1;
  return plan;
}

AttentionPlan AttentionPlan::backward(const AttentionShape& shape) {
  AttentionPlan plan;
  if (shape.has_wgmma && shape.head_dim <= 128) {
    plan.warpgroups = 2;
    plan.stream_tile = shape.head_dim == 64 ? 128 : 64;
  }
  const int keys = 64 * plan.warpgroups;
  const int fixed_bytes =
      2 * keys * (shape.row_bytes + plan.stream_tile * shape.row_bytes / shape.head_dim);
  const int statistics_bytes = plan.stream_tile > 64 ? 2048 : 1024;
  const int stage_bytes = 2 * plan.stream_tile * shape.row_bytes + statistics_bytes;
  plan.stages = std::clamp((shape.shared_bytes - fixed_bytes) / stage_bytes, 0, 3);
  plan.shared_bytes = fixed_bytes + plan.stages * stage_bytes + spare_shared_bytes;
  plan.head_groups = shape.batch * shape.heads / shape.group_size;
  plan.tiles = shape.tiles(shape.keys, keys);
  plan.splits = ceil_div(shape.head_dim, 128);
  // A section is about two waves of blocks. That is enough for its short tiles to fill in behind
  // its long ones, and few enough heads for their Q and dO to stay in L2.
  plan.section = ceil_div(plan.head_groups,
                          ceil_div(plan.head_groups * plan.tiles, 2 * shape.multiprocessors));
  return plan;
}

}  // namespace plait::detail::cuda
