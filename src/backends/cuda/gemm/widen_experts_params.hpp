// The parameter of `widen_experts.cuh`.

#pragma once

#include "backends/cuda/gemm/epilogue_params.hpp"

namespace plait::kernels {

struct WidenExpertsParams {
  /// [experts, lines, length], with strides in elements.
  const void* source;
  int64 expert_stride, line_stride, step;
  /// The same, contiguous.
  void* widened;
  int64 experts, lines, length;
  /// Each row's expert.
  const int64* ids;
  int64 rows;
};

}  // namespace plait::kernels
