// The parameter of `search.cuh`.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

struct SearchParams {
  const void* sorted;
  const void* sought;
  int64* counts;
  /// The length of a sorted row, that of a row of sought keys, and the number of all those.
  int64 size;
  int64 length;
  int64 count;
};

}  // namespace plait::kernels
