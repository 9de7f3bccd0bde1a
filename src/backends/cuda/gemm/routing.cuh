// The token permutation of a mixture of experts (MoE): it sorts rows by their experts, so that a
// grouped GEMM can multiply them.

#pragma once

#include "backends/cuda/codegen/block_sum.cuh"
#include "backends/cuda/codegen/fault.cuh"
#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/gemm/routing_params.hpp"

namespace plait::kernels {

// A stable counting sort, in which each block finds the rows of one expert. `Config` has PADDING,
// the rows of zeros that follow each expert's.
template <class Config>
struct SortByExpertKernel : DefaultLaunchBounds {
  using Params = RoutingParams;

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    __shared__ int rows_of_earlier_experts;
    wait_for_earlier_kernels();
    if (threadIdx.x == 0) rows_of_earlier_experts = 0;
    __syncthreads();
    const int expert = block.x, per_thread = (params.rows + THREADS - 1) / THREADS;
    const int begin = threadIdx.x * per_thread, end = min(begin + per_thread, int(params.rows));
    // An id out of range counts as expert 0 here, and `PermuteRowsKernel` reports it.
    const auto expert_of = [&](int row) {
      const int64 id = params.ids[row] + (params.ids[row] < 0 ? params.experts : 0);
      return uint64(id) < params.experts ? int(id) : 0;
    };
    int earlier = 0, own = 0;
#pragma unroll 8
    for (int row = begin; row < end; ++row)
      earlier += expert_of(row) < expert, own += expert_of(row) == expert;
    atomicAdd(&rows_of_earlier_experts, earlier);
    int position = sum_before<THREADS>(own);
    const int first = rows_of_earlier_experts + Config::PADDING * expert;
    position += first;
    for (int row = begin, last = position + own; position < last; ++row) {
      if (expert_of(row) == expert) params.original_rows[position++] = row;
    }
    if (threadIdx.x != THREADS - 1) return;
    params.groups[expert] = {first, position};
    for (int i = 0; i < Config::PADDING; ++i) params.original_rows[position + i] = -1;
  }
};

// Each block copies one row to its sorted position. `Config` is empty, and any block size will do.
template <class Config>
struct PermuteRowsKernel : DefaultLaunchBounds {
  using Params = RoutingParams;

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    using Chunk = Vector<uint32, 4>;
    wait_for_earlier_kernels();
    const int row = params.original_rows[block.x], slots = params.slots;
    const Chunk* from = reinterpret_cast<const Chunk*>(
        params.source + row / slots * params.token_stride + row % slots * params.slot_stride);
    Chunk* to = static_cast<Chunk*>(params.sorted) + block.x * params.sorted_stride;
#pragma unroll 4
    for (int i = threadIdx.x; i < params.chunks; i += blockDim.x)
      to[i] = row < 0 ? Chunk{} : from[i];
    if (row >= 0 && threadIdx.x == 0) params.faults.resolve(params.ids[row], params.experts);
  }
};

}  // namespace plait::kernels
