// The parameter of `reduce.cuh`.

#pragma once

#include "backends/cuda/codegen/params.hpp"

#ifndef __CUDACC__
#include "backends/cuda/codegen/arguments.hpp"
#endif

namespace plait::kernels {

/// How the reduced loop is split among blocks and threads. Each split writes its own partial
/// results.
struct ReduceSplits {
  /// The steps of the reduced loop in each split.
  int64 length;
  /// The stride from one split's results to the next's.
  int64 result_stride;
  /// The base-2 logarithm of the threads along a block's x dimension.
  int64 width_shift;
};

template <class Program, int KeptRank, int ReducedRank>
struct ReduceParams {
  typename Program::Operands operands;
  Loop<KeptRank, Program::OPERANDS> kept;
  Loop<ReducedRank, Program::OPERANDS> reduced;
  ReduceSplits splits;
};

}  // namespace plait::kernels

#ifndef __CUDACC__
namespace plait::detail::cuda {

inline Arguments reduce_arguments(const ProgramOperands& operands, const Loop& kept,
                                  const Loop& reduced, const kernels::ReduceSplits& splits) {
  return Arguments(operands, kept, reduced, splits);
}

}  // namespace plait::detail::cuda
#endif
