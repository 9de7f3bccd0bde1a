// One stage of a `SolveSchedule`. A block takes its steps in turn, for one column of b, with a team
// of threads for each row. The host defines `Element`.

struct Step {
  int32 first;
  int32 team;
};

struct Arguments {
  const Element* b;
  const int64* starts;
  const int32* columns;
  const Element* values;
  const int32* order;
  const Step* steps;
  Element* x;
  int64 width;
  int64 first_step;
  int64 steps_in_block;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    kernel(const __grid_constant__ Arguments args) {
  __shared__ Element sums[THREADS];
  wait_for_earlier_kernels();
  const int thread = threadIdx.x;
  const int64 column = blockIdx.x % args.width;
  const Step* step = args.steps + args.first_step + blockIdx.x / args.width * args.steps_in_block;
  for (const Step* end = step + args.steps_in_block; step != end; ++step) {
    const int team = step->team;
    const int member = thread % team;
    const int64 position = int64(step->first) + thread / team;
    const bool has_row = position < step[1].first;
    const int64 row = has_row ? args.order[position] : 0;
    const int64 row_end = has_row ? args.starts[row + 1] : 0;
    Element sum{};
    for (int64 at = args.starts[row] + member; at < row_end; at += team)
      sum = sum + args.values[at] * args.x[args.columns[at] * args.width + column];
    for (int apart = team / 2; apart > 0; apart /= 2) {
      if (member >= apart && member < 2 * apart) sums[thread] = sum;
      __syncthreads();
      if (member < apart) sum = sum + sums[thread + apart];
    }
    const int64 at = row * args.width + column;
    if (has_row && member == 0) args.x[at] = args.b[at] - sum;
    __syncthreads();
  }
}
