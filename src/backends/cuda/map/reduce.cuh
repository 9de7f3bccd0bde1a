// A tree reduction with a fused prologue. For each step of the kept loop, it combines a generated
// program's output over the reduced loop: in registers, by warp shuffles, then in shared memory.
//
// The block has two dimensions. Its x dimension and a thread's lanes run along memory, so
// that loads are coalesced. `block.y` picks a split of the reduced loop.
//
// Config has:
//   Index, RANK, LANES, UNROLL  from the `Walk` of the reduced loop.
//   KEPT_RANK                   the rank of the kept loop.
//   ALONG                       whether x and the lanes follow the reduced loop, not the kept one.
//   IS_FLAT                     whether the block is launched with one dimension, for `merged.cuh`.
//   Total, identity, combine    from `KernelSpec::with_total`.
//   Result                      the type that is stored.
//   Program                     `ProgramSource::computation`, with one output of type `Total`.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/map/reduce_params.hpp"

namespace plait::kernels {

template <class Config>
struct ReduceKernel : DefaultLaunchBounds {
  using Index = typename Config::Index;
  using Total = typename Config::Total;
  using Result = typename Config::Result;
  using Program = typename Config::Program;
  static constexpr int RANK = Config::RANK;
  static constexpr int LANES = Config::LANES;
  static constexpr int UNROLL = Config::UNROLL;
  static constexpr int KEPT_RANK = Config::KEPT_RANK;
  static constexpr int ALONG = Config::ALONG;
  using Inputs = typename Program::Inputs;
  using Outputs = typename Program::Outputs;
  static constexpr int INPUTS = Program::INPUTS;
  static constexpr int OPERANDS = Program::OPERANDS;
  using Params = ReduceParams<Program, KEPT_RANK, RANK>;

  static constexpr int TOTALS = ALONG ? 1 : LANES;

  // Where this thread is in the block's two dimensions.
  struct Place {
    static Place of(const Params& params) {
      if (!Config::IS_FLAT) return {blockDim.x, blockDim.y, threadIdx.x, threadIdx.y};
      const uint32 shift = params.splits.width_shift, width = 1 << shift;
      return {width, uint32(THREADS) >> shift, threadIdx.x & (width - 1), threadIdx.x >> shift};
    }

    uint32 width, height, x, y;
  };

  static void accumulate(Total (&totals)[LANES], const Params& params, BlockIndex block,
                         Place place, const Index (&origin)[OPERANDS]) {
    const Index step = ALONG ? place.width : place.height;
    const int64 begin = block.y * params.splits.length;
    const Index end = min(params.reduced.count, begin + params.splits.length);
    for (Index at = begin + (ALONG ? place.x : place.y); at < end; at += UNROLL * step) {
      Inputs inputs[UNROLL];
#pragma unroll
      for (int i = 0; i < UNROLL; ++i) {
        Index offsets[OPERANDS];
#pragma unroll
        for (int k = 0; k < OPERANDS; ++k) offsets[k] = origin[k];
        // Past the end a thread reads a valid position again, which keeps the loads free of
        // branches.
        params.reduced.advance(offsets, at + i * step < end ? at + i * step : at);
        Program::load_inputs(inputs[i], params.operands, offsets);
      }
      // The unrolled terms are combined with each other first, which shortens the chain of
      // roundings.
      Outputs group;
      Program::compute(group, inputs[0], params.operands);
#pragma unroll
      for (int i = 1; i < UNROLL; ++i) {
        Outputs terms;
        Program::compute(terms, inputs[i], params.operands);
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) {
          if (at + i * step < end)
            group.y0.lanes[lane] = Config::combine(group.y0.lanes[lane], terms.y0.lanes[lane]);
        }
      }
#pragma unroll
      for (int lane = 0; lane < LANES; ++lane)
        totals[lane] = Config::combine(totals[lane], group.y0.lanes[lane]);
    }
  }

  // Leaves the totals of the threads that share a result in the first of them.
  static void combine_across_block(Total (&totals)[LANES], Place place) {
    __shared__ Total shared[TOTALS][THREADS];
    if (ALONG) {
#pragma unroll
      for (int lane = 1; lane < LANES; ++lane) totals[0] = Config::combine(totals[0], totals[lane]);
      for (int distance = min(place.width, 32U) / 2; distance > 0; distance /= 2) {
        totals[0] = Config::combine(totals[0], __shfl_xor_sync(~0U, totals[0], distance));
      }
    }
    const int thread = place.y * place.width + place.x;
    const int member = ALONG ? place.x : place.y;
    const int spacing = ALONG ? 1 : place.width;
    for (int half = (ALONG ? place.width : place.height) / 2; half >= (ALONG ? 32 : 1); half /= 2) {
      if (member >= half && member < 2 * half) {
#pragma unroll
        for (int i = 0; i < TOTALS; ++i) shared[i][thread] = totals[i];
      }
      __syncthreads();
      if (member < half) {
#pragma unroll
        for (int i = 0; i < TOTALS; ++i)
          totals[i] = Config::combine(totals[i], shared[i][thread + half * spacing]);
      }
    }
  }

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    const Place place = Place::of(params);
    wait_for_earlier_kernels();
    const Index position =
        ALONG ? Index(block.x) * place.height + place.y : Index(block.x) * place.width + place.x;
    const bool exists = position < Index(params.kept.count);
    Index origin[OPERANDS] = {};
    Total totals[LANES];
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) totals[lane] = Config::identity();
    if (exists) {
      params.kept.advance(origin, position);
      accumulate(totals, params, block, place, origin);
    }
    combine_across_block(totals, place);

    if (!exists || (ALONG ? place.x : place.y) != 0) return;
    Result* results = static_cast<Result*>(params.operands.bases[INPUTS]) +
                      block.y * params.splits.result_stride + origin[INPUTS];
#pragma unroll
    for (int i = 0; i < TOTALS; ++i)
      results[i * params.operands.lane_steps[INPUTS]] = encode<Result>(totals[i]);
  }
};

}  // namespace plait::kernels
