// The parameter of `map.cuh`.

#pragma once

#include "backends/cuda/codegen/params.hpp"

#ifndef __CUDACC__
#include "backends/cuda/codegen/arguments.hpp"
#endif

namespace plait::kernels {

template <class Program, int Rank>
struct MapParams {
  typename Program::Operands operands;
  /// Each of its steps is a vector.
  Loop<Rank, Program::OPERANDS> loop;
};

}  // namespace plait::kernels

#ifndef __CUDACC__
namespace plait::detail::cuda {

inline Arguments map_arguments(const ProgramOperands& operands, const Loop& loop) {
  return Arguments(operands, loop);
}

}  // namespace plait::detail::cuda
#endif
