// A branchless binary search, with one thread for each sought key.
//
// Config has:
//   Key           `uint32` or `uint64`.
//   Index         a type that holds a sorted row's length.
//   COUNTS_EQUAL  whether equal keys count as less.
//   HAS_ROWS      whether there are several sorted rows.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/rows/search_params.hpp"

namespace plait::kernels {

template <class Config>
struct SearchKernel : DefaultLaunchBounds {
  using Params = SearchParams;
  using Key = typename Config::Key;
  using Index = typename Config::Index;

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    wait_for_earlier_kernels();
    const int64 i = int64(block.x) * THREADS + threadIdx.x;
    if (i >= params.count) return;
    const Key sought = static_cast<const Key*>(params.sought)[i];
    const Key* row = static_cast<const Key*>(params.sorted);
    if (Config::HAS_ROWS) row += i / params.length * params.size;
    const auto passes = [&](Index at) {
      return Config::COUNTS_EQUAL ? row[at] <= sought : row[at] < sought;
    };
    Index passed = 0;
    for (Index left = params.size; left > 1; left -= left / 2)
      passed += passes(passed + left / 2 - 1) ? left / 2 : 0;
    params.counts[i] = passed + passes(passed);
  }
};

}  // namespace plait::kernels
