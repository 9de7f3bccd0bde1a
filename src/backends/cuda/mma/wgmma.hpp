#pragma once

// Source for Hopper's product instruction, whose text names each register and so cannot be a
// template. Its operands are descriptors of shared memory, or registers:
//
//     wgmma<TransposedA, TransposedB, Selector = 0>(sums, uint64 a, uint64 b, adds, kept = 0)
//     wgmma<TransposedB>(sums, const uint32 (&a)[4], uint64 b, adds)

#include <string>

#include "plait/dtype.hpp"

namespace plait::detail::cuda {

/// One form of the instruction, on 16-bit floats, FP8 or `int8`.
struct Wgmma {
  DType left;
  DType right;
  int columns;
  bool is_sparse = false;
};

/// The first overload, for one form.
std::string wgmma_source(const Wgmma& form);
/// Both, for dense `float16` or `bfloat16` and 32, 64, 128 and 256 columns.
std::string wgmma_source(DType element);

}  // namespace plait::detail::cuda
