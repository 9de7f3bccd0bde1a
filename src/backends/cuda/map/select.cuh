// Gather and scatter with bounds checks. A scatter that combines uses atomicAdd, or else a
// compare-and-swap loop.
//
// Config has:
//   Index, RANK, UNROLL  from `Walk`.
//   Element              what is moved as one, which may be several elements of the tensor.
//   INDICES              the number of indexed axes.
//   GATHERS              whether it gathers. Otherwise it scatters.
//   COMBINES, ADDS       whether a scatter applies `combine(a, b)`, and whether that is a sum.

#pragma once

#include "backends/cuda/codegen/fault.cuh"
#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/map/select_params.hpp"

namespace plait::kernels {

// The unsigned integer that atomics use for a value of this size.
template <int Bytes>
struct AtomicWord {
  using Type = uint32;
};
template <>
struct AtomicWord<8> {
  using Type = uint64;
};

template <class Config>
struct SelectKernel : DefaultLaunchBounds {
  using Index = typename Config::Index;
  using Element = typename Config::Element;
  static constexpr int RANK = Config::RANK;
  static constexpr int UNROLL = Config::UNROLL;
  static constexpr int INDICES = Config::INDICES;
  static constexpr int GATHERS = Config::GATHERS;
  static constexpr int COMBINES = Config::COMBINES;
  static constexpr int ADDS = Config::ADDS;
  static constexpr int OPERANDS = 2 + INDICES;
  using Params = SelectParams<Element, INDICES, RANK>;

  template <class T>
  static void combine_atomically(T* target, T value) {
    using Word = typename AtomicWord<sizeof(T)>::Type;
    Word* word = reinterpret_cast<Word*>(target);
    if constexpr (ADDS && T(0.5) == 0) {
      atomicAdd(word, Word(value));
    } else if constexpr (ADDS) {
      atomicAdd(target, value);
    } else {
      for (Word seen = *word;;) {
        const Word wanted = bitcast<Word>(Config::combine(bitcast<T>(seen), value));
        const Word found = atomicCAS(word, seen, wanted);
        if (found == seen) return;
        seen = found;
      }
    }
  }

  template <class T>
  static void scatter(T* target, const T& value) {
    if constexpr (COMBINES) {
      combine_atomically(target, value);
    } else {
      *target = value;
    }
  }

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    wait_for_earlier_kernels();
    const Index first = Index(block.x) * (THREADS * UNROLL) + threadIdx.x;
    Index offsets[UNROLL][OPERANDS] = {};
    bool is_valid[UNROLL] = {};
    Element elements[UNROLL] = {};
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) {
      // Past the end a thread repeats the last position, which keeps the loads free of branches.
      params.loop.advance(offsets[i], min(first + i * THREADS, Index(params.loop.count - 1)));
      is_valid[i] = true;
#pragma unroll
      for (int k = 0; k < INDICES; ++k) {
        const int64 given = params.axes[k].indices[offsets[i][2 + k]];
        const int64 index = given < 0 ? given + params.axes[k].wrap : given;
        const bool is_inside = uint64(index) < uint64(params.axes[k].size);
        is_valid[i] &= is_inside;
        offsets[i][0] += is_inside ? Index(index) * Index(params.axes[k].stride) : 0;
      }
      elements[i] = GATHERS ? params.picked[offsets[i][0]] : params.dense[offsets[i][1]];
    }
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) {
      if (first + i * THREADS >= Index(params.loop.count)) return;
      if (GATHERS) params.dense[offsets[i][1]] = is_valid[i] ? elements[i] : Element{};
      if (!GATHERS && is_valid[i]) scatter(params.picked + offsets[i][0], elements[i]);
      if (is_valid[i]) continue;
#pragma unroll
      for (int k = 0; k < INDICES; ++k) {
        const int64 given = params.axes[k].indices[offsets[i][2 + k]];
        if (given < -params.axes[k].wrap || given >= params.axes[k].size)
          params.faults.report(given, params.axes[k].size);
      }
    }
  }
};

}  // namespace plait::kernels
