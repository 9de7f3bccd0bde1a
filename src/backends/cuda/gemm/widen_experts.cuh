// Converts a slab of the experts' weights to a wider type, and skips the experts that no row chose.
//
// `Config` has:
//   Narrow, Wide  the two types
//   LANES         the elements that a thread moves at once; if several, the step is 1
//   BLOCKS        the blocks for each expert

#pragma once

#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/gemm/widen_experts_params.hpp"

namespace plait::kernels {

template <class Config>
class WidenExpertsKernel : public DefaultLaunchBounds {
 public:
  using Params = WidenExpertsParams;

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    const int64 expert = block.x / Config::BLOCKS;
    wait_for_earlier_kernels();
    if (!is_chosen(params, expert)) return;
    // A warp takes a line at a time.
    for (int64 line = block.x % Config::BLOCKS * WARPS + threadIdx.x / 32; line < params.lines;
         line += Config::BLOCKS * WARPS) {
      const Narrow* from = static_cast<const Narrow*>(params.source) +
                           expert * params.expert_stride + line * params.line_stride;
      Wide* to =
          static_cast<Wide*>(params.widened) + (expert * params.lines + line) * params.length;
#pragma unroll 4
      for (int64 i = threadIdx.x % 32 * LANES; i < params.length; i += 32 * LANES) {
        const auto narrow = *reinterpret_cast<const Vector<Narrow, LANES>*>(from + i * params.step);
        Vector<Wide, LANES> wide;
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane)
          wide.lanes[lane] = encode<Wide>(decode(narrow.lanes[lane]));
        *reinterpret_cast<Vector<Wide, LANES>*>(to + i) = wide;
      }
    }
  }

 private:
  using Narrow = typename Config::Narrow;
  using Wide = typename Config::Wide;
  static constexpr int LANES = Config::LANES, WARPS = THREADS / 32;

  static bool is_chosen(const Params& params, int64 expert) {
    for (int64 first = 0; first < params.rows; first += THREADS) {
      const int64 id = params.ids[min(first + threadIdx.x, params.rows - 1)];
      if (__syncthreads_or(id == expert || id == expert - params.experts)) return true;
    }
    return false;
  }
};

}  // namespace plait::kernels
