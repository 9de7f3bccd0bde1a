// Runs several small kernels, its *stages*, in one launch. See `LaunchMerger`. Each has blocks of
// the default size, a grid of one dimension, and little shared memory, all static.
//
// Config has:
//   STAGES   how many there are. `KernelSpec::with_stage` adds each.
//   CHAINED  a bit for each stage that one block runs, in order with the others of its chain.

#pragma once

#include "backends/cuda/map/map.cuh"
#include "backends/cuda/map/reduce.cuh"
#include "backends/cuda/map/select.cuh"
#include "backends/cuda/rows/map_rows.cuh"
#include "backends/cuda/rows/sort.cuh"
#include "backends/cuda/runtime/merged_params.hpp"

namespace plait::kernels {

template <int I>
struct StageNumber {};

template <class Config, int I>
using StageKernel = decltype(Config::stage(StageNumber<I>()));

// The parameters of stage I and of those after it.
template <class Config, int I, bool IsLast = I + 1 == Config::STAGES>
struct StageParams {
  typename StageKernel<Config, I>::Params own;
  StageParams<Config, I + 1> rest;
};
template <class Config, int I>
struct StageParams<Config, I, true> {
  typename StageKernel<Config, I>::Params own;
};

template <class Config>
struct MergedKernel : DefaultLaunchBounds {
  static constexpr int MIN_BLOCKS = 1;

  struct Params {
    StageBlocks blocks[Config::STAGES];
    StageParams<Config, 0> stages;
  };

  template <int I>
  static void run_from(const Params& params, const StageParams<Config, I>& stage, uint32 block) {
    using Kernel = StageKernel<Config, I>;
    static_assert(Kernel::THREADS == THREADS);
    const auto [first, count] = params.blocks[I];
    if constexpr ((Config::CHAINED >> I & 1) == 0) {
      if (block - first < count) return Kernel::run(stage.own, {block - first, 0, count}, nullptr);
    } else if (block == first) {
      uint32 turn = 0;
#pragma unroll 1
      do {
        Kernel::run(stage.own, {turn, 0, count}, nullptr);
        __syncthreads();
      } while (++turn < count);
    }
    if constexpr (I + 1 < Config::STAGES) run_from<I + 1>(params, stage.rest, block);
  }

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    run_from<0>(params, params.stages, block.x);
  }
};

}  // namespace plait::kernels
