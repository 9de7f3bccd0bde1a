// Reports indices that are out of range. The host raises the error when it next waits for the GPU.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

inline void Faults::report(int64 index, int64 size) const {
  if (atomicExch(claim, 1) != 0) return;
  record->index = index;
  record->size = size;
  record->function = function;
  __threadfence_system();
  record->is_set = 1;
}

inline int64 Faults::resolve(int64 index, int64 size) const {
  if (index >= -size && index < size) return index < 0 ? index + size : index;
  report(index, size);
  return 0;
}

}  // namespace plait::kernels
