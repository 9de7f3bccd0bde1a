#pragma once

#include "backends/cuda/mma/warp_specialization_params.hpp"
#include "backends/cuda/runtime/backend.hpp"

namespace plait::detail::cuda {

/// The shared memory that a kernel needs besides its tiles: to align them, and for mbarriers.
inline constexpr int spare_shared_bytes = 1024 + 512;
/// The shared memory that the system takes for each block.
inline constexpr int system_shared_bytes = 1024;

/// The launch of a kernel that uses `warp_specialization.cuh`.
inline LaunchShape warp_specialized(std::int64_t blocks, int warpgroups, bool has_wgmma,
                                    int shared_bytes) {
  return {.blocks_x = blocks,
          .threads_x = kernels::specialized_threads(warpgroups, has_wgmma),
          .shared_bytes = shared_bytes};
}

}  // namespace plait::detail::cuda
