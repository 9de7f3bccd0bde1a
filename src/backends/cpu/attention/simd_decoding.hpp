#pragma once

// Attention's two products for a few queries, as in decoding. They are bound by memory, so they
// read keys and values where they are stored, and widen them in registers.

#include "backends/cpu/attention/simd_attention.hpp"
#include "plait/dtype.hpp"

namespace plait::detail::cpu {

/// The loops for one stored dtype. A row's size must be a whole number of vectors.
struct DecodingKernels {
  /// Sets the scores to the dot products of the rows of `queries` with the keys.
  void (*score)(RowList keys, ScratchMatrix queries, ScoreTile scores, RowList ahead);
  /// Sets each query's row of `sums` to its weighted sum of the values, or with `adds` adds that.
  void (*weigh)(RowList values, ScoreTile weights, ScratchMatrix sums, bool adds, RowList ahead);
};

/// For a float of at most 32 bits, or `int8`.
DecodingKernels decoding_kernels(DType stored);

}  // namespace plait::detail::cpu
