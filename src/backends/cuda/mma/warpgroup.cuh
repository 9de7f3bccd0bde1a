// A warpgroup is four neighbouring warps that compute a tile of 64 rows together, 16 for each warp.
// Its accumulators lie in registers as wgmma defines, whichever instruction does the work.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"

namespace plait::kernels {

constexpr int WARPGROUP_THREADS = 128;

// The shuffle tells the compiler that the whole warp has the same value.
inline int warpgroup_index() { return __shfl_sync(~0U, threadIdx.x / WARPGROUP_THREADS, 0); }

// The row and the column of this thread's ith accumulator in its warpgroup's tile. A thread has
// two rows, eight apart, and two neighbouring columns in every eight.
inline uint32 accumulator_row(int i) {
  return threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4 + (i & 2) * 4;
}
inline uint32 accumulator_column(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + (i & 1); }

}  // namespace plait::kernels
