// The parameter of `fused_epilogue.cuh`.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

/// `GemmEpilogue::append_to` lays this out, since its length depends on the program.
template <class Program>
struct EpilogueParams {
  /// Each operand is [batch, rows, columns], and its lanes run along the columns.
  typename Program::Operands operands;
  int64 batch_strides[Program::OPERANDS], row_strides[Program::OPERANDS];
};

}  // namespace plait::kernels
