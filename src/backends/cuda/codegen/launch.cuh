// How a kernel is called. Each is a struct template over a generated `Config`, with these members:
//
//     using Params = ...;                // The host fills it. See the kernel's `*params.hpp`.
//     static constexpr int THREADS;      // The size of a block.
//     static constexpr int MIN_BLOCKS;   // For `__launch_bounds__`, or 0 to leave it open.
//     static void run(const Params& params, BlockIndex block, uint8* shared);
//
// All threads of a block call `run` together, and `shared` is their dynamic shared memory. Since
// `run` never reads `blockIdx` or `gridDim`, another kernel can call it for any block's work, with
// a barrier between calls. The caller's block must have the shape that the kernel expects.
// `KernelSpec` generates the entry point that runs one kernel alone.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

// Which block's work to do, and the width of the grid.
struct BlockIndex {
  uint32 x, y;
  uint32 grid_x;
};

inline BlockIndex this_block() { return {blockIdx.x, blockIdx.y, gridDim.x}; }

struct DefaultLaunchBounds {
  static constexpr int THREADS = threads_in_block;
  static constexpr int MIN_BLOCKS = 0;
};

// Programmatic dependent launch (PDL): from Hopper on, a kernel starts while the one before it is
// still draining, which hides the gap between them. So every kernel must call this before it
// touches global memory.
inline void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Whether a `Config` has IS_LONG set, as it does if its blocks fill their multiprocessors for long.
template <class Config, class = bool>
constexpr bool IS_LONG = false;
template <class Config>
constexpr bool IS_LONG<Config, decltype(bool(Config::IS_LONG))> = Config::IS_LONG;

// Lets the next kernel's blocks start now, where there is room, instead of as this one's blocks
// end. They still wait for all of this kernel in `wait_for_earlier_kernels`. They crowd where room
// comes first, which after a long kernel or a large grid costs more than starting early gains.
template <class Config>
inline void let_later_kernels_start() {
#if __CUDA_ARCH__ >= 900
  uint32 multiprocessors;
  asm("mov.u32 %0, %%nsmid;" : "=r"(multiprocessors));
  if (!IS_LONG<Config> && gridDim.x * gridDim.y <= multiprocessors)
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace plait::kernels
