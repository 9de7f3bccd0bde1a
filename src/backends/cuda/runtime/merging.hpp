#pragma once

#include "backends/cuda/runtime/backend.hpp"

namespace plait::detail::cuda {

/// A launch of one of the kernels that `merged.cuh` includes.
struct HeldLaunch {
  KernelSpec spec;
  Arguments arguments;
  const char* function;
};

using Merger = LaunchMerger<HeldLaunch>;

/// In a chain, how many of a loop's steps each thread takes, so that one block does them all.
inline int chained_unroll(std::int64_t steps) {
  constexpr std::uint64_t most = 8;
  return static_cast<int>(
      std::min(std::bit_ceil<std::uint64_t>(ceil_div(steps, threads_in_block)), most));
}

}  // namespace plait::detail::cuda
