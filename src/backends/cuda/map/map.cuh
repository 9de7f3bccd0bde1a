// The fused elementwise kernel: runs a generated program at each step of a strided loop, with
// vectorized loads and stores.
//
// Config has:
//   Index, RANK, LANES, UNROLL  from `Walk`.
//   TILE_COLUMNS                the vectors across a tile of the last two axes, or 0 for no tiles.
//   Program                     from `KernelSpec::with_program`.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/map/map_params.hpp"

namespace plait::kernels {

template <class Config>
struct MapKernel : DefaultLaunchBounds {
  using Index = typename Config::Index;
  using Program = typename Config::Program;
  static constexpr int RANK = Config::RANK;
  static constexpr int LANES = Config::LANES;
  static constexpr int UNROLL = Config::UNROLL;
  static constexpr int TILE_COLUMNS = Config::TILE_COLUMNS;
  using Params = MapParams<Program, RANK>;

  // This thread's ith step of the loop, or -1 if that is past the end.
  //
  // With a transposed input, a block takes a tile of the last two axes and a warp a patch of that,
  // so that reads and writes are both coalesced.
  static Index position_of(const Params& params, BlockIndex block, int i) {
    const int own = i * THREADS + threadIdx.x;
    if constexpr (TILE_COLUMNS == 0) {
      const Index position = Index(block.x) * (THREADS * UNROLL) + own;
      return position < Index(params.loop.count) ? position : -1;
    } else {
      constexpr int columns_in_tile = TILE_COLUMNS + (TILE_COLUMNS == 0);
      constexpr int rows_in_tile = THREADS * UNROLL / columns_in_tile;
      constexpr int patch_columns = LANES > 4 ? 2 : LANES > 1 ? 4 : 8;
      const Index rows = params.loop.axes[RANK - 1 - (RANK > 1)].size,
                  columns = params.loop.axes[RANK - 1].size;
      const uint32 across = (columns - 1) / columns_in_tile + 1,
                   down = (rows - 1) / rows_in_tile + 1;
      const Index column = Index(block.x % across) * columns_in_tile +
                           own / (patch_columns * rows_in_tile) * patch_columns +
                           own % patch_columns;
      const Index row =
          Index(block.x / across % down) * rows_in_tile + own / patch_columns % rows_in_tile;
      return row < rows && column < columns
                 ? (Index(block.x / across / down) * rows + row) * columns + column
                 : -1;
    }
  }

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    wait_for_earlier_kernels();
    Index offsets[UNROLL][Program::OPERANDS] = {};
    typename Program::Inputs inputs[UNROLL];
    // Every load starts before the first result is needed.
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) {
      if (position_of(params, block, i) < 0) continue;
      params.loop.advance(offsets[i], position_of(params, block, i));
      Program::load_inputs(inputs[i], params.operands, offsets[i]);
    }
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) {
      if (position_of(params, block, i) < 0) continue;
      typename Program::Outputs outputs;
      Program::compute(outputs, inputs[i], params.operands);
      Program::store_outputs(outputs, params.operands, offsets[i]);
    }
  }
};

}  // namespace plait::kernels
