#pragma once

#include "backends/cuda/runtime/backend.hpp"

namespace plait::detail::cuda {

/// Runs a row map for which the back end's `supports` says yes, by `column_sums.cuh`.
void sum_columns(CudaBackend& backend, const RowMap& map, Arrays inputs, Arrays outputs);

}  // namespace plait::detail::cuda
