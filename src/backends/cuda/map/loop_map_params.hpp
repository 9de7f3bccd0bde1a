// The parameter of `loop_map.cuh`.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

template <class Program>
struct LoopMapParams {
  /// Their `lane_steps` go from one step to the next.
  typename Program::Operands operands;
  Loop<1, Program::OPERANDS> examples;
  int64 steps;
};

}  // namespace plait::kernels
