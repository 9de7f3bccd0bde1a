// Combines the generated `compute`'s one output over a loop, for each step of another. Beyond what
// `map.cuh` needs, the generator defines `Total`, `Result`, `identity` and `combine`.
//
// A block's x dimension, and a thread's lanes, run along memory: over the reduced loop if ALONG,
// and else over the kept one. `blockIdx.y` picks a part of the reduced loop.

struct Arguments {
  Operands operands;
  Loop<KEPT_RANK, OPERANDS> kept;
  Loop<RANK, OPERANDS> reduced;
  int64 part_length;
  int64 results_in_part;
};

constexpr int TOTALS = ALONG ? 1 : LANES;

inline void accumulate(Total (&totals)[LANES], const Arguments& args,
                       const Index (&origin)[OPERANDS]) {
  const Index step = ALONG ? blockDim.x : blockDim.y;
  const int64 begin = blockIdx.y * args.part_length;
  const Index end = min(args.reduced.count, begin + args.part_length);
  for (Index at = begin + (ALONG ? threadIdx.x : threadIdx.y); at < end; at += UNROLL * step) {
    Inputs inputs[UNROLL];
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) {
      Index offsets[OPERANDS];
#pragma unroll
      for (int k = 0; k < OPERANDS; ++k) offsets[k] = origin[k];
      // Past the end it reads a valid position again, which keeps the loads free of branches.
      args.reduced.advance(offsets, at + i * step < end ? at + i * step : at);
      load_inputs(inputs[i], args.operands, offsets);
    }
    // The unrolled terms meet each other first, which shortens the chain of roundings.
    Outputs group;
    compute(group, inputs[0], args.operands);
#pragma unroll
    for (int i = 1; i < UNROLL; ++i) {
      Outputs terms;
      compute(terms, inputs[i], args.operands);
#pragma unroll
      for (int lane = 0; lane < LANES; ++lane) {
        if (at + i * step < end)
          group.y0.lanes[lane] = combine(group.y0.lanes[lane], terms.y0.lanes[lane]);
      }
    }
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane)
      totals[lane] = combine(totals[lane], group.y0.lanes[lane]);
  }
}

// Leaves the totals of the threads that share a result in the first of them.
inline void combine_across_block(Total (&totals)[LANES]) {
  __shared__ Total shared[TOTALS][THREADS];
  if (ALONG) {
#pragma unroll
    for (int lane = 1; lane < LANES; ++lane) totals[0] = combine(totals[0], totals[lane]);
    for (int distance = min(blockDim.x, 32U) / 2; distance > 0; distance /= 2) {
      totals[0] = combine(totals[0], __shfl_xor_sync(~0U, totals[0], distance));
    }
  }
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  const int member = ALONG ? threadIdx.x : threadIdx.y;
  const int spacing = ALONG ? 1 : blockDim.x;
  for (int half = (ALONG ? blockDim.x : blockDim.y) / 2; half >= (ALONG ? 32 : 1); half /= 2) {
    if (member >= half && member < 2 * half) {
#pragma unroll
      for (int i = 0; i < TOTALS; ++i) shared[i][thread] = totals[i];
    }
    __syncthreads();
    if (member < half) {
#pragma unroll
      for (int i = 0; i < TOTALS; ++i)
        totals[i] = combine(totals[i], shared[i][thread + half * spacing]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  const Index position = ALONG ? Index(blockIdx.x) * blockDim.y + threadIdx.y
                               : Index(blockIdx.x) * blockDim.x + threadIdx.x;
  const bool exists = position < Index(args.kept.count);
  Index origin[OPERANDS] = {};
  Total totals[LANES];
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) totals[lane] = identity();
  if (exists) {
    args.kept.advance(origin, position);
    accumulate(totals, args, origin);
  }
  combine_across_block(totals);

  if (!exists || (ALONG ? threadIdx.x : threadIdx.y) != 0) return;
  Result* results = static_cast<Result*>(args.operands.bases[INPUTS]) +
                    blockIdx.y * args.results_in_part + origin[INPUTS];
#pragma unroll
  for (int i = 0; i < TOTALS; ++i)
    results[i * args.operands.lane_steps[INPUTS]] = encode<Result>(totals[i]);
}
