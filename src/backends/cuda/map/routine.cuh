// Runs ROUTINE at each position, a thread for each.

struct RoutineOperand {
  const double* data;
  int64 step;
};

struct Arguments {
  RoutineOperand operands[4];
  double* output;
  int64 count;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  const int64 i = int64(blockIdx.x) * THREADS + threadIdx.x;
  if (i >= args.count) return;
  const auto at = [&](int k) { return args.operands[k].data[i * args.operands[k].step]; };
  args.output[i] = ROUTINE(at(0), at(1), at(2), at(3));
}
