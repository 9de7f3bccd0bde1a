// The metadata of 2:4 structured sparsity. Plait stores a mask with a bit for each element, and the
// sparse MMA instructions take the two positions that are kept in each run of four.

#pragma once

#include "backends/cuda/mma/warpgroup.cuh"

namespace plait::kernels {

// A thread's words for one atom and one K tile. It reads every other word of one of its two rows,
// which is the layout that the instructions on 8-bit elements want. `InstructionK` is the stored K
// of one instruction: 32 for those, and 16 for the instructions on 16-bit elements.
template <class Traits, int InstructionK>
struct SparseMetadata {
  static constexpr int WORDS = Traits::IS_SPARSE ? Traits::TILE_K / 64 : 1;

  // Where this thread's ith word is, within the atom and the K tile.
  static int row() { return accumulator_row(threadIdx.x % 2 * 2); }
  static int word(int i) { return 2 * i + threadIdx.x / 2 % 2; }

  // Converts masks to positions. An empty mask, past the matrix's edge, gives the last two. The
  // CUDA cores, which multiply wider types, use the masks as they are.
  SparseMetadata as_positions() const {
    if (sizeof(typename Traits::ElementA) > 2) return *this;
    SparseMetadata result;
#pragma unroll
    for (int i = 0; i < WORDS; ++i) {
      const uint32 m0 = words[i], m1 = m0 >> 1, m2 = m0 >> 2, m3 = m0 >> 3;
      constexpr uint32 lowest = 0x11111111;
      const uint32 own = (~m0 & m1 & lowest) + (~m0 & ~m1 & lowest) * 2 +
                         ((~m2 | m3) & lowest) * 4 + (~(m0 & m1) & lowest) * 8;
      // The instructions on 16-bit elements want half a word from each of the two rows.
      result.words[i] = InstructionK == 32 ? own
                                           : __byte_perm(own, __shfl_xor_sync(~0U, own, 1),
                                                         threadIdx.x % 2 ? 0x3276 : 0x5410);
    }
    return result;
  }

  // The metadata operand and the sparsity selector of the K tile's ith instruction.
  uint32 operand(int i) const {
    return words[Traits::IS_SPARSE ? i * WORDS / (Traits::A_TILE_K / InstructionK) : 0];
  }
  static constexpr int selector(int i) { return InstructionK == 32 ? 0 : i % 2; }

  uint32 words[WORDS];
};

}  // namespace plait::kernels
