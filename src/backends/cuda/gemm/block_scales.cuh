// Blockwise FP8 scaling, as in DeepSeek-V3 and DeepGEMM: in each K tile of 128, the product's left
// operand has a scale for each row, and its right operand one for each 128 columns.
//
// Loading them in every K tile would take a tenth of the time. So each of four threads that need
// the same scales loads those of one K tile in four, and they exchange them by shuffles.

#pragma once

#include "backends/cuda/gemm/tile_scheduler.cuh"
#include "backends/cuda/mma/warpgroup.cuh"

namespace plait::kernels {

template <class Traits>
class BlockScales {
  static constexpr bool SWAP_AB = Traits::SWAP_AB;
  static constexpr int M_ATOMS = Traits::M_ATOMS, N_SLICES = Traits::N_SLICES;
  // The scales that a thread needs in one K tile: A's for each atom, and B's.
  static constexpr int A_SCALES = SWAP_AB ? 1 : 2,
                       B_SCALES = SWAP_AB ? Traits::ATOM_ACCUMULATORS / 2 : N_SLICES;

 public:
  // A's scales times B's, for a thread's accumulators in one slice of one atom.
  struct Combined {
    float of_accumulator(int i) const { return values[SWAP_AB ? i / 4 * 2 + i % 2 : i / 2 % 2]; }

    static constexpr int COUNT = A_SCALES * B_SCALES / N_SLICES;
    float values[COUNT];
  };

  BlockScales(const GemmOperands& gemm, const GemmWorkTile& work) : gemm_(gemm), work_(work) {
    if (Traits::HAS_BLOCK_SCALES) prefetch(0);
  }

  // Call this for each K tile in order, and within that for each atom and slice in order.
  Combined next(int k_tile, int atom, int slice) {
    if (atom == 0 && slice == 0 && k_tile % SHARERS == 0) {
#pragma unroll
      for (int i = 0; i < M_ATOMS * B_SCALES * A_SCALES; ++i) {
        const int its_atom = i / (B_SCALES * A_SCALES);
        combined_[i] = a_[its_atom * A_SCALES + i % A_SCALES] * b_[i / A_SCALES % B_SCALES];
      }
      prefetch(k_tile + SHARERS);
    }
    const int holder = threadIdx.x % 32 + (k_tile % SHARERS - own_k_tile()) * LANES_APART;
    Combined result;
#pragma unroll
    for (int i = 0; i < Combined::COUNT; ++i) {
      result.values[i] =
          __shfl_sync(~0U, combined_[(atom * N_SLICES + slice) * Combined::COUNT + i], holder);
    }
    return result;
  }

 private:
  // Four neighbouring threads have the same indices of M, and every fourth thread the same of N.
  static constexpr int SHARERS = 4, LANES_APART = SWAP_AB ? 4 : 1;

  static int own_k_tile() { return threadIdx.x / LANES_APART % SHARERS; }

  void prefetch(int first_k_tile) {
    const int k_tile = min(first_k_tile + own_k_tile(), work_.k_tiles - 1);
    const auto scale = [&](int axis, int offset) {
      const ScaleTensor& scales = gemm_.scales[axis];
      const uint32 mn =
          uint32(work_.clamped_index(axis, offset)) / (axis == Traits::ROW_AXIS ? 1 : 128);
      return scales.data[work_.batch * scales.batch_stride + mn * scales.mn_stride +
                         k_tile * scales.k_stride];
    };
#pragma unroll
    for (int i = 0; i < M_ATOMS * A_SCALES; ++i)
      a_[i] = scale(axis_m, i / A_SCALES * 64 + (SWAP_AB ? 0 : accumulator_row(i % 2 * 2)));
#pragma unroll
    for (int i = 0; i < B_SCALES; ++i)
      b_[i] = scale(
          axis_n, SWAP_AB ? accumulator_column(i / 2 * 4 + i % 2) : i * Traits::TILE_N / N_SLICES);
  }

  const GemmOperands& gemm_;
  const GemmWorkTile& work_;
  // The scales of this thread's K tile among the next four.
  float a_[M_ATOMS * A_SCALES], b_[B_SCALES];
  // The products for its K tile among the current four.
  float combined_[M_ATOMS * B_SCALES * A_SCALES] = {};
};

}  // namespace plait::kernels
