// The fused elementwise kernel: runs a generated program at each step of a strided loop, with
// vectorized loads and stores.
//
// Config has:
//   Index, RANK, LANES, UNROLL  from `Walk`.
//   TILE_COLUMNS                the vectors across a tile of the last two axes, or 0 for no tiles.
//   TRANSPOSED                  an input of which a thread loads UNROLL rows at once, or -1.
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
  static constexpr int TRANSPOSED = Config::TRANSPOSED;
  using Params = MapParams<Program, RANK>;

  // This thread's ith step of the loop, or -1 if that is past the end.
  //
  // With a transposed input, a block takes a tile of the last two axes and a warp a patch of that,
  // so that reads and writes are both coalesced.
  static Index position_of(const Params& params, BlockIndex block, int i) {
    // A thread's steps are either neighbouring rows, or far apart.
    constexpr int height = TRANSPOSED >= 0 ? UNROLL : 1;
    const int own = i / height * THREADS + threadIdx.x;
    if constexpr (TILE_COLUMNS == 0) {
      const Index position = Index(block.x) * (THREADS * UNROLL) + own;
      return position < Index(params.loop.count) ? position : -1;
    } else {
      constexpr int columns_in_tile = TILE_COLUMNS + (TILE_COLUMNS == 0);
      constexpr int rows_in_tile = THREADS * UNROLL / columns_in_tile;
      constexpr int threads_down = rows_in_tile / height;
      constexpr int patch_columns = LANES > 4 ? 2 : LANES > 1 ? 4 : 8;
      const Index rows = params.loop.axes[RANK - 1 - (RANK > 1)].size,
                  columns = params.loop.axes[RANK - 1].size;
      const uint32 across = (columns - 1) / columns_in_tile + 1,
                   down = (rows - 1) / rows_in_tile + 1;
      const Index column = Index(block.x % across) * columns_in_tile +
                           own / (patch_columns * threads_down) * patch_columns +
                           own % patch_columns;
      const Index row = Index(block.x / across % down) * rows_in_tile +
                        own / patch_columns % threads_down * height + i % height;
      return row < rows && column < columns
                 ? (Index(block.x / across / down) * rows + row) * columns + column
                 : -1;
    }
  }

  // Transposes a patch in registers, where loading its narrow elements one by one would be slow.
  static void run_transposed(const Params& params, Index position) {
    typename Program::Inputs inputs;
    auto& given = Program::template input_number<TRANSPOSED>(inputs);
    using Column = decltype(vector_like<UNROLL>(given));
    Index offsets[Program::OPERANDS] = {};
    params.loop.advance(offsets, position);
    const auto* first = reinterpret_cast<const WordsOf<Column>*>(params.operands.bases[TRANSPOSED]);
    const Index step = Index(params.operands.lane_steps[TRANSPOSED]) / UNROLL;
    WordsOf<Column> columns[LANES];
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane)
      columns[lane] = first[offsets[TRANSPOSED] / UNROLL + lane * step];
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) {
      Program::load_inputs(inputs, params.operands, offsets);
#pragma unroll
      for (int lane = 0; lane < LANES; ++lane)
        given.lanes[lane] = bitcast<Column>(columns[lane]).lanes[i];
      typename Program::Outputs outputs;
      Program::compute(outputs, inputs, params.operands);
      Program::store_outputs(outputs, params.operands, offsets);
#pragma unroll
      for (int j = 0; j < Program::OPERANDS; ++j)
        offsets[j] += Index(params.loop.axes[RANK - 2].strides[j]);
    }
  }

  template <int Length, class T>
  static Vector<T, Length> vector_like(Vector<T, LANES>);

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    wait_for_earlier_kernels();
    if constexpr (TRANSPOSED >= 0) {
      if (position_of(params, block, 0) >= 0) run_transposed(params, position_of(params, block, 0));
      return;
    }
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
