// The parameter of `gemv.cuh`.

#pragma once

#include "backends/cuda/gemm/epilogue_params.hpp"

namespace plait::kernels {

/// a is [batch, rows, K] and b is [batch, K, columns]. Both are contiguous along K.
struct GemvOperands {
  const void *a, *b;
  int64 a_batch_stride, a_row_stride, b_batch_stride, b_column_stride;
  /// The batch entries or, with IS_ROUTED, the tokens times their slots.
  int64 problems;
  int64 columns;
  /// The K that b stores, which is half of a's if b is sparse.
  int64 stored_k;
  /// With IS_SPARSE, a bit for each element of the dense b, column by column.
  const uint32* masks;
  /// With IS_ROUTED, a is [tokens, slots, K], and each of its rows is multiplied by the matrix of
  /// the expert that `ids` gives for it. Otherwise `slots` is 1.
  const int64* ids;
  int64 slots, experts;
  Faults faults;
};

template <class Program>
struct GemvParams {
  GemvOperands gemv;
  EpilogueParams<Program> epilogue;
};

}  // namespace plait::kernels
