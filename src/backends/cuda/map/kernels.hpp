// The specializations of the kernels that run a program over a loop.

#pragma once

#include "backends/cuda/codegen/kernel_spec.hpp"

namespace plait::detail::cuda {

/// See `map.cuh`.
KernelSpec map_kernel(const ProgramVariant& variant, int tile_columns = 0);

/// See `reduce.cuh`. The walk of `terms` is over the reduced loop, and only its inputs have
/// accesses.
KernelSpec reduce_kernel(const ProgramVariant& terms, int kept_rank, bool along, Combine combine,
                         DType result, bool is_flat = false);

}  // namespace plait::detail::cuda
