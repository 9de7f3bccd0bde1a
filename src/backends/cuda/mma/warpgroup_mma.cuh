// A warpgroup's matrix product, [64, K] by [K, N], with one interface for Hopper's wgmma and for
// Ampere's mma.sync. As in CUTLASS, "ss" takes both operands from shared memory, and "rs" takes A
// from registers. N is twice the number of a thread's accumulators.
//
// `Config` has HAS_WGMMA, and with that the `wgmma` wrappers of `wgmma_source.hpp`.

#pragma once

#include "backends/cuda/mma/mma_sync.cuh"
#include "backends/cuda/mma/warpgroup.cuh"
#include "backends/cuda/mma/wgmma.cuh"

namespace plait::kernels {

inline uint32 pack(float16, float first, float second) {
  uint32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

inline uint32 pack(bfloat16, float first, float second) {
  uint32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// An A operand [64, K] in a warpgroup's registers, as one fragment for each instruction.
template <class Element, int K>
struct RegisterTile {
  static constexpr int FRAGMENTS = K / MMA_K<Element>;

  // Rounds the result of an earlier product, which needs no exchange between threads.
  void assign(const float (&acc)[K / 2]) {
#pragma unroll
    for (int i = 0; i < 4 * FRAGMENTS; ++i) {
      if constexpr (sizeof(Element) == 4) {
        fragments[i / 4][i % 4] = __float_as_uint(acc[i / 4 * 4 + i % 2 * 2 + i / 2 % 2]);
      } else {
        fragments[i / 4][i % 4] = pack(Element(), acc[2 * i], acc[2 * i + 1]);
      }
    }
  }

  // Writes the first 64 rows of `tile`.
  template <int Rows>
  void store(SmemTile<Element, Rows> tile) const {
#pragma unroll
    for (int i = 0; i < 4 * FRAGMENTS; ++i) {
      const uint32 column = sizeof(Element) == 4 ? accumulator_column(i / 4 * 4) + i / 2 % 2
                                                 : accumulator_column(2 * i);
      *shared_pointer<uint32>(tile.at(accumulator_row(2 * i), column / CHUNK<Element>) +
                              column % CHUNK<Element> * sizeof(Element)) = fragments[i / 4][i % 4];
    }
  }

  uint32 fragments[FRAGMENTS][4];
};

// A warp's 16 rows of the product over MMA_K elements from `k` on.
template <bool BIsNMajor, int Count, class Element, int Rows>
inline void warp_mma(float (&acc)[Count], const uint32 (&a)[4], SmemTile<Element, Rows> b, int k,
                     bool accumulates) {
  if (!accumulates) {
#pragma unroll
    for (int i = 0; i < Count; ++i) acc[i] = 0;
  }
#pragma unroll
  for (int i = 0; i < Count; i += 8) {
    uint32 fragment[4];
    load_fragment<BIsNMajor>(fragment, b, 2 * i, k);
    mma_sync(Element(), acc + i, a, fragment[0], fragment[2]);
    mma_sync(Element(), acc + i + 4, a, fragment[1], fragment[3]);
  }
}

template <class Config, class Accumulator, int Count>
inline void fence_accumulators(Accumulator (&acc)[Count]) {
  if constexpr (Config::HAS_WGMMA) {
#pragma unroll
    for (int i = 0; i < Count; ++i) fence_operand(acc[i]);
  }
}

// Starts to add the product to `acc`, or to overwrite it. The accumulators and the operands must
// be left alone until `mma_wait`.
template <class Config, int K, bool AIsMMajor = false, bool BIsNMajor = false, int Count,
          class Element, int RowsA, int RowsB>
inline void mma_ss(float (&acc)[Count], SmemTile<Element, RowsA> a, SmemTile<Element, RowsB> b,
                   bool accumulates) {
  fence_accumulators<Config>(acc);
  if constexpr (Config::HAS_WGMMA) wgmma_fence();
#pragma unroll(sizeof(Element) == 4 ? 1 : K)
  for (int k = 0; k < K; k += MMA_K<Element>) {
    if constexpr (Config::HAS_WGMMA) {
      Config::template wgmma<AIsMMajor, BIsNMajor>(acc, smem_descriptor<AIsMMajor>(a, k),
                                                   smem_descriptor<BIsNMajor>(b, k),
                                                   accumulates || k > 0);
    } else {
      uint32 fragment[4];
      load_fragment<AIsMMajor>(fragment, a, threadIdx.x / 32 % 4 * 16, k);
      warp_mma<BIsNMajor>(acc, fragment, b, k, accumulates || k > 0);
    }
  }
  if constexpr (Config::HAS_WGMMA) wgmma_commit();
}

template <class Config, bool BIsNMajor, int Count, class Element, int K, int RowsB>
inline void mma_rs(float (&acc)[Count], const RegisterTile<Element, K>& a,
                   SmemTile<Element, RowsB> b, bool accumulates) {
  constexpr int count = RegisterTile<Element, K>::FRAGMENTS;
  fence_accumulators<Config>(acc);
  if constexpr (Config::HAS_WGMMA) wgmma_fence();
  // 3xTF32 is too long to unroll. Registers cannot be indexed, so the fragments shift instead.
  constexpr bool shifts = sizeof(Element) == 4;
  uint32 rest[count][4];
#pragma unroll
  for (int j = 0; j < 4 * count; ++j) rest[j / 4][j % 4] = a.fragments[j / 4][j % 4];
#pragma unroll(shifts ? 1 : count)
  for (int i = 0; i < count; ++i) {
    if constexpr (Config::HAS_WGMMA) {
      Config::template wgmma<BIsNMajor>(acc, a.fragments[i],
                                        smem_descriptor<BIsNMajor>(b, MMA_K<Element> * i),
                                        accumulates || i > 0);
    } else {
      warp_mma<BIsNMajor>(acc, rest[shifts ? 0 : i], b, MMA_K<Element> * i, accumulates || i > 0);
#pragma unroll
      for (int j = 4; j < 4 * count * shifts; ++j) rest[j / 4 - 1][j % 4] = rest[j / 4][j % 4];
    }
  }
  if constexpr (Config::HAS_WGMMA) wgmma_commit();
}

// Waits for all but the latest `Pending` products. `acc` belongs to one that has then ended.
template <class Config, int Pending, class Accumulator, int Count>
inline void mma_wait(Accumulator (&acc)[Count]) {
  if constexpr (Config::HAS_WGMMA) wgmma_wait<Pending>();
  fence_accumulators<Config>(acc);
}

}  // namespace plait::kernels
