// Ampere's asynchronous copies (cp.async) from global to shared memory.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"

namespace plait::kernels {

// Starts to copy 16 bytes, or to write zeros if they do not exist.
template <bool CachesInL1 = false>
inline void cp_async(uint32 to, const void* from, bool exists) {
  if (CachesInL1) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(exists * 16));
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(exists * 16));
  }
}

// For data that is read once, and so should not displace anything from L2.
inline uint64 evict_first_policy() {
  uint64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

// The same copy, with a policy for L2.
inline void cp_async(uint32 to, const void* from, bool exists, uint64 policy) {
  // If an address is the sum of a register and a uniform one, CUDA 13.0's assembler makes an
  // illegal instruction of this. A bit that is always 0, unknown to it, keeps the address in one
  // register.
  to |= uint32(reinterpret_cast<uint64>(from)) & 1;
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(to),
               "l"(from), "r"(exists * 16), "l"(policy));
}

// Arrives at the mbarrier when this thread's copies so far have ended.
inline void cp_async_arrive(uint32 mbarrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(mbarrier) : "memory");
}

inline void cp_async_commit() { asm volatile("cp.async.commit_group;"); }

// Lets wgmma and TMA see this thread's writes to shared memory, after the next barrier.
template <bool HasWgmma>
inline void fence_async_proxy() {
  if constexpr (HasWgmma) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Waits for all but this thread's latest `Pending` groups of copies, and fences them for wgmma.
template <int Pending, bool HasWgmma>
inline void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
  fence_async_proxy<HasWgmma>();
}

}  // namespace plait::kernels
