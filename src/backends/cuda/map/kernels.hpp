// The specializations of the kernels that run a program over a loop.

#pragma once

#include "backends/cuda/codegen/kernel_spec.hpp"

namespace plait::detail::cuda {

/// See `map.cuh`.
KernelSpec map_kernel(const ProgramVariant& variant, int tile_columns = 0);

}  // namespace plait::detail::cuda
