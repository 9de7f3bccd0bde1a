// A warpgroup's product over one K tile, dense or 2:4 sparse: by wgmma on Hopper, by mma.sync on
// Ampere, and on the CUDA cores (SIMT) for float32 and float64.

#pragma once

#include "backends/cuda/gemm/gemm_traits.cuh"
#include "backends/cuda/gemm/sparse_metadata.cuh"
#include "backends/cuda/mma/warpgroup_mma.cuh"

namespace plait::kernels {

// Converts two FP8 numbers to two float16.
inline uint32 widen_pair(float8_e5m2, uint32 pair) { return __byte_perm(pair, 0, 0x1404); }
inline uint32 widen_pair(float8_e4m3fn, uint32 pair) {
  const uint32 high = __byte_perm(pair, 0, 0x1404), magnitude = (high & 0x7F007F00) >> 1;
  const uint32 nan = (magnitude + 0x00800080) & 0x40004000;
  uint32 result;
  // Multiplying by 256 makes up for the difference between the exponents' biases.
  asm("mul.f16x2 %0, %1, %2;"
      : "=r"(result)
      : "r"(high & 0x80008000 | magnitude | nan), "r"(0x5C005C00));
  return result;
}

template <class Traits>
class TileMma {
  using ElementA = typename Traits::ElementA;
  using Accumulator = typename Traits::Accumulator;
  // Ampere has no FP8 tensor cores, so it multiplies FP8 as float16.
  static constexpr bool WIDENS_FP8 =
      !Traits::HAS_WGMMA && sizeof(ElementA) == 1 && Accumulator(0.5) != 0;
  // The stored K of A in one instruction.
  static constexpr int INSTRUCTION_K = WIDENS_FP8 ? 16 : MMA_K<ElementA>;
  static constexpr int INSTRUCTIONS = Traits::A_TILE_K / INSTRUCTION_K;

 public:
  using Metadata = SparseMetadata<Traits, INSTRUCTION_K>;
  using TileA = SmemTile<ElementA, Traits::A_IS_M_MAJOR ? Traits::A_TILE_K : Traits::TILE_M>;
  using TileB =
      SmemTile<typename Traits::ElementB, Traits::B_IS_N_MAJOR ? Traits::TILE_K : Traits::TILE_N>;

  static TileA from_m(TileA a, int m) {
    return Traits::A_IS_M_MAJOR ? a.from(0, m) : a.from(Traits::A_SWIZZLE_64B ? m / 2 : m);
  }

  // Starts to add the product to `acc`, or to overwrite it. The accumulators and the operands must
  // be left alone until `wait`. There is a `Metadata` for each atom.
  template <int Atoms, int Count>
  static void start(Accumulator (&acc)[Atoms][Count], TileA a, TileB b, const Metadata* metadata,
                    bool accumulates) {
    if constexpr (Traits::HAS_WGMMA) {
      for (auto& atom : acc) fence_accumulators<Traits>(atom);
      wgmma_fence();
      by_wgmma(acc, a, b, metadata, accumulates);
      wgmma_commit();
    } else {
#pragma unroll
      for (int i = 0; i < Atoms * Count * !accumulates; ++i) acc[i / Count][i % Count] = 0;
      if constexpr (sizeof(ElementA) > 2) {
        by_simt(acc, a, b, metadata);
      } else {
        by_mma_sync(acc, a, b, metadata);
      }
    }
  }

  // Waits for all but the latest `Pending` products.
  template <int Pending, int Atoms, int Count>
  static void wait(Accumulator (&acc)[Atoms][Count]) {
    mma_wait<Traits, Pending>(acc[0]);
    for (auto& atom : acc) fence_accumulators<Traits>(atom);
  }

 private:
  // This and `by_mma_sync` recurse over the instructions, whose sparsity selector is an immediate.
  template <int I = 0, int Atoms, int Count>
  static void by_wgmma(Accumulator (&acc)[Atoms][Count], TileA a, TileB b, const Metadata* metadata,
                       bool accumulates) {
#pragma unroll
    for (int atom = 0; atom < Atoms; ++atom) {
      Traits::template wgmma<Traits::A_IS_M_MAJOR, Traits::B_IS_N_MAJOR, Metadata::selector(I)>(
          acc[atom],
          smem_descriptor<Traits::A_IS_M_MAJOR>(from_m(a, 64 * atom), I * INSTRUCTION_K) +
              (Traits::A_SWIZZLE_64B ? TO_SWIZZLE_64B : 0),
          smem_descriptor<Traits::B_IS_N_MAJOR>(b, I * Traits::TILE_K / INSTRUCTIONS), accumulates,
          metadata[atom].operand(I));
    }
    if constexpr (I + 1 < INSTRUCTIONS) by_wgmma<I + 1>(acc, a, b, metadata, true);
  }

  // As `load_fragment`, but FP8 is widened.
  template <bool IsMnMajor, class Element, int Rows>
  static void load_operand(uint32 (&to)[4], SmemTile<Element, Rows> tile, int mn, int k) {
    if constexpr (WIDENS_FP8) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32 chunk = tile.at(mn + threadIdx.x % 32 / 4 + i % 2 * 8, k / CHUNK<Element>);
        to[i] = widen_pair(Element(), shared_pointer<uint16>(chunk)[threadIdx.x % 4 + i / 2 * 4]);
      }
    } else {
      load_fragment<IsMnMajor>(to, tile, mn, k);
    }
  }

  static auto instruction_type() {
    if constexpr (WIDENS_FP8) {
      return float16();
    } else {
      return ElementA();
    }
  }

  template <int I = 0, int Atoms, int Count>
  static void by_mma_sync(Accumulator (&acc)[Atoms][Count], TileA a, TileB b,
                          const Metadata* metadata) {
    // A sparse instruction covers twice the K of B.
    constexpr int b_loads = Traits::IS_SPARSE ? 2 : 1;
    uint32 a_fragments[Atoms][4];
#pragma unroll
    for (int atom = 0; atom < Atoms; ++atom)
      load_operand<Traits::A_IS_M_MAJOR>(a_fragments[atom], a,
                                         64 * atom + threadIdx.x / 32 % 4 * 16, I * INSTRUCTION_K);
#pragma unroll
    for (int i = 0; i < Count; i += 8) {
      uint32 b_fragments[2][2 * b_loads];
#pragma unroll
      for (int load = 0; load < b_loads; ++load) {
        uint32 both[4];
        load_operand<Traits::B_IS_N_MAJOR>(both, b, 2 * i, (I * b_loads + load) * INSTRUCTION_K);
        for (int j = 0; j < 4; ++j) b_fragments[j % 2][2 * load + j / 2] = both[j];
      }
#pragma unroll
      for (int j = 0; j < 2 * Atoms; ++j) {
        Accumulator* four = acc[j / 2] + i + j % 2 * 4;
        if constexpr (Traits::IS_SPARSE) {
          mma_sp_sync<Metadata::selector(I)>(instruction_type(), four, a_fragments[j / 2],
                                             b_fragments[j % 2], metadata[j / 2].operand(I));
        } else {
          mma_sync(instruction_type(), four, a_fragments[j / 2], b_fragments[j % 2][0],
                   b_fragments[j % 2][1]);
        }
      }
    }
    if constexpr (I + 1 < INSTRUCTIONS) by_mma_sync<I + 1>(acc, a, b, metadata);
  }

  static constexpr int CHUNK_K = CHUNK<ElementA>;
  using Chunk = Vector<ElementA, CHUNK_K>;

  // CHUNK_K elements from `k` on, at one index of M or N.
  template <bool IsMnMajor, class Tile>
  static Chunk load_chunk(Tile tile, int mn, int k) {
    if (!IsMnMajor) return *shared_pointer<Chunk>(tile.at(mn, k / CHUNK_K));
    Chunk chunk;
#pragma unroll
    for (int i = 0; i < CHUNK_K; ++i)
      chunk.lanes[i] = shared_pointer<ElementA>(tile.at(k + i, mn / CHUNK_K))[mn % CHUNK_K];
    return chunk;
  }

  // Only float32 is sparse here, and one chunk of it is one run of four.
  template <int Atoms, int Count>
  static void by_simt(Accumulator (&acc)[Atoms][Count], TileA a, TileB b,
                      const Metadata* metadata) {
#pragma unroll 1
    for (int k = 0; k < Traits::TILE_K; k += CHUNK_K) {
      Chunk rows[2 * Atoms];
      uint32 masks[2 * Atoms];
#pragma unroll
      for (int i = 0; i < 2 * Atoms; ++i) {
        const int m = i / 2 * 64 + accumulator_row(i % 2 * 2);
        if (Traits::IS_SPARSE) {
          masks[i] = __shfl_sync(~0U, metadata[i / 2].words[0], k / 32 * 2 + i % 2, 4) >> k % 32;
          const auto kept = shared_pointer<Vector<ElementA, 2>>(a.at(m, k / 8))[k / 4 % 2];
          for (int j = 0; j < CHUNK_K; ++j)
            rows[i].lanes[j] = masks[i] & ((1 << j) - 1) ? kept.lanes[1] : kept.lanes[0];
        } else {
          rows[i] = load_chunk<Traits::A_IS_M_MAJOR>(a, m, k);
          masks[i] = ~0U;
        }
      }
#pragma unroll
      for (int j = 0; j < Count / 2; ++j) {
        const int index = j / 2 * 4 + j % 2;
        const Chunk column = load_chunk<Traits::B_IS_N_MAJOR>(b, accumulator_column(index), k);
#pragma unroll
        for (int i = 0; i < 2 * Atoms; ++i) {
          Accumulator& sum = acc[i / 2][index + i % 2 * 2];
          for (int t = 0; t < CHUNK_K; ++t)
            sum = masks[i] >> t & 1 ? fma(rows[i].lanes[t], column.lanes[t], sum) : sum;
        }
      }
    }
  }
};

}  // namespace plait::kernels
