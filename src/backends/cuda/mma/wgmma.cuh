// What surrounds Hopper's asynchronous warpgroup MMA (wgmma): descriptors, fences and waits. The
// instruction itself is generated into each kernel's `Config`; see `wgmma_source.hpp`.

#pragma once

#include "backends/cuda/mma/smem_tile.cuh"

namespace plait::kernels {

// The matrix descriptor of a tile's MMA_K elements from `k` on. The tile's rows are contiguous
// along K, or along M or N if it is MN-major.
template <bool IsMnMajor, class Element, int Rows>
inline uint64 smem_descriptor(SmemTile<Element, Rows> tile, int k) {
  // The 128-byte swizzle, the stride byte offset and the leading byte offset, in units of 16.
  constexpr uint64 layout = 1ULL << 62 | 64ULL << 32 | uint64(IsMnMajor ? Rows * 8 : 1) << 16;
  constexpr int width = PANEL_WIDTH<Element>;
  const int offset =
      IsMnMajor ? k * 128 : k / width * tile.PANEL_BYTES + k % width * sizeof(Element);
  return layout + ((tile.address & 0x3FFFF) >> 4) + (offset >> 4);
}

// Added to a descriptor, this selects the 64-byte swizzle, in which rows are half as far apart.
constexpr uint64 TO_SWIZZLE_64B = (1ULL << 62) - (32ULL << 32);

inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
inline void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving uses of a register across the start or the end of a wgmma.
inline void fence_operand(float& x) { asm volatile("" : "+f"(x)::"memory"); }
inline void fence_operand(int32& x) { asm volatile("" : "+r"(x)::"memory"); }
inline void fence_operand(uint32& x) { asm volatile("" : "+r"(x)::"memory"); }

}  // namespace plait::kernels
