#pragma once

#include <cstdint>

#include "plait/dtype.hpp"

namespace plait::detail::cpu {

/// One thread's part of a `SparseMatmul`. Its entries are numbered as in the whole matrix.
struct Stretch {
  static constexpr int most_steps = 8192;
  /// How many entries ahead values and indices are prefetched. The hardware alone lags behind.
  static constexpr int lookahead = 512;

  std::int64_t first_entry;
  std::int64_t last_entry;
  /// The rows that end in it, and where their entries do.
  std::int64_t rows;
  const void* ends;
  const void* indices;
  /// From that of the first entry on.
  const void* values;
  const void* x;
  std::int64_t width;
  /// The first of those rows in the result, and a row for the entries after the last.
  void* y;
  void* carry;
};

using StretchKernel = void (*)(const Stretch&);

/// The kernels for `float32` or `float64`.
struct StretchKernels {
  /// For a matrix, with vectors along its width.
  StretchKernel wide;
  /// For a vector, and `int32` indices, or else null. No branch depends on a short row's length.
  StretchKernel ragged;
};

StretchKernels stretch_kernels(DType dtype, DType index);

}  // namespace plait::detail::cpu
