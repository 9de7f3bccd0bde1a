// The parameter of the kernels in `routing.cuh`.

#pragma once

#include "backends/cuda/gemm/gemm_params.hpp"

namespace plait::kernels {

struct RoutingParams {
  /// Each row's expert.
  const int64* ids;
  int64 rows, experts;
  /// For each expert, the range of its sorted rows.
  GroupRange* groups;
  /// For each sorted row its original number, or -1 if it is padding.
  int* original_rows;
  Faults faults;
  /// Only for permuting: the rows as [tokens, slots, chunks of 16 bytes], with strides in bytes.
  const uint8* source;
  int64 token_stride, slot_stride, slots, chunks;
  /// Only for permuting: where the sorted rows go, and the chunks from one to the next.
  void* sorted;
  int64 sorted_stride;
};

}  // namespace plait::kernels
