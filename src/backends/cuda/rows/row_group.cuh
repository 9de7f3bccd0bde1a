// What the generated code of a fused row kernel calls: loads and stores within a row, and
// all-reduces over a *row group*, the GROUP_SIZE neighbouring threads that share a row.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"

namespace plait::kernels {

// A tag that picks the generated functions of one pass over the row.
template <int Number>
struct RowPass {};

// The base of a generated row program. THREADS is the size of the block.
template <class Index, int OPERANDS, int SCALARS, int LANES, int GROUP_SIZE, int THREADS>
struct RowGroup {
  using Operands = kernels::Operands<OPERANDS, SCALARS>;

  // Where one row starts in each operand.
  struct RowStart {
    template <class T>
    T* address(int operand) const {
      return static_cast<T*>(operands.bases[operand]) + offsets[operand];
    }

    const Operands& operands;
    Index offsets[OPERANDS];
  };

  template <Access access, int Operand, class T>
  static void load_at(Vector<T, LANES>& to, const RowStart& start, Index column) {
    const Index step =
        access == strided ? Index(start.operands.lane_steps[Operand]) : access == packed;
    load<access>(to, start.template address<T>(Operand), column * step, step);
  }

  // Brings what `load_at` will read into L2.
  template <Access access, int Operand, class T>
  static void prefetch_at(const RowStart& start, Index column) {
    if constexpr (access == packed)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(start.template address<T>(Operand) + column));
  }

  // Outputs are contiguous.
  template <Access access, int Operand, class T>
  static void store_at(const Vector<T, LANES>& from, const RowStart& start, Index column) {
    store<access>(from, start.template address<T>(Operand), column, Index(1));
  }

  template <class T>
  struct Sum {
    static T identity() { return 0; }
    static T of(T a, T b) { return a + b; }
  };

  template <class T>
  struct Max {
    static T identity() { return -__uint_as_float(0x7F800000); }
    static T of(T a, T b) { return maximum(a, b); }
  };

  // Combines the terms pairwise, and then with the total unless they lie past the row's end.
  template <class Combine, class T>
  static void fold_into(T& total, T (&terms)[LANES], bool is_inside) {
#pragma unroll
    for (int i = 0; i + 1 < LANES; ++i) {
      // Each result takes the place of a used term, behind those that are still waiting.
      terms[i] = Combine::of(terms[2 * i % LANES], terms[(2 * i + 1) % LANES]);
    }
    total = is_inside ? Combine::of(total, terms[LANES > 1 ? LANES - 2 : 0]) : total;
  }

  // A butterfly reduction: each set of Size neighbouring lanes gets the same total. The whole warp
  // must call it.
  template <class Combine, int Size, class T>
  static T across_lanes(T x) {
#pragma unroll
    for (int distance = Size / 2; distance > 0; distance /= 2) {
      x = Combine::of(x, __shfl_xor_sync(~0U, x, distance));
    }
    return x;
  }

  // One total for each warp, double-buffered: successive rows alternate between two sets. A warp
  // that reuses a set has passed the barrier of the row in between, so no warp is still reading it.
  template <int Id, class T>
  static T* totals_of_warps(int parity) {
    __shared__ T totals[2][THREADS / 32];
    return totals[parity];
  }

  // `publish`, `wait_for_group` and `collect` give each thread its row group's total. The whole
  // block must call them.

  template <class Combine, int Id, class T>
  static void publish(T& total, int parity) {
    total = across_lanes<Combine, (GROUP_SIZE < 32 ? GROUP_SIZE : 32)>(total);
    if constexpr (GROUP_SIZE > 32) {
      if (threadIdx.x % 32 == 0) totals_of_warps<Id, T>(parity)[threadIdx.x / 32] = total;
    }
  }

  static void wait_for_group() {
    if (GROUP_SIZE > 32) __syncthreads();
  }

  template <class Combine, int Id, class T>
  static void collect(T& total, int parity) {
    if constexpr (GROUP_SIZE > 32) {
      constexpr int warps = GROUP_SIZE > 32 ? GROUP_SIZE / 32 : 1;
      const T* of_group = totals_of_warps<Id, T>(parity) + threadIdx.x / GROUP_SIZE * warps;
      total = across_lanes<Combine, warps>(of_group[threadIdx.x % warps]);
    }
  }
};

}  // namespace plait::kernels
