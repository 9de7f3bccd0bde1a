#pragma once

#include <cstdint>

#include "plait/dtype.hpp"

namespace plait::detail::cpu {

/// One task's stretch of a `SparseMatmul`'s merge path. Entries are numbered as in the whole
/// matrix.
struct Stretch {
  static constexpr int most_steps = 8192;
  /// How many entries ahead values and indices are prefetched. The hardware alone lags behind.
  static constexpr int prefetch_distance = 512;

  std::int64_t first_entry;
  std::int64_t last_entry;
  /// How many rows end in this stretch, and the CSR end offset of each.
  std::int64_t rows;
  const void* ends;
  const void* indices;
  /// The values, starting with that of `first_entry`.
  const void* values;
  const void* x;
  std::int64_t width;
  /// `y` is the first of those rows in the result. `carry` receives the partial row after the last.
  void* y;
  void* carry;
};

using StretchKernel = void (*)(const Stretch&);

/// The kernels for `float32` or `float64`.
struct StretchKernels {
  /// SpMM, vectorized across the columns of x.
  StretchKernel wide;
  /// SpMV in which no branch depends on a short row's length. It is null for `int64` indices.
  StretchKernel ragged;
};

StretchKernels stretch_kernels(DType dtype, DType index);

}  // namespace plait::detail::cpu
