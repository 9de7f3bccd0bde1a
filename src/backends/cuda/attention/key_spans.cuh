// Finds the `KeySpan` of each batch entry's padding mask, so that attention skips the tiles outside
// it, and mostly need not read the mask inside. A block takes one entry.
//
// `Config` has Mask and MASKS_KEYS.

#pragma once

#include "backends/cuda/attention/scores.cuh"

namespace plait::kernels {

template <class Config>
struct AttentionKeySpansKernel : DefaultLaunchBounds {
  using Params = AttentionParams;

  static void run(const Params& params, BlockIndex block, uint8* shared) {
    // The third member counts the keys whose scores the mask leaves as they are.
    auto& [begin, end, unchanged] = *reinterpret_cast<int (*)[3]>(shared);
    if (threadIdx.x == 0) begin = params.most_keys, end = unchanged = 0;
    __syncthreads();
    wait_for_earlier_kernels();
    int own_begin = params.most_keys, own_end = 0, own_unchanged = 0;
#pragma unroll 8
    for (int key = threadIdx.x; key < params.most_keys; key += THREADS) {
      const float bias = apply_mask(0, mask_at<Config>(params, block.x, 0, 0, key));
      if (bias != -infinity()) own_begin = min(own_begin, key), own_end = key + 1;
      own_unchanged += bias == 0;
    }
    atomicMin(&begin, own_begin);
    atomicMax(&end, own_end);
    atomicAdd(&unchanged, own_unchanged);
    __syncthreads();
    if (threadIdx.x == 0)
      params.key_spans[block.x] = {min(begin, end), end, unchanged < end - begin};
  }
};

}  // namespace plait::kernels
