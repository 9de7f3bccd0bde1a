// Decides whether a product computes its own row, as in `prologue.wgsl`.

#include "backends/webgpu/gemm/prologue.hpp"

#include "backends/webgpu/rows/map_rows.hpp"

namespace plait::detail::webgpu {
namespace {

/// What the row groups of both stages and a table of codes take at most.
constexpr std::int64_t other_workgroup_bytes = 13 << 10;
/// Every workgroup repeats the prologue, and for longer rows that costs more than a dispatch.
constexpr std::int64_t widest_row = 4096;
/// So it does for the many workgroups of a wider product.
constexpr std::int64_t most_columns = 1 << 15;

}  // namespace

std::int64_t WebGpuBackend::widest_prologue() const {
  // An element takes four bytes, and its share of the gaps.
  return std::min(widest_row,
                  (adapter_.limits.maxComputeWorkgroupStorageSize - other_workgroup_bytes) / 5);
}

bool WebGpuBackend::matmul_with_prologue(const Prologue& prologue, const RowProduct& product) {
  const std::int64_t width = prologue.map.width();
  const bool is_packed = product.packed.format != nullptr;
  const std::int64_t columns = product.operands.back().count();
  if (width % (is_packed ? 32 : 4) != 0 || element_count(prologue.map.shape) != width ||
      compute_type(product.x.dtype) != float32 || (product.ids != nullptr && !is_packed) ||
      columns > most_columns)
    return false;
  const ShaderLaunch row = prologue_launch(*this, prologue);
  return is_packed ? packed_matmul_after(*this, row, product) : matmul_after(*this, row, product);
}

}  // namespace plait::detail::webgpu
