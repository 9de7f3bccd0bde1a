// The parameter of `streaming_gemv.cuh`.

#pragma once

#include "backends/cuda/gemm/epilogue_params.hpp"

namespace plait::kernels {

/// A stack of matrices, cut into strips of 16 rows and those into panels.
struct StreamedMatrix {
  const uint8* data;
  /// In bytes. `stride` leads to the next strip of a packed weight, or the next row of a dense one.
  int64 expert_stride, stride;
  int out, in;
  /// In one strip.
  int panels;
  /// Whether no earlier kernel that may still be running writes it.
  int is_constant;
};

struct StreamingGemvOperands {
  StreamedMatrix weight;
  /// [tokens, slots, in], in aligned chunks of 16 bytes. Each row is a *problem*.
  const void* x;
  int64 token_stride, slot_stride;
  /// With IS_ROUTED, each problem's expert.
  const int64* ids;
  int64 experts;
  Faults faults;
  int problems, slots;
  /// A problem's blocks each take `strips_per_block` strips, and its first `longer_blocks` one
  /// more.
  int strips_per_block, longer_blocks;
};

template <class Program>
struct StreamingGemvParams {
  StreamingGemvOperands gemv;
  EpilogueParams<Program> epilogue;
};

/// For a kernel that computes x. Its strides then only tell which row a problem has.
template <class Program, class RowParams>
struct PrologueGemvParams : StreamingGemvParams<Program> {
  RowParams prologue;
};

}  // namespace plait::kernels
