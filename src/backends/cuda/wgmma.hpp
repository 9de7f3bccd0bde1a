#pragma once

#include <string>

#include "plait/dtype.hpp"

namespace plait::detail::cuda {

/// Source for Hopper's product instruction on `float16` or `bfloat16`, whose text names each
/// register and so cannot be a template. For N of 32, 64, 128 and 256, with operands as descriptors
/// of shared memory or as registers:
///
///     wgmma<TransposedA, TransposedB>(float (&sums)[N / 2], uint64 a, uint64 b, int adds)
///     wgmma<TransposedB>(float (&sums)[N / 2], const uint32 (&a)[4], uint64 b, int adds)
std::string wgmma_source(DType element);

}  // namespace plait::detail::cuda
