// The configuration of `gemm.cuh`, and the constants that follow from it.
//
// `Config` has what `fused_epilogue.cuh` and `warpgroup_mma.cuh` list, and:
//   ElementA, ElementB          the operands' types, which have the same size
//   Accumulator                 their compute type
//   SWAP_AB                     see `gemm_params.hpp`
//   A_IS_M_MAJOR, B_IS_N_MAJOR  whether an operand is contiguous along M or N, and not along K
//   WARPGROUPS                  the consumer warpgroups
//   M_ATOMS                     each warpgroup's *atoms*; an atom is the 64 rows of one wgmma
//   TILE_N                      the width of a tile
//   PING_PONG                   whether each of two warpgroups takes whole tiles, so that one's
//                               epilogue overlaps the other's mainloop. Otherwise they cooperate.
//   STAGES, BLOCKS_PER_SM       the depth of the pipeline, and the launch bound
//   CLUSTER_SIZE                the blocks of a cluster
//   MULTICAST_AXIS              the axis of the operand whose tile those blocks share
//   GROUPING                    a `Grouping`
//   IS_SPARSE                   whether A is 2:4 sparse, and so stores half of K
//   A_SWIZZLE_64B               whether A's tile has rows of 64 bytes, which only wgmma can read
//   PACKED_STAGES               0, or if A is a packed weight, the depth of a pipeline of its own.
//   Then
//                               `Config` also has what `add_layout` adds.
//   SPLITS                      the blocks of a cluster that share out a tile's K; see
//   `split_k.cuh` PROMOTES                    whether each K tile's sum is added to the total on
//   the CUDA cores N_SLICES                    the slices of N that are multiplied one after
//   another, since
//                               promotion needs a second set of accumulators
//   HAS_BLOCK_SCALES            see `block_scales.cuh`
//   STORE_STAGES, TMA_INPUT, PREFETCH_DEPTH
//                               see `tma_epilogue.cuh`. With no STORE_STAGES the kernel uses
//                               `vectorized_epilogue.cuh`.

#pragma once

#include "backends/cuda/gemm/gemm_params.hpp"
#include "backends/cuda/mma/smem_tile.cuh"

namespace plait::kernels {

template <class Config>
struct GemmTraits : Config {
  static constexpr Grouping GROUPING = Grouping(Config::GROUPING);
  // The axes along which the result's rows and columns lie.
  static constexpr int ROW_AXIS = Config::SWAP_AB ? axis_n : axis_m, COLUMN_AXIS = 1 - ROW_AXIS;

  static constexpr int WARPGROUPS_PER_TILE = Config::PING_PONG ? 1 : Config::WARPGROUPS;
  static constexpr int TILE_M = 64 * Config::M_ATOMS * WARPGROUPS_PER_TILE;
  static constexpr int tile_extent(int axis) { return axis == axis_m ? TILE_M : Config::TILE_N; }
  // A K tile is one pipeline stage: one row of A's swizzle.
  static constexpr int A_TILE_K =
      PANEL_WIDTH<typename Config::ElementA> / (Config::A_SWIZZLE_64B ? 2 : 1);
  static constexpr bool IS_PACKED = Config::PACKED_STAGES > 0;
  static constexpr int TILE_K =
      IS_PACKED ? packed_tile_k(Config::TILE_N) : A_TILE_K * (Config::IS_SPARSE ? 2 : 1);
  // Sparse K tiles come in pairs, each with its own registers for metadata, and the last may be all
  // zeros. An exit from the loop between the two would make the compiler serialize the wgmmas.
  // Likewise a packed weight's chunks come in pairs.
  static constexpr int K_UNROLL =
      Config::IS_SPARSE || (IS_PACKED && TILE_K == chunk_columns) ? 2 : 1;

  // A thread's accumulators in one atom, and in the whole tile.
  static constexpr int ATOM_ACCUMULATORS = Config::TILE_N / 2;
  using Accumulators = typename Config::Accumulator[Config::M_ATOMS][ATOM_ACCUMULATORS];

  // Named barriers. Each warpgroup adds its index.
  static constexpr int EPILOGUE_BARRIER = 2, PING_PONG_BARRIER = 4;
};

}  // namespace plait::kernels
