// Hopper's Tensor Memory Accelerator (TMA), which copies tiles between global and shared memory.
// One thread issues each copy. A load reports its bytes to an mbarrier.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/mma/tensor_params.hpp"

namespace plait::kernels {

// The first element of a tile in a `GlobalTensor`.
struct TensorCoordinate {
  int batch, head, row, column;
};

// Loads one box of the tensor map, with zeros outside the tensor. It is multicast to the same
// address, and the same mbarrier, in each of the cluster's first `Blocks` blocks.
template <int Blocks>
inline void tma_load(uint32 to, const GlobalTensor& from, TensorCoordinate at, uint32 mbarrier) {
#define PLAIT_TMA_LOAD(multicast, mask)                                                       \
  asm volatile(                                                                               \
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes" multicast \
      " [%0], [%1, {%2, %3, %4, %5}], [%6]" mask ";" ::"r"(to),                               \
      "l"(from.tensor_map), "r"(at.column), "r"(at.row), "r"(at.head), "r"(at.batch),         \
      "r"(mbarrier), "h"(uint16((1 << Blocks) - 1))                                           \
      : "memory")
  if constexpr (Blocks > 1) {
    PLAIT_TMA_LOAD(".multicast::cluster", ", %7");
  } else {
    PLAIT_TMA_LOAD("", "");
  }
#undef PLAIT_TMA_LOAD
}

// Loads contiguous bytes, which needs no tensor map. All three numbers are multiples of 16.
inline void tma_load_bytes(uint32 to, const void* from, int bytes, uint32 mbarrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(mbarrier)
      : "memory");
}

// The same, with a policy for L2 such as `evict_first_policy`.
inline void tma_load_bytes(uint32 to, const void* from, int bytes, uint32 mbarrier, uint64 policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], "
      "[%1], %2, [%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(mbarrier), "l"(policy)
      : "memory");
}

// Stores what lies inside the tensor of one box, and commits that as a group of its own.
inline void tma_store(const GlobalTensor& to, TensorCoordinate at, uint32 from) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];"
      "cp.async.bulk.commit_group;" ::"l"(to.tensor_map),
      "r"(at.column), "r"(at.row), "r"(at.head), "r"(at.batch), "r"(from)
      : "memory");
}

// Waits until all but this thread's latest `Pending` stores have read their shared memory.
template <int Pending>
inline void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

}  // namespace plait::kernels
