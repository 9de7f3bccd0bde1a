// The parameter of `semiring.cuh`.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

/// A [M, K] or B [N, K], with any strides.
struct SemiringOperand {
  const void* data;
  /// M or N.
  int64 extent;
  int64 mn_stride, k_stride;
};

struct SemiringOperands {
  SemiringOperand a, b;
  /// Each matrix is row-major.
  void* output;
  int64 k;
};

template <int Rank>
struct SemiringParams : SemiringOperands {
  /// Its operands are a, b and the output.
  Loop<Rank, 3> batch;
};

inline constexpr int semiring_tile_m = 128, semiring_tile_n = 64;

}  // namespace plait::kernels
