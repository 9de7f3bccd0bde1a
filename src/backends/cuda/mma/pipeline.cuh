// A multistage pipeline between one producer warp and the consumer warpgroups, like CUTLASS's
// `PipelineTmaAsync`: a ring of stages in shared memory, each with a "full" and an "empty"
// mbarrier.
//
// `Config` has HAS_WGMMA and WARPGROUPS, the number of consumer warpgroups.

#pragma once

#include "backends/cuda/mma/barriers.cuh"
#include "backends/cuda/mma/cp_async.cuh"
#include "backends/cuda/mma/warpgroup.cuh"

namespace plait::kernels {

// Each thread has its own copy, with its position in the ring. A stage that only wgmma reads is
// released once for each warp, and one that `IsReadByThreads` by every thread. Multicast writes to
// all blocks of a cluster, so there a stage is empty only once every block has released it.
template <class Config, int Stages, bool IsReadByThreads = !Config::HAS_WGMMA, int ClusterSize = 1,
          int Consumers = Config::WARPGROUPS>
struct Pipeline {
  // The shared memory of the mbarriers.
  static constexpr int BYTES = 16 * Stages;

  uint32 full_mbarrier() const { return mbarriers + 16 * stage; }
  uint32 empty_mbarrier() const { return full_mbarrier() + 8; }

  // One thread calls this, before a barrier of the whole cluster.
  void initialize(int producer_warps = 1) const {
    for (int i = 0; i < Stages; ++i) {
      mbarrier_init(mbarriers + 16 * i, 32 * producer_warps);
      mbarrier_init(mbarriers + 16 * i + 8,
                    ClusterSize * Consumers * (IsReadByThreads ? WARPGROUP_THREADS : 4));
    }
    fence_async_proxy<Config::HAS_WGMMA>();
  }

  bool is_empty() const { return mbarrier_test(empty_mbarrier(), phase ^ 1); }
  void producer_acquire() const { mbarrier_wait(empty_mbarrier(), phase ^ 1); }
  void consumer_wait() const { mbarrier_wait(full_mbarrier(), phase); }

  void advance() {
    if (++stage == Stages) stage = 0, phase ^= 1;
  }

  void skip(uint32 stages) {
    phase ^= (stage + stages) / Stages % 2;
    stage = (stage + stages) % Stages;
  }

  // A consumer's warp gives its stage back, and advances to the next.
  void consumer_release() {
    __syncwarp();
    if constexpr (ClusterSize > 1) {
      if (threadIdx.x % 32 < ClusterSize)
        mbarrier_arrive_in_cluster(empty_mbarrier(), threadIdx.x % 32);
    } else if (IsReadByThreads || threadIdx.x % 32 == 0) {
      mbarrier_arrive(empty_mbarrier());
    }
    advance();
  }

  // Keeps the block alive for as long as others in its cluster may arrive at its mbarriers.
  void producer_tail() {
    for (int i = 0; i < Stages * (ClusterSize > 1); ++i) producer_acquire(), advance();
  }

  uint32 mbarriers;
  uint32 stage = 0, phase = 0;
};

}  // namespace plait::kernels
