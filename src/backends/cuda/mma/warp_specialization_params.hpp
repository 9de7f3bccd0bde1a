// The size of a block in `warp_specialization.cuh`, on which the host and the kernel must agree.

#pragma once

namespace plait::kernels {

/// Whether the producer gives its registers to the consumer warpgroups (setmaxnreg).
constexpr bool reallocates_registers(int warpgroups, bool has_wgmma) {
  return has_wgmma && warpgroups > 1;
}

/// Only a whole warpgroup can give up registers, so a producer that does has three idle warps.
constexpr int specialized_threads(int warpgroups, bool has_wgmma) {
  return 128 * warpgroups + (reallocates_registers(warpgroups, has_wgmma) ? 128 : 32);
}

}  // namespace plait::kernels
