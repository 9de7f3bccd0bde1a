// The parameter of `map_rows.cuh`.

#pragma once

#include "backends/cuda/codegen/params.hpp"

#ifndef __CUDACC__
#include "backends/cuda/codegen/arguments.hpp"
#endif

namespace plait::kernels {

template <class Program, int Rank>
struct MapRowsParams {
  typename Program::Operands operands;
  Loop<Rank, Program::OPERANDS> rows;
  int64 width;
};

}  // namespace plait::kernels

#ifndef __CUDACC__
namespace plait::detail::cuda {

inline Arguments map_rows_arguments(const ProgramOperands& operands, const Loop& rows,
                                    std::int64_t width) {
  return Arguments(operands, rows, width);
}

}  // namespace plait::detail::cuda
#endif
