// Vectorized loads and stores of up to 16 bytes at a time.

#pragma once

#include "backends/cuda/codegen/dtypes.cuh"

namespace plait::kernels {

// Neighbouring elements that one thread handles, and moves in one access where it can.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T lanes[N];
};

// How an operand's lanes lie in memory. The last two are every other lane of an aligned vector of
// twice the length, and are only for loads.
enum Access { packed, repeated, strided, even, odd };

// The vector's bytes as whole words, which makes the compiler load them in one access even if it
// needs only some lanes.
template <class V>
using WordsOf = Vector<uint32, (sizeof(V) + 3) / 4>;

// Stores a vector to aligned global memory. This is PTX because a plain assignment becomes one
// store for each lane once the compiler's alias analysis gives up. That happens in large kernels,
// and in loops after cuDNN has lowered the analysis's limit in the process's NVRTC.
template <class T, int N>
inline void store_whole(const Vector<T, N>& from, void* to) {
  [[maybe_unused]] const auto address = __cvta_generic_to_global(to);
  if constexpr (N > 1 && sizeof from % 16 == 0) {
    const auto words = bitcast<WordsOf<Vector<T, N>>>(from);
#pragma unroll
    for (int i = 0; i < sizeof from / 4; i += 4) {
      asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address + 4 * i),
                   "r"(words.lanes[i]), "r"(words.lanes[i + 1]), "r"(words.lanes[i + 2]),
                   "r"(words.lanes[i + 3])
                   : "memory");
    }
  } else if constexpr (N > 1 && sizeof from == 8) {
    asm volatile("st.global.b64 [%0], %1;" ::"l"(address), "l"(bitcast<uint64>(from)) : "memory");
  } else if constexpr (N > 1 && sizeof from == 4) {
    asm volatile("st.global.b32 [%0], %1;" ::"l"(address), "r"(bitcast<uint32>(from)) : "memory");
  } else {
    *static_cast<Vector<T, N>*>(to) = from;
  }
}

// Deinterleaves one aligned vector into two, whose element types have the same size.
template <class A, class B, int N, class Index>
inline void load_pair(Vector<A, N>& evens, Vector<B, N>& odds, const void* base, Index offset) {
  using Both = Vector<A, 2 * N>;
  const WordsOf<Both> words =
      *reinterpret_cast<const WordsOf<Both>*>(static_cast<const A*>(base) + offset);
  const Both both = bitcast<Both>(words);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    evens.lanes[i] = both.lanes[2 * i];
    odds.lanes[i] = bitcast<B>(both.lanes[2 * i + 1]);
  }
}

template <class A, class B, int N, class Index>
inline void store_pair(const Vector<A, N>& evens, const Vector<B, N>& odds, void* base,
                       Index offset) {
  using Both = Vector<A, 2 * N>;
  Both both;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    both.lanes[2 * i] = evens.lanes[i];
    both.lanes[2 * i + 1] = bitcast<A>(odds.lanes[i]);
  }
  store_whole(both, static_cast<A*>(base) + offset);
}

template <Access access, class T, int N, class Index>
inline void load(Vector<T, N>& to, const void* base, Index offset, Index step) {
  const T* first = static_cast<const T*>(base) + offset;
  if (access == packed) {
    to = *reinterpret_cast<const Vector<T, N>*>(first);
    return;
  }
  if constexpr (access == even || access == odd) {
    Vector<T, N> others;
    return load_pair(access == even ? to : others, access == even ? others : to, first,
                     access == even ? 0 : -1);
  }
#pragma unroll
  for (int i = 0; i < N; ++i) to.lanes[i] = first[access == repeated ? 0 : i * step];
}

template <Access access, class T, int N, class Index>
inline void store(const Vector<T, N>& from, void* base, Index offset, Index step) {
  T* first = static_cast<T*>(base) + offset;
  if (access == packed) return store_whole(from, first);
#pragma unroll
  for (int i = 0; i < N; ++i) first[i * step] = from.lanes[i];
}

}  // namespace plait::kernels
