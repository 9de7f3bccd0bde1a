// Named barriers, cluster barriers and mbarriers. An mbarrier is given by its address in shared
// memory.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"

namespace plait::kernels {

// Waits until `threads` threads have reached the named barrier. Barrier 0 is `__syncthreads`.
inline void named_barrier_sync(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Counts towards a named barrier without waiting for it.
inline void named_barrier_arrive(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

template <int ClusterSize>
inline void cluster_sync() {
  if constexpr (ClusterSize > 1) {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  } else {
    __syncthreads();
  }
}

// A cluster barrier that does not wait for this thread's writes, nor publish them.
inline void relaxed_cluster_sync() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

inline void mbarrier_init(uint32 mbarrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(mbarrier), "r"(arrivals) : "memory");
}

// Makes the current phase also wait for so many bytes of TMA copies.
inline void mbarrier_expect_tx(uint32 mbarrier, int bytes) {
  asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(mbarrier), "r"(bytes) : "memory");
}

inline void mbarrier_arrive_expect_tx(uint32 mbarrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(mbarrier), "r"(bytes)
               : "memory");
}

inline void mbarrier_arrive(uint32 mbarrier) {
  asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(mbarrier)
               : "memory");
}

// Arrives at the mbarrier that has the same address in another block of the cluster.
inline void mbarrier_arrive_in_cluster(uint32 mbarrier, uint32 cluster_rank) {
  asm volatile(
      "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; "
      "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(mbarrier),
      "r"(cluster_rank)
      : "memory");
}

// Whether the phase with this parity has completed.
inline bool mbarrier_test(uint32 mbarrier, uint32 parity) {
  uint32 answer;
  asm volatile(
      "{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
      : "=r"(answer)
      : "r"(mbarrier), "r"(parity)
      : "memory");
  return answer;
}

inline void mbarrier_wait(uint32 mbarrier, uint32 parity) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }" ::
          "r"(mbarrier),
      "r"(parity)
      : "memory");
#else
  while (!mbarrier_test(mbarrier, parity)) __nanosleep(20);
#endif
}

}  // namespace plait::kernels
