// The parameter of `flags.cuh`.

#pragma once

#include "backends/cuda/codegen/params.hpp"

#ifndef __CUDACC__
#include "backends/cuda/codegen/arguments.hpp"
#endif

namespace plait::kernels {

struct FlagArrays {
  const uint8* flags;
  /// Each tile's count. To locate flags, the inclusive prefix sum of those counts.
  int64* counts;
  int64* coordinates;
};

template <int Rank>
struct FlagsParams : FlagArrays {
  /// Over the flags' shape, with an operand for each coordinate.
  Loop<Rank, Rank> loop;
};

}  // namespace plait::kernels

#ifndef __CUDACC__
namespace plait::detail::cuda {

inline Arguments flags_arguments(const kernels::FlagArrays& arrays, const Loop& loop) {
  return Arguments(arrays, loop);
}

}  // namespace plait::detail::cuda
#endif
