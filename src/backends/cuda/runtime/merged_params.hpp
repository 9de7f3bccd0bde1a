// What comes first in the parameter of `merged.cuh`, once for each stage. Their own parameters
// follow.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

struct StageBlocks {
  /// The first block of the grid that runs the stage, and how many blocks' work it has.
  uint32 first, count;
};

}  // namespace plait::kernels
