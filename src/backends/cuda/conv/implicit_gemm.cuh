// Convolution as an implicit GEMM, as in cuDNN and CUTLASS. M is the output's pixels, N its
// channels and K the filter's taps times the input channels. A multistage cp.async pipeline gathers
// each tile of the im2col matrix, which is never stored. `block.y` is the split of split-K.
//
// x and the weight are contiguous along K, which is channels-last, in whole chunks of 16 bytes. In
// a weight's gradient the batch and the channels trade roles, so there the same images are
// MN-major.
//
// `Config` has what `warpgroup_mma.cuh` lists, and:
//   Element, Accumulator, Result  the operands' type, its compute type, and the stored type
//   Index                         the type of offsets
//   RANK                          the last spatial axes, 2 or 3, on which taps can fall outside x
//   TILE_N                        the output channels of a block
//   IS_MN_MAJOR                   whether x is contiguous along M, and the weight along N
//   STORES_CHANNELS_LAST          whether the output's channels are contiguous, in whole chunks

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
  static constexpr bool IS_MN_MAJOR = Config::IS_MN_MAJOR;
  static constexpr int TILE_K = PANEL_WIDTH<Element>;
  // The steps of the two loops in a tile. The contiguous one counts chunks.
  static constexpr int M_STEPS = IS_MN_MAJOR ? TILE_M / CHUNK<Element> : TILE_M;
  static constexpr int K_STEPS = IS_MN_MAJOR ? TILE_K : 8;
  static constexpr int OWN_PIXELS = M_STEPS / (IS_MN_MAJOR ? 8 : ROWS_AT_ONCE);

  ImplicitGemmKernel(const Params& params, BlockIndex block, uint8* shared)
      : params_(params), smem_(first_tile_address(shared)), split_(block.y) {
    const uint32 n_tiles = (params.channels - 1) / TILE_N + 1;
    const uint32 m_tiles = (params.pixels.count - 1) / M_STEPS + 1;
    first_channel_ = block.x % n_tiles * TILE_N;
    first_pixel_ = Index(block.x / n_tiles % m_tiles) * M_STEPS;
    group_ = block.x / n_tiles / m_tiles;
    first_term_ = split_ * params.steps_in_split;
    end_term_ = min(params.terms.count, first_term_ + params.steps_in_split);
#pragma unroll
    for (int i = 0; i < OWN_PIXELS; ++i) {
      for (int k = 0; k < Params::operands; ++k) {
        const bool is_coordinate = k >= Params::coordinate && k < Params::output_offset;
        first_taps_[i][k] = is_coordinate ? -params.tensors.padding[k - Params::coordinate] : 0;
      }
      params.pixels.advance(first_taps_[i], min(first_pixel_ + (IS_MN_MAJOR ? chunk(i) : row(i)),
                                                Index(params.pixels.count - 1)));
    }
  }

  // The rows of a tile, and the chunks of a row, that this thread copies.
  static int row(int i) { return i * ROWS_AT_ONCE + threadIdx.x / 8; }
  static int chunk(int panel) { return panel * 8 + threadIdx.x % 8; }

  SmemTile<Element, IS_MN_MAJOR ? TILE_K : TILE_M> a_tile(int k_tile) const {
    return {smem_ + k_tile % STAGES * STAGE_BYTES};
  }
  SmemTile<Element, IS_MN_MAJOR ? TILE_K : TILE_N> b_tile(int k_tile) const {
    return {a_tile(k_tile).address + TILE_M * 128};
  }

  // Copies the chunk of x at which one of this thread's pixels meets a term.
  void load_x(uint32 to, int pixel, const Index (&term)[Params::operands], bool exists) const {
    const ConvolutionTensors& tensors = params_.tensors;
    const auto at = [&](int operand) { return first_taps_[pixel][operand] + term[operand]; };
#pragma unroll
    for (int axis = 3 - Config::RANK; axis < 3; ++axis)
      exists &= uint32(at(Params::coordinate + axis)) < uint32(tensors.sizes[axis]);
    const Element* x = static_cast<const Element*>(tensors.x) + group_ * params_.x_group_stride;
    // Neighbouring taps read the same pixels, so L1 keeps them. Padding needs any valid address.
    cp_async<true>(to, exists ? x + at(Params::x_offset) : tensors.weight, exists);
  }

  // The weight is [groups, channels, terms], or if MN-major [groups, terms, channels].
  void load_weight(uint32 to, Index channel, Index term) const {
    constexpr int size = CHUNK<Element>;
    const Index terms = params_.terms.count;
    const Index line = IS_MN_MAJOR ? (params_.channels + size - 1) / size * size : terms * size;
    const Element* weight = static_cast<const Element*>(params_.tensors.weight) +
                            int64(group_) * line * (IS_MN_MAJOR ? terms : params_.channels);
    const bool exists = term < end_term_ && channel < Index(params_.channels);
    const Index offset = IS_MN_MAJOR ? term * line + channel : channel * line + term * size;
    cp_async(to, weight + (exists ? offset : 0), exists);
  }

  void start_loads(int k_tile) const {
    const auto a = a_tile(k_tile);
    const auto b = b_tile(k_tile);
#pragma unroll
    for (int j = 0; j < (IS_MN_MAJOR ? TILE_K / ROWS_AT_ONCE : 1); ++j) {
      const Index term = first_term_ + Index(k_tile) * K_STEPS + (IS_MN_MAJOR ? row(j) : chunk(0));
      Index offsets[Params::operands] = {};
      params_.terms.advance(offsets, term);
#pragma unroll
      for (int i = 0; i < OWN_PIXELS; ++i) {
        load_x(IS_MN_MAJOR ? a.at(row(j), chunk(i)) : a.at(row(i), chunk(0)), i, offsets,
               term < end_term_);
      }
#pragma unroll
      for (int i = 0; i < TILE_N / (IS_MN_MAJOR ? TILE_K : ROWS_AT_ONCE); ++i) {
        load_weight(IS_MN_MAJOR ? b.at(row(j), chunk(i)) : b.at(row(i), chunk(0)),
                    first_channel_ + (IS_MN_MAJOR ? chunk(i) * CHUNK<Element> : row(i)), term);
      }
    }
  }

  void mainloop(Accumulator (&acc)[TILE_N / 2]) const {
    constexpr bool uses_tensor_cores = sizeof(Accumulator) != sizeof(Element);
    const int k_tiles = (end_term_ - first_term_ + K_STEPS - 1) / K_STEPS;
    for (int k_tile = 0; k_tile < STAGES - 1; ++k_tile) {
      start_loads(k_tile);
      cp_async_commit();
    }
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile) {
      cp_async_wait<STAGES - 2, Config::HAS_WGMMA>();
      __syncthreads();
      const int own = threadIdx.x / WARPGROUP_THREADS * 64;
      const auto a = IS_MN_MAJOR ? a_tile(k_tile).from(0, own) : a_tile(k_tile).from(own);
      if constexpr (uses_tensor_cores)
        mma_ss<Config, TILE_K, IS_MN_MAJOR, IS_MN_MAJOR>(acc, a, b_tile(k_tile), true);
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

  // Where a row of the tile goes, or null if it is past the end.
  Result* output_row(int row) const {
    constexpr int in_step = TILE_M / M_STEPS;
    const Index pixel = first_pixel_ + row / in_step;
    if (pixel >= params_.pixels.count) return nullptr;
    Index offsets[Params::operands] = {};
    params_.pixels.advance(offsets, pixel);
    return static_cast<Result*>(params_.tensors.output) + split_ * params_.split_stride +
           group_ * params_.output_group_stride + first_channel_ * params_.output_channel_stride +
           offsets[Params::output_offset] + row % in_step;
  }

  // The tile passes through shared memory, so that neighbouring threads write neighbours.
  void store(const Accumulator (&acc)[TILE_N / 2]) const {
    constexpr bool is_last = Config::STORES_CHANNELS_LAST;
    constexpr int pitch = (is_last ? TILE_N : TILE_M) + (sizeof(Result) == 2 ? 8 : 4);
    Result* staged = shared_pointer<Result>(smem_);
#pragma unroll
    for (int i = 0; i < TILE_N / 2; ++i) {
      const int pixel = threadIdx.x / WARPGROUP_THREADS * 64 + accumulator_row(i);
      const int channel = accumulator_column(i);
      staged[is_last ? pixel * pitch + channel : channel * pitch + pixel] = encode<Result>(acc[i]);
    }
    __syncthreads();
    const int channels = min(int64(TILE_N), params_.channels - first_channel_);
    if constexpr (is_last) {
      using Chunk = Vector<Result, CHUNK<Result>>;
#pragma unroll
      for (int i = 0; i < TILE_M / ROWS_AT_ONCE; ++i) {
        Result* output = output_row(row(i));
#pragma unroll
        for (int panel = 0; panel < TILE_N / PANEL_WIDTH<Result>; ++panel) {
          const int channel = chunk(panel) * CHUNK<Result>;
          const auto* from = reinterpret_cast<const Chunk*>(staged + row(i) * pitch + channel);
          if (output != nullptr && channel < channels) store_whole(*from, output + channel);
        }
      }
    } else if (Result* output = output_row(threadIdx.x % TILE_M)) {
#pragma unroll 8
      for (int channel = threadIdx.x / TILE_M; channel < channels; channel += THREADS / TILE_M) {
        output[channel * Index(params_.output_channel_stride)] =
            staged[channel * pitch + threadIdx.x % TILE_M];
      }
    }
  }

  const Params& params_;
  const uint32 smem_, split_;
  int first_channel_, group_;
  Index first_pixel_, first_term_, end_term_;
  // For each pixel that this thread copies, the loops' operands at its first tap.
  Index first_taps_[OWN_PIXELS][Params::operands];
};

}  // namespace plait::kernels
