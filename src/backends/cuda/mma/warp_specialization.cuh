// Warp specialization, as in CUTLASS's Hopper kernels: the block's first WARPGROUPS warpgroups are
// consumers that compute, and the warp after them is the producer that loads their tiles.
//
// `Config` has HAS_WGMMA and WARPGROUPS.

#pragma once

#include "backends/cuda/mma/producer.cuh"
#include "backends/cuda/mma/warp_specialization_params.hpp"
#include "backends/cuda/mma/warpgroup.cuh"

namespace plait::kernels {

template <class Config>
constexpr int SPECIALIZED_THREADS = specialized_threads(Config::WARPGROUPS, Config::HAS_WGMMA);

// Calls `produce(producer)` or `consume()`. Each warp returns as its own role ends, with registers
// still reallocated and mbarriers still valid: a kernel that goes on to other work must
// synchronize, and undo both.
template <class Config, class Produce, class Consume>
inline void specialize_warps(const Produce& produce, const Consume& consume) {
  constexpr bool reallocates = reallocates_registers(Config::WARPGROUPS, Config::HAS_WGMMA);
  if (warpgroup_index() == Config::WARPGROUPS) {
    if constexpr (reallocates) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x % WARPGROUP_THREADS >= 32) return;
    Producer<Config> producer;
    produce(producer);
    producer.template commit_deferred<0>();
  } else {
    if constexpr (reallocates) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume();
  }
}

// The same for a producer that needs the threads and the registers of a whole warpgroup. The block
// has WARPGROUPS + 1 warpgroups.
template <class Config, class Produce, class Consume>
inline void specialize_warpgroups(const Produce& produce, const Consume& consume) {
  constexpr bool reallocates = reallocates_registers(Config::WARPGROUPS, Config::HAS_WGMMA);
  if (warpgroup_index() == Config::WARPGROUPS) {
    if constexpr (reallocates) asm volatile("setmaxnreg.dec.sync.aligned.u32 72;");
    Producer<Config> producer;
    produce(producer);
    producer.template commit_deferred<0>();
  } else {
    if constexpr (reallocates) asm volatile("setmaxnreg.inc.sync.aligned.u32 216;");
    consume();
  }
}

}  // namespace plait::kernels
