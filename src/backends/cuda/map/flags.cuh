// Stream compaction, for `nonzero` and boolean masks. One launch counts the set flags of each tile.
// After a prefix sum of the counts, another writes the flags' coordinates. A block takes one tile.
//
// Config has:
//   Index, RANK  from `Walk`.
//   LOCATES      whether this is the second launch.

#pragma once

#include "backends/cuda/codegen/block_sum.cuh"
#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/map/flags_params.hpp"

namespace plait::kernels {

template <class Config>
struct FlagsKernel : DefaultLaunchBounds {
  using Index = typename Config::Index;
  static constexpr int RANK = Config::RANK;
  static constexpr int LOCATES = Config::LOCATES;
  static constexpr int TILE = THREADS * 16;
  using Params = FlagsParams<RANK>;

  // A bit for each of this thread's 16 flags.
  static uint32 own_flags(const Params& params, BlockIndex block) {
    const int64 first = int64(block.x) * TILE + threadIdx.x * 16;
    uint32 bits = 0;
    if (first + 16 <= params.loop.count && uint64(params.flags) % 16 == 0) {
      const auto words = *reinterpret_cast<const Vector<uint32, 4>*>(params.flags + first);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32 word = words.lanes[i];
        const uint32 top_bits = (((word & 0x7F7F7F7F) + 0x7F7F7F7F) | word) & 0x80808080;
        bits |= top_bits * 0x00204081 >> 28 << 4 * i;  // The product packs the four bits.
      }
    } else {
      for (int i = 0; i < 16 && first + i < params.loop.count; ++i)
        bits |= (params.flags[first + i] != 0) << i;
    }
    return bits;
  }

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    wait_for_earlier_kernels();
    uint32 bits = own_flags(params, block);
    const int64 before = LOCATES && block.x > 0 ? params.counts[block.x - 1] : 0;
    const int count = LOCATES ? params.counts[block.x] - before : 0;
    int rank = sum_before<THREADS>(__popc(bits));
    if constexpr (LOCATES) {
      // The positions are gathered first, so that neighbouring threads write neighbouring rows.
      __shared__ uint16 positions[TILE];
      for (; bits != 0; bits &= bits - 1) positions[rank++] = threadIdx.x * 16 + __ffs(bits) - 1;
      __syncthreads();
      for (int i = threadIdx.x; i < count; i += THREADS) {
        Index found[RANK] = {};
        params.loop.advance(found, Index(block.x) * TILE + positions[i]);
        int64* row = params.coordinates + (before + i) * RANK;
        if constexpr (RANK == 2) {
          *reinterpret_cast<Vector<int64, 2>*>(row) = {found[0], found[RANK - 1]};
        } else {
          for (int axis = 0; axis < RANK; ++axis) row[axis] = found[axis];
        }
      }
    } else if (threadIdx.x == THREADS - 1) {
      params.counts[block.x] = rank + __popc(bits);
    }
  }
};

}  // namespace plait::kernels
