// A shared-memory-tiled GEMM over a semiring such as (min, +), on the CUDA cores.
//
// `Config` has:
//   Total, identity(), combine(a, b)  the element type and the semiring's sum
//   product(a, b)                     its product
//   HAS_GAPS, SQUARES                 whether a term is the product's magnitude, or its square
//   RANK                              that of the loop over the batch

#pragma once

#include "backends/cuda/gemm/semiring_params.hpp"
#include "backends/cuda/mma/simt_mma.cuh"

namespace plait::kernels {

template <class Config>
class SemiringKernel : public DefaultLaunchBounds {
 public:
  using Params = SemiringParams<Config::RANK>;

  static void run(const Params& params, BlockIndex block, uint8* shared) {
    wait_for_earlier_kernels();
    const uint32 n_tiles = (params.b.extent - 1) / TILE_N + 1,
                 m_tiles = (params.a.extent - 1) / TILE_M + 1;
    const int64 first_n = int64(block.x % n_tiles) * TILE_N;
    const int64 first_m = int64(block.x / n_tiles % m_tiles) * TILE_M;
    int64 offsets[3] = {};
    params.batch.advance(offsets, int64(block.x / n_tiles / m_tiles));
    const SmemTile<Element, TILE_M> a{first_tile_address(shared)};
    const SmemTile<Element, TILE_N> b{a.address + a.PANEL_BYTES};
    Element acc[TILE_N / 2];
    for (Element& sum : acc) sum = Config::identity();
    for (int64 k = 0; k < params.k; k += TILE_K) {
      // In each of the semirings, the product of the sum's identity and 0 is that identity.
      load_tile(a, params.a, offsets[0], first_m, k, params.k,
                Config::HAS_GAPS ? Element(0) : Config::identity());
      load_tile(b, params.b, offsets[1], first_n, k, params.k, Element(0));
      __syncthreads();
      simt_mma(acc, a.from(threadIdx.x / WARPGROUP_THREADS * 64), b,
               [](Element sum, Element x, Element y) {
                 const Element term = Config::product(x, y);
                 if constexpr (Config::HAS_GAPS)
                   return Config::combine(sum, Config::SQUARES ? term * term : fabs(term));
                 return Config::combine(sum, term);
               });
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < TILE_N / 2; ++i) {
      const int64 m = first_m + threadIdx.x / WARPGROUP_THREADS * 64 + accumulator_row(i);
      const int64 n = first_n + accumulator_column(i);
      if (m < params.a.extent && n < params.b.extent)
        static_cast<Element*>(params.output)[offsets[2] + m * params.b.extent + n] = acc[i];
    }
  }

 private:
  using Element = typename Config::Total;
  static constexpr int TILE_M = semiring_tile_m, TILE_N = semiring_tile_n,
                       TILE_K = PANEL_WIDTH<Element>;

  // Neighbouring threads run along K if the operand is contiguous that way, and else along M or N.
  template <int Rows>
  static void load_tile(SmemTile<Element, Rows> tile, const SemiringOperand& operand, int64 offset,
                        int64 first_mn, int64 first_k, int64 end_k, Element padding) {
#pragma unroll 4
    for (int i = threadIdx.x; i < Rows * TILE_K; i += THREADS) {
      const int mn = operand.k_stride == 1 ? i / TILE_K : i % Rows;
      const int k = operand.k_stride == 1 ? i % TILE_K : i / Rows;
      const bool exists = first_mn + mn < operand.extent && first_k + k < end_k;
      shared_pointer<Element>(tile.at(mn, k / CHUNK<Element>))[k % CHUNK<Element>] =
          exists ? static_cast<const Element*>(
                       operand.data)[offset + (first_mn + mn) * operand.mn_stride +
                                     (first_k + k) * operand.k_stride]
                 : padding;
    }
  }
};

}  // namespace plait::kernels
