// Runs the generated `compute` at each step of a loop. The generator defines `Index`, `Operands`,
// `Inputs`, `Outputs`, `load_inputs`, `store_outputs` and the constants in capitals.

struct Arguments {
  Operands operands;
  Loop<RANK, OPERANDS> loop;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  const Index first = Index(blockIdx.x) * (THREADS * UNROLL) + threadIdx.x;
  Index offsets[UNROLL][OPERANDS] = {};
  Inputs inputs[UNROLL];
  // Every load starts before the first result is needed.
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    if (first + i * THREADS >= Index(args.loop.count)) continue;
    args.loop.advance(offsets[i], first + i * THREADS);
    load_inputs(inputs[i], args.operands, offsets[i]);
  }
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    if (first + i * THREADS >= Index(args.loop.count)) continue;
    Outputs outputs;
    compute(outputs, inputs[i], args.operands);
    store_outputs(outputs, args.operands, offsets[i]);
  }
}
