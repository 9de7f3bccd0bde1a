// Runs the generated `compute` at each step of a loop. The generator defines `Index`, `Operands`,
// `Inputs`, `Outputs`, `load_inputs`, `store_outputs` and the constants in capitals.

struct Arguments {
  Operands operands;
  Loop<RANK, OPERANDS> loop;
};

// The step of the loop that is this thread's ith, or -1.
//
// With a transposed input, a block takes a tile of the last two axes and a warp a patch of that, so
// that reads and writes both fill their sectors of memory.
inline Index position_of(const Arguments& args, int i) {
  const int own = i * THREADS + threadIdx.x;
  if constexpr (TILE_COLUMNS == 0) {
    const Index position = Index(blockIdx.x) * (THREADS * UNROLL) + own;
    return position < Index(args.loop.count) ? position : -1;
  } else {
    constexpr int columns_in_tile = TILE_COLUMNS + (TILE_COLUMNS == 0);
    constexpr int rows_in_tile = THREADS * UNROLL / columns_in_tile;
    constexpr int patch_columns = LANES > 4 ? 2 : LANES > 1 ? 4 : 8;
    const Index rows = args.loop.axes[RANK - 1 - (RANK > 1)].size,
                columns = args.loop.axes[RANK - 1].size;
    const uint32 across = (columns - 1) / columns_in_tile + 1, down = (rows - 1) / rows_in_tile + 1;
    const Index column = Index(blockIdx.x % across) * columns_in_tile +
                         own / (patch_columns * rows_in_tile) * patch_columns + own % patch_columns;
    const Index row =
        Index(blockIdx.x / across % down) * rows_in_tile + own / patch_columns % rows_in_tile;
    return row < rows && column < columns
               ? (Index(blockIdx.x / across / down) * rows + row) * columns + column
               : -1;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  Index offsets[UNROLL][OPERANDS] = {};
  Inputs inputs[UNROLL];
  // Every load starts before the first result is needed.
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    if (position_of(args, i) < 0) continue;
    args.loop.advance(offsets[i], position_of(args, i));
    load_inputs(inputs[i], args.operands, offsets[i]);
  }
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    if (position_of(args, i) < 0) continue;
    Outputs outputs;
    compute(outputs, inputs[i], args.operands);
    store_outputs(outputs, args.operands, offsets[i]);
  }
}
