// A sparse triangular solve (SpTRSV) by level scheduling. A launch runs one stage of a
// `SolveSchedule`. A block takes its steps in turn, for one column of b, with a group of threads
// for each row.
//
// Config has:
//   Element  the type of the numbers.

#pragma once

#include "backends/cuda/codegen/complex.cuh"
#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/sparse/sparse_params.hpp"

namespace plait::kernels {

template <class Config>
struct SparseSolveKernel : DefaultLaunchBounds {
  using Element = typename Config::Element;
  using Params = SparseSolveParams<Element>;

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    __shared__ Element sums[THREADS];
    wait_for_earlier_kernels();
    const int thread = threadIdx.x;
    const int64 column = block.x % params.width;
    const SolveStep* step =
        params.steps + params.first_step + block.x / params.width * params.steps_in_block;
    for (const SolveStep* end = step + params.steps_in_block; step != end; ++step) {
      const int group_size = step->group_size;
      const int member = thread % group_size;
      const int64 position = int64(step->first) + thread / group_size;
      const bool has_row = position < step[1].first;
      const int64 row = has_row ? params.order[position] : 0;
      const int64 row_end = has_row ? params.starts[row + 1] : 0;
      Element sum{};
      for (int64 at = params.starts[row] + member; at < row_end; at += group_size)
        sum = sum + params.values[at] * params.x[params.columns[at] * params.width + column];
      for (int apart = group_size / 2; apart > 0; apart /= 2) {
        if (member >= apart && member < 2 * apart) sums[thread] = sum;
        __syncthreads();
        if (member < apart) sum = sum + sums[thread + apart];
      }
      const int64 at = row * params.width + column;
      if (has_row && member == 0) params.x[at] = params.b[at] - sum;
      __syncthreads();
    }
  }
};

}  // namespace plait::kernels
