// A tile of `decode.cuh` in shared memory, and a warp's two products with it.
//
// Both are transposed, Sᵀ = K Qᵀ and Oᵀ = Vᵀ Pᵀ, so that the few queries are the 8 columns of an
// mma.sync and not its 16 rows. K and V stay in their stored types until they are in registers.
// An operand is made of `ElementPair`s, whatever its type, for 16 terms of the sum at a time.
//
// `Config` is that of `decode.cuh`.

#pragma once

#include "backends/cuda/attention/params.hpp"
#include "backends/cuda/attention/widen.cuh"
#include "backends/cuda/mma/warpgroup_mma.cuh"

namespace plait::kernels {

// Adds the product of A [16, 16] and B [16, 8].
template <class Operand, class Stored>
inline void mma_pairs(float (&acc)[4], const ElementPair<Stored> (&stored)[4],
                      const ElementPair<Operand> (&b)[2]) {
  const ElementPair<Operand> a[] = {widen<Operand>(stored[0]), widen<Operand>(stored[1]),
                                    widen<Operand>(stored[2]), widen<Operand>(stored[3])};
  if constexpr (IS_SAME<Operand, float>) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32 words[] = {__float_as_uint(a[2 * i].first), __float_as_uint(a[2 * i + 1].first),
                              __float_as_uint(a[2 * i].second),
                              __float_as_uint(a[2 * i + 1].second)};
      mma_sync(float(), acc, words, __float_as_uint(b[i].first), __float_as_uint(b[i].second));
    }
  } else {
    const uint32 words[] = {a[0].bits, a[1].bits, a[2].bits, a[3].bits};
    mma_sync(Operand(), acc, words, b[0].bits, b[1].bits);
  }
}

// Transposes a warp's 8 by 8 matrix of 16-bit elements.
inline uint32 movmatrix(uint32 pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// Makes 8 rows of accumulators, of which this thread has two elements, 8 terms of a B operand.
template <class Operand>
inline ElementPair<Operand> as_b_operand(float first, float second) {
  if constexpr (IS_SAME<Operand, float>) {
    const uint32 a = __float_as_uint(first), b = __float_as_uint(second);
    const uint32 lows = movmatrix(__byte_perm(a, b, 0x5410));
    const uint32 highs = movmatrix(__byte_perm(a, b, 0x7632));
    return {__uint_as_float(__byte_perm(lows, highs, 0x5410)),
            __uint_as_float(__byte_perm(lows, highs, 0x7632))};
  } else {
    return {movmatrix(pack(Operand(), first, second))};
  }
}

// Each of its 16 rows is a key, then its value, then a chunk of padding.
template <class Config>
struct DecodeTile {
  using Element = typename Config::Element;
  using Key = typename Config::Key;
  using Value = typename Config::Value;
  static constexpr int HEAD_DIM = Config::HEAD_DIM, VALUE_DIM = Config::VALUE_DIM;
  static constexpr int V_OFFSET = Config::VALUES_ARE_KEYS ? 0 : HEAD_DIM * sizeof(Key);
  static constexpr int KEY_BYTES =
      Config::VALUES_ARE_KEYS ? HEAD_DIM * sizeof(Key) : V_OFFSET + VALUE_DIM * sizeof(Value);
  static constexpr int ROW_BYTES = KEY_BYTES + 16, BYTES = decode_tile_keys * ROW_BYTES;

  // The column of Q that goes with element `i` of this thread's two pairs of 16 terms. The order of
  // the terms is free, so it is the one in which ldmatrix gives K.
  static int query_column(int i) {
    const int quad = threadIdx.x % 4;
    return sizeof(Key) == 1   ? 4 * quad + i
           : sizeof(Key) == 2 ? i / 2 * 8 + 2 * quad + i % 2
                              : 4 * i + quad;
  }
  // Which of 16 columns of the result this thread's accumulator `i` of four is.
  static int value_column(int i) {
    const int group = threadIdx.x % 32 / 4;
    return sizeof(Value) == 1 ? 2 * group + i / 2 : group + i / 2 * 8;
  }

  // The products of the keys with the queries, whose 16 terms from a column on `query(column)`
  // gives.
  template <class Query>
  void multiply_keys(float (&scores)[4], const Query& query) const {
    // Two sums halve the chain of dependent instructions.
    float sums[2][4] = {};
#pragma unroll
    for (int column = 0; column < HEAD_DIM; column += 32) {
      ElementPair<Key> a[2][4];
      load_keys(a, column);
#pragma unroll
      for (int i = 0; i < 2; ++i) mma_pairs(sums[i], a[i], query(column + 16 * i).lanes);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) scores[i] = sums[0][i] + sums[1][i];
  }

  // Adds the values times their weights.
  void add_values(float (&acc)[VALUE_DIM / 16][4], const float (&weights)[4]) const {
    // 8-bit values reach `float16` in fewer instructions than `bfloat16`.
    if constexpr (sizeof(Value) == 1 && sizeof(Element) == 2) {
      add_values_as<float16>(acc, weights);
    } else {
      add_values_as<Element>(acc, weights);
    }
  }

  uint32 address;

 private:
  // Four matrices: the first 8 keys and then the others, in one chunk and then in the next.
  template <bool Transposes>
  Vector<uint32, 4> load_chunks(int byte) const {
    Vector<uint32, 4> words;
    ldmatrix<Transposes>(words.lanes,
                         address + threadIdx.x % 16 * ROW_BYTES + (threadIdx.x & 16) + byte);
    return words;
  }

  // Two A operands, for 32 columns of K.
  void load_keys(ElementPair<Key> (&a)[2][4], int column) const {
#pragma unroll
    for (int part = 0; part < sizeof(Key); ++part) {
      const auto [words] = load_chunks<false>(column * sizeof(Key) + 32 * part);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if constexpr (sizeof(Key) == 1) {
          a[i / 2][i % 2] = {words[i]}, a[i / 2][i % 2 + 2] = {words[i] >> 16};
        } else if constexpr (sizeof(Key) == 2) {
          a[part][i] = {words[i]};
        } else {
          ElementPair<float>& pair = a[part / 2][part % 2 * 2 + i % 2];
          (i < 2 ? pair.first : pair.second) = __uint_as_float(words[i]);
        }
      }
    }
  }

  // Two A operands, for 32 columns of V.
  void load_values(ElementPair<Value> (&a)[2][4], int column) const {
    if constexpr (sizeof(Value) == 4) {
      constexpr int stride = ROW_BYTES / 4;
      const float* own = shared_pointer<float>(address + V_OFFSET) + threadIdx.x % 4 * 2 * stride;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int at = i / 2 % 2 * 8 * stride + column + i / 4 * 16 + value_column(i % 2 * 2);
        a[i / 4][i % 4] = {own[at], own[at + stride]};
      }
    } else {
#pragma unroll
      for (int part = 0; part < sizeof(Value); ++part) {
        const auto [words] = load_chunks<true>(V_OFFSET + column * sizeof(Value) + 32 * part);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if constexpr (sizeof(Value) == 1) {
            // The word has two columns of two keys, key by key.
            const uint32 by_column = __byte_perm(words[i], 0, 0x3120);
            a[i / 2][i % 2 * 2] = {by_column}, a[i / 2][i % 2 * 2 + 1] = {by_column >> 16};
          } else {
            a[part][i % 2 * 2 + i / 2] = {words[i]};
          }
        }
      }
    }
  }

  template <class Operand>
  void add_values_as(float (&acc)[VALUE_DIM / 16][4], const float (&weights)[4]) const {
    const ElementPair<Operand> b[] = {as_b_operand<Operand>(weights[0], weights[1]),
                                      as_b_operand<Operand>(weights[2], weights[3])};
#pragma unroll
    for (int column = 0; column < VALUE_DIM; column += 32) {
      ElementPair<Value> a[2][4];
      load_values(a, column);
#pragma unroll
      for (int i = 0; i < 2; ++i) mma_pairs(acc[column / 16 + i], a[i], b);
    }
  }
};

}  // namespace plait::kernels
