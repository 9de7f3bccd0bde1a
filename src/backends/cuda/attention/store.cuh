// Stores rows of accumulators straight from registers.
//
// `Config` has Result, the stored type, and STORES_VECTORS: whether 4 divides the head dimensions.

#pragma once

#include "backends/cuda/mma/warpgroup_mma.cuh"

namespace plait::kernels {

// Stores the first or the second of this thread's two rows, times `scale`, unless `to` is null.
// The whole warp must call it.
template <class Config, int Count>
inline void store_row(typename Config::Result* to, int columns, const float (&acc)[Count], int half,
                      float scale) {
  using Result = typename Config::Result;
  if constexpr (sizeof(Result) == 2 && Config::STORES_VECTORS) {
    // Neighbouring threads trade pairs, so that four threads fill a 32-byte sector.
    const bool is_odd = threadIdx.x % 2;
#pragma unroll
    for (int i = 2 * half; i < Count; i += 8) {
      const uint32 left = pack(Result(), acc[i] * scale, acc[i + 1] * scale);
      const uint32 right = pack(Result(), acc[i + 4] * scale, acc[i + 5] * scale);
      const uint32 traded = __shfl_xor_sync(~0U, is_odd ? left : right, 1);
      const int column = i / 8 * 16 + is_odd * 8 + (threadIdx.x & 2) * 2;
      if (to != nullptr && column < columns) {
        *reinterpret_cast<Vector<uint32, 2>*>(to + column) = {is_odd ? traded : left,
                                                              is_odd ? right : traded};
      }
    }
  } else {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (i / 2 % 2 == half && to != nullptr && int(accumulator_column(i)) < columns)
        to[accumulator_column(i)] = encode<Result>(acc[i] * scale);
    }
  }
}

}  // namespace plait::kernels
