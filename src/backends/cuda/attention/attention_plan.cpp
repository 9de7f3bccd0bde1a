#include "backends/cuda/attention/attention_plan.hpp"

#include <algorithm>
#include <bit>

namespace plait::detail::cuda {
namespace {

/// For aligning the tiles, and for barriers and items.
constexpr int spare_bytes = 1024 + 512;
/// What the L2 cache keeps of data that every multiprocessor reads.
constexpr std::int64_t section_bytes = 16 << 20;

}  // namespace

AttentionShape::AttentionShape(const CudaBackend& backend, const AttentionOperands& operands)
    : is_packed(operands.is_packed),
      has_wgmma(backend.is_hopper() && operands.q.dtype != float32),
      batch(operands.q.shape[0]),
      sequences(is_packed ? operands.query_starts->count() - 1 : batch),
      heads(operands.q.shape[1]),
      group(heads / operands.k.shape[1]),
      queries(operands.q.shape[2]),
      keys(operands.k.shape[2]),
      size(static_cast<int>(std::bit_ceil<std::uint64_t>(
          std::max<std::int64_t>({operands.q.shape[3], operands.v.shape[3], 64})))),
      row_bytes(size * operands.q.dtype.itemsize()),
      shared_bytes(backend.shared_bytes() - spare_bytes),
      multiprocessors(backend.multiprocessors()) {}

AttentionPlan AttentionPlan::forward(const AttentionShape& shape, const AttentionForm& form) {
  AttentionPlan plan;
  const std::int64_t share = shape.is_packed ? shape.sequences : 1;
  // A few queries would leave tiles empty, and have each head of a group read K and V again.
  if (shape.queries / share < 128) plan.stacked = shape.group;
  const std::int64_t seen =
      form.window > 0 ? std::min(form.window, shape.keys) : shape.keys / share;
  // With few keys an item is mostly waiting, so several small blocks take turns.
  if (shape.has_wgmma && shape.size == 64 && seen <= 256) plan.residents = 3;
  const bool has_long_steps = shape.has_wgmma && shape.size <= 128 && plan.residents == 1;
  plan.step = has_long_steps ? 128 : shape.has_wgmma || shape.row_bytes <= 256 ? 64 : 32;
  // Each further block also takes its spare bytes, and 1 KB for the system.
  const int room =
      (shape.shared_bytes - (plan.residents - 1) * (spare_bytes + 1024)) / plan.residents;
  const int stage_bytes = 2 * plan.step * shape.row_bytes;
  const auto stages_beside = [&](int query_rows) {
    return (room - query_rows * shape.row_bytes) / stage_bytes;
  };
  const bool has_registers = (shape.has_wgmma || shape.size <= 128) && plan.residents == 1;
  if (shape.queries * plan.stacked / share > 64 && has_registers && stages_beside(128) >= 2)
    plan.teams = 2;
  const int rows = 64 * plan.teams;
  if (stages_beside(2 * rows) >= 2) plan.query_stages = 2;
  plan.stages = std::clamp(stages_beside(plan.query_stages * rows), 0, 6);
  plan.shared_bytes =
      plan.query_stages * rows * shape.row_bytes + plan.stages * stage_bytes + spare_bytes;

  plan.units = shape.batch * shape.heads / plan.stacked;
  plan.tiles = shape.tiles(shape.queries * plan.stacked, rows);
  const std::int64_t cached_heads =
      std::max<std::int64_t>(section_bytes / (2 * shape.keys / share * shape.row_bytes + 1), 1);
  plan.section = std::min(plan.units, cached_heads * shape.group / plan.stacked);
  // Keys are divided only to occupy idle multiprocessors, and when that repays merging the parts.
  plan.parts = std::clamp<std::int64_t>(
      std::min(shape.multiprocessors / (plan.units * plan.tiles), seen / 512), 1, 128);
  if (seen < 2048) plan.parts = 1;
  return plan;
}

AttentionPlan AttentionPlan::backward(const AttentionShape& shape) {
  AttentionPlan plan;
  if (shape.has_wgmma && shape.size <= 128) {
    plan.teams = 2;
    plan.step = shape.size == 64 ? 128 : 64;
  }
  const int keys = 64 * plan.teams;
  const int fixed_bytes = 2 * keys * (shape.row_bytes + plan.step * shape.row_bytes / shape.size);
  const int stage_bytes = 2 * plan.step * shape.row_bytes + 1024;
  plan.stages = std::clamp((shape.shared_bytes - fixed_bytes) / stage_bytes, 0, 3);
  plan.shared_bytes = fixed_bytes + plan.stages * stage_bytes + spare_bytes;
  plan.units = shape.batch * shape.heads / shape.group;
  plan.tiles = shape.tiles(shape.keys, keys);
  plan.parts = ceil_div(shape.size, 128);
  // Several waves of blocks, so that the last are short, of few heads, so that they share what they
  // read.
  plan.section = ceil_div(plan.units, ceil_div(plan.units * plan.tiles, 2 * shape.multiprocessors));
  return plan;
}

}  // namespace plait::detail::cuda
