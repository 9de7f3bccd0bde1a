// The parameter of `routine.cuh`.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

struct RoutineParams {
  struct Operand {
    const double* data;
    /// 1, or 0 for a single element.
    int64 step;
  };

  Operand operands[4];
  double* output;
  int64 count;
};

}  // namespace plait::kernels
