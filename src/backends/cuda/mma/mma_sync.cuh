// Ampere's warp-level tensor-core instructions: ldmatrix, mma.sync and the 2:4 sparse mma.sp.
// Each multiplies 16 rows of A by 8 columns of B. The first argument only selects the element type.

#pragma once

#include "backends/cuda/mma/smem_tile.cuh"

namespace plait::kernels {

// The K of one dense mma.sync or wgmma, which is 32 bytes.
template <class Element>
constexpr int MMA_K = 2 * CHUNK<Element>;

// Loads four 8 by 8 matrices of 16-bit elements. Each thread gives the address of one row.
template <bool Transposes>
inline void ldmatrix(uint32* to, uint32 address) {
  if constexpr (Transposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address));
  }
}

// Loads an operand's fragment: 16 of M or N from `mn` on, by MMA_K from `k` on. The tile's rows
// are contiguous along K, or along M or N if it is MN-major.
template <bool IsMnMajor, class Element, int Rows>
inline void load_fragment(uint32 (&to)[4], SmemTile<Element, Rows> tile, int mn, int k) {
  const int lane = threadIdx.x % 32;
  if constexpr (sizeof(Element) == 4) {
    // K is permuted to match the accumulators' layout, so that those can be an A operand as is.
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int own_mn = mn + lane / 4 + i % 2 * 8, own_k = k + lane % 4 * 2 + i / 2;
      const int row = IsMnMajor ? own_k : own_mn, column = IsMnMajor ? own_mn : own_k;
      to[i] = shared_pointer<uint32>(tile.at(row, column / 4))[column % 4];
    }
  } else {
    mn += lane & 8, k += lane / 16 * CHUNK<Element>;
    ldmatrix<IsMnMajor>(
        to, IsMnMajor ? tile.at(k + lane % 8, mn / 8) : tile.at(mn + lane % 8, k / CHUNK<Element>));
  }
}

struct tfloat32 {};

#define PLAIT_MMA_SYNC(type, Accumulator, constraint, k, types)                                   \
  inline void mma_sync(type, Accumulator* acc, const uint32(&a)[4], uint32 b0, uint32 b1) {       \
    asm volatile("mma.sync.aligned.m16n8" k ".row.col." types                                     \
                 " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                         \
                 : constraint(acc[0]), constraint(acc[1]), constraint(acc[2]), constraint(acc[3]) \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                 \
  }
PLAIT_MMA_SYNC(float16, float, "+f", "k16", "f32.f16.f16.f32")
PLAIT_MMA_SYNC(bfloat16, float, "+f", "k16", "f32.bf16.bf16.f32")
PLAIT_MMA_SYNC(tfloat32, float, "+f", "k8", "f32.tf32.tf32.f32")
PLAIT_MMA_SYNC(int8, int32, "+r", "k32", "s32.s8.s8.s32")
#undef PLAIT_MMA_SYNC

// `Selector` says which pair of each four threads holds this instruction's metadata.
#define PLAIT_MMA_SP_SYNC(type, Accumulator, constraint, k, types)                                \
  template <int Selector>                                                                         \
  inline void mma_sp_sync(type, Accumulator* acc, const uint32(&a)[4], const uint32(&b)[4],       \
                          uint32 metadata) {                                                      \
    asm volatile("mma.sp::ordered_metadata.sync.aligned.m16n8" k ".row.col." types                \
                 " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9,%10,%11}, {%0,%1,%2,%3}, %12, %13;"       \
                 : constraint(acc[0]), constraint(acc[1]), constraint(acc[2]), constraint(acc[3]) \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]),   \
                   "r"(b[3]), "r"(metadata), "n"(Selector));                                      \
  }
PLAIT_MMA_SP_SYNC(float16, float, "+f", "k32", "f32.f16.f16.f32")
PLAIT_MMA_SP_SYNC(bfloat16, float, "+f", "k32", "f32.bf16.bf16.f32")
PLAIT_MMA_SP_SYNC(int8, int32, "+r", "k64", "s32.s8.s8.s32")
#undef PLAIT_MMA_SP_SYNC

// 3xTF32: each float is split into a high and a low TF32 number, and the three largest of the four
// products are summed. Tensor cores truncate as they add, so the running sum is kept outside them.
inline void mma_sync(float, float* acc, const uint32 (&a)[4], uint32 b0, uint32 b1) {
  const auto high = [](uint32 x) { return (x + 0x1000) & 0xFFFFE000; };
  const auto low = [&](uint32 x) {
    return __float_as_uint(__uint_as_float(x) - __uint_as_float(high(x)));
  };
  const uint32 highs[] = {high(a[0]), high(a[1]), high(a[2]), high(a[3])};
  const uint32 lows[] = {low(a[0]), low(a[1]), low(a[2]), low(a[3])};
  float partial[4] = {};
  mma_sync(tfloat32(), partial, lows, high(b0), high(b1));
  mma_sync(tfloat32(), partial, highs, low(b0), low(b1));
  mma_sync(tfloat32(), partial, highs, high(b0), high(b1));
  for (int i = 0; i < 4; ++i) acc[i] += partial[i];
}

}  // namespace plait::kernels
