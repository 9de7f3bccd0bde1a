// Convolution as an implicit GEMM, as in cuDNN and CUTLASS. M is the output's pixels, N its
// channels and K the filter's taps times the input channels. A multistage cp.async pipeline gathers
// each tile of the im2col matrix, which is never stored. `block.y` is the split of split-K.
//
// x and the weight are channels-last, in whole chunks of 16 bytes. The output is channels-first.
//
// `Config` has what `warpgroup_mma.cuh` lists, and:
//   Element, Accumulator, Result  the operands' type, its compute type, and the stored type
//   Index                         the type of offsets
//   RANK                          the last spatial axes, 2 or 3, on which taps can fall outside x
//   TILE_N                        the output channels of a block

#pragma once

#include "backends/cuda/conv/params.hpp"
#include "backends/cuda/mma/cp_async.cuh"
#include "backends/cuda/mma/simt_mma.cuh"
#include "backends/cuda/mma/warpgroup_mma.cuh"

namespace plait::kernels {

template <class Config>
class ImplicitGemmKernel {
 public:
  using Params = ImplicitGemmParams;
  static constexpr int THREADS = 2 * WARPGROUP_THREADS, MIN_BLOCKS = 2;

  static void run(const Params& params, BlockIndex block, uint8* shared) {
    const ImplicitGemmKernel tile(params, block, shared);
    Accumulator acc[TILE_N / 2] = {};
    wait_for_earlier_kernels();
    tile.mainloop(acc);
    tile.store(acc);
  }

 private:
  using Element = typename Config::Element;
  using Accumulator = typename Config::Accumulator;
  using Result = typename Config::Result;
  using Index = typename Config::Index;
  static constexpr int TILE_M = Params::tile_m, TILE_N = Config::TILE_N, STAGES = Params::stages;
  static constexpr int STAGE_BYTES = (TILE_M + TILE_N) * 128;
  // Eight threads copy each row of a tile, a chunk each.
  static constexpr int ROWS_AT_ONCE = THREADS / 8;

  ImplicitGemmKernel(const Params& params, BlockIndex block, uint8* shared)
      : params_(params), smem_(first_tile_address(shared)), split_(block.y) {
    const uint32 n_tiles = (params.channels - 1) / TILE_N + 1;
    const uint32 m_tiles = (params.pixels.count - 1) / TILE_M + 1;
    first_channel_ = block.x % n_tiles * TILE_N;
    first_pixel_ = Index(block.x / n_tiles % m_tiles) * TILE_M;
    group_ = block.x / n_tiles / m_tiles;
    first_chunk_ = split_ * params.chunks_per_split;
    end_chunk_ = min(params.chunks.count, first_chunk_ + params.chunks_per_split);
#pragma unroll
    for (int i = 0; i < TILE_M / ROWS_AT_ONCE; ++i) {
      for (int k = 0; k < Params::operands; ++k) {
        const bool is_coordinate = k >= Params::coordinate && k < Params::output_offset;
        first_taps_[i][k] = is_coordinate ? -params.tensors.padding[k - Params::coordinate] : 0;
      }
      params.pixels.advance(first_taps_[i],
                            min(first_pixel_ + row(i), Index(params.pixels.count - 1)));
    }
  }

  static int row(int i) { return i * ROWS_AT_ONCE + threadIdx.x / 8; }
  SmemTile<Element, TILE_M> a_tile(int k_tile) const {
    return {smem_ + k_tile % STAGES * STAGE_BYTES};
  }
  SmemTile<Element, TILE_N> b_tile(int k_tile) const {
    return {a_tile(k_tile).address + TILE_M * 128};
  }

  void start_loads(int k_tile) const {
    const ConvolutionTensors& tensors = params_.tensors;
    const Element* weights = static_cast<const Element*>(tensors.weight);
    const Index chunk = first_chunk_ + Index(k_tile) * 8 + threadIdx.x % 8;
    Index tap[Params::operands] = {};
    params_.chunks.advance(tap, chunk);
    const Element* x = static_cast<const Element*>(tensors.x) + group_ * params_.x_group_stride;
#pragma unroll
    for (int i = 0; i < TILE_M / ROWS_AT_ONCE; ++i) {
      const auto at = [&](int operand) { return first_taps_[i][operand] + tap[operand]; };
      bool exists = chunk < end_chunk_;
#pragma unroll
      for (int axis = 3 - Config::RANK; axis < 3; ++axis)
        exists &= uint32(at(Params::coordinate + axis)) < uint32(tensors.sizes[axis]);
      // Neighbouring taps read the same pixels, so L1 keeps them. Padding needs any valid address.
      cp_async<true>(a_tile(k_tile).at(row(i), threadIdx.x % 8),
                     exists ? x + at(Params::x_offset) : weights, exists);
    }
    const Element* weight =
        weights + group_ * params_.channels * params_.chunks.count * CHUNK<Element>;
#pragma unroll
    for (int i = 0; i < TILE_N / ROWS_AT_ONCE; ++i) {
      const Index channel = first_channel_ + row(i);
      const bool exists = chunk < end_chunk_ && channel < Index(params_.channels);
      const Index offset =
          exists ? (channel * Index(params_.chunks.count) + chunk) * CHUNK<Element> : 0;
      cp_async(b_tile(k_tile).at(row(i), threadIdx.x % 8), weight + offset, exists);
    }
  }

  void mainloop(Accumulator (&acc)[TILE_N / 2]) const {
    constexpr bool uses_tensor_cores = sizeof(Accumulator) != sizeof(Element);
    const int k_tiles = (end_chunk_ - first_chunk_ + 7) / 8;
    for (int k_tile = 0; k_tile < STAGES - 1; ++k_tile) {
      start_loads(k_tile);
      cp_async_commit();
    }
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile) {
      cp_async_wait<STAGES - 2, Config::HAS_WGMMA>();
      __syncthreads();
      const auto a = a_tile(k_tile).from(threadIdx.x / WARPGROUP_THREADS * 64);
      if constexpr (uses_tensor_cores)
        mma_ss<Config, PANEL_WIDTH<Element>>(acc, a, b_tile(k_tile), true);
      if (k_tile + STAGES - 1 < k_tiles) start_loads(k_tile + STAGES - 1);
      cp_async_commit();
      if constexpr (uses_tensor_cores) {
        mma_wait<Config, 0>(acc);
      } else {
        simt_mma(acc, a, b_tile(k_tile),
                 [](Element sum, Element x, Element y) { return fma(x, y, sum); });
      }
    }
    cp_async_wait<0, Config::HAS_WGMMA>();
    __syncthreads();
  }

  // Transposes the tile in shared memory, so that neighbouring threads write neighbouring pixels.
  void store(const Accumulator (&acc)[TILE_N / 2]) const {
    constexpr int pitch = TILE_M + (sizeof(Result) == 2 ? 8 : 4);
    Result* staged = shared_pointer<Result>(smem_);
#pragma unroll
    for (int i = 0; i < TILE_N / 2; ++i) {
      staged[accumulator_column(i) * pitch + threadIdx.x / WARPGROUP_THREADS * 64 +
             accumulator_row(i)] = encode<Result>(acc[i]);
    }
    __syncthreads();
    if (first_pixel_ + threadIdx.x % TILE_M >= params_.pixels.count) return;
    Index offsets[Params::operands] = {};
    params_.pixels.advance(offsets, Index(first_pixel_ + threadIdx.x % TILE_M));
    Result* output = static_cast<Result*>(params_.tensors.output) + split_ * params_.split_stride +
                     offsets[Params::output_offset] +
                     (group_ * params_.channels + first_channel_) * params_.output_channel_stride;
    const int channels = min(int64(TILE_N), params_.channels - first_channel_);
#pragma unroll 8
    for (int channel = threadIdx.x / TILE_M; channel < channels; channel += THREADS / TILE_M) {
      output[channel * Index(params_.output_channel_stride)] =
          staged[channel * pitch + threadIdx.x % TILE_M];
    }
  }

  const Params& params_;
  const uint32 smem_, split_;
  int first_channel_, group_;
  Index first_pixel_, first_chunk_, end_chunk_;
  // For each pixel whose row this thread copies, the loops' operands at its first tap.
  Index first_taps_[TILE_M / ROWS_AT_ONCE][Params::operands];
};

}  // namespace plait::kernels
