#pragma once

#include "backends/cuda/runtime/backend.hpp"

namespace plait::detail::cuda {

/// Runs a row map for which the back end's `supports` says yes, by `column_sums.cuh`.
void sum_columns(CudaBackend& backend, const RowMap& map, Arrays inputs, Arrays outputs);

/// Sums the rows of each of `partials`, which have one shape and compute types, into its own
/// contiguous array. Those of one dtype share a launch.
void add_up_columns(CudaBackend& backend, std::span<const Array> partials, Arrays sums,
                    const char* function);

}  // namespace plait::detail::cuda
