// The parameter of `column_sums.cuh`.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

template <class Program, int Rank>
struct ColumnSumsParams {
  typename Program::Operands operands;
  /// The innermost axis of the one that the lanes follow counts vectors.
  Loop<1, Program::OPERANDS> columns;
  Loop<Rank, Program::OPERANDS> rows;
  /// The blocks that share a column, each of which stores a row of partial sums.
  int64 splits;
};

}  // namespace plait::kernels
