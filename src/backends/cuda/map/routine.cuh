// Runs a scalar special function that loops, with one thread for each element.
//
// Config has:
//   routine(a, b, c, d)  which calls one of the functions in `routines`.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/map/routine_params.hpp"

namespace plait::kernels {

namespace routines {
#include "primitives/routines/routine_gamma.hpp"
#include "primitives/routines/routine_hypergeometric.hpp"
#include "primitives/routines/routine_legendre.hpp"
}  // namespace routines

template <class Config>
struct RoutineKernel : DefaultLaunchBounds {
  using Params = RoutineParams;

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    wait_for_earlier_kernels();
    const int64 i = int64(block.x) * THREADS + threadIdx.x;
    if (i >= params.count) return;
    const auto at = [&](int k) { return params.operands[k].data[i * params.operands[k].step]; };
    params.output[i] = Config::routine(at(0), at(1), at(2), at(3));
  }
};

}  // namespace plait::kernels
