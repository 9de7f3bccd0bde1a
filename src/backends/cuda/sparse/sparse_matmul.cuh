// SpMV and SpMM for a CSR matrix, balanced by Merrill and Garland's merge path. `SparseMatmul`
// defines steps, tiles, stretches and carries.
//
// Config has:
//   STAGE           a `SparseStage`.
//   Element, Index  the types of the numbers and of the indices.
//   TILE, SPAN      a stretch has SPAN tiles of TILE steps.
//   HAS_ORDER       whether values are found through `order`.

#pragma once

#include "backends/cuda/codegen/complex.cuh"
#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/sparse/sparse_params.hpp"

namespace plait::kernels {

template <class Config>
struct SparseMatmulKernel : DefaultLaunchBounds {
  using Element = typename Config::Element;
  using Index = typename Config::Index;
  static constexpr int TILE = Config::TILE;
  static constexpr int SPAN = Config::SPAN;
  static constexpr int HAS_ORDER = Config::HAS_ORDER;
  static constexpr auto STAGE = SparseStage(Config::STAGE);
  static constexpr int STEPS = SPAN * TILE;
  using Params = SparseMatmulParams<Element, Index>;

  static int64 first_row_of(const Params& p, int64 stretch) {
    return p.tile_rows[min(stretch * SPAN, p.tiles)];
  }
  static int64 first_step_of(const Params& p, int64 stretch) {
    return min(stretch * STEPS, p.rows + p.entries);
  }
  static Element value_of(const Params& p, int64 entry) {
    return p.values[HAS_ORDER ? p.order[entry] : entry];
  }

  // A long row is summed in runs of this many terms.
  static constexpr int RUN = 16;

  static Element sum_of(const Element* terms, const Element* runs, int begin, int end) {
    Element total{};
    while (begin < end) {
      const bool is_run = begin % RUN == 0 && begin + RUN <= end;
      total = total + (is_run ? runs[begin / RUN] : terms[begin]);
      begin += is_run ? RUN : 1;
    }
    return total;
  }

  static void multiply_by_block(const Params& p, BlockIndex block) {
    constexpr int ITEMS = (STEPS + THREADS - 1) / THREADS;
    __shared__ Element terms[ITEMS * THREADS];
    __shared__ Element runs[STEPS / RUN];
    const int64 stretch = block.x;
    const int64 first_row = first_row_of(p, stretch), last_row = first_row_of(p, stretch + 1);
    const int64 first = first_step_of(p, stretch) - first_row;
    const int count = first_step_of(p, stretch + 1) - last_row - first;

    // Loads past the stretch repeat its last entry, so that none waits for a branch.
    Index columns[ITEMS];
    Element factors[ITEMS];
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      const int64 entry = max(first + min(int(i * THREADS + threadIdx.x), count - 1), int64(0));
      columns[i] = p.indices[entry];
      factors[i] = value_of(p, entry);
    }
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) factors[i] = factors[i] * p.x[columns[i]];
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) terms[i * THREADS + threadIdx.x] = factors[i];
    __syncthreads();

    for (int run = threadIdx.x; run < count / RUN; run += THREADS) {
      Element total{};
      // Threads start at different terms, and so in different banks.
#pragma unroll
      for (int i = 0; i < RUN; ++i) total = total + terms[run * RUN + (i + run) % RUN];
      runs[run] = total;
    }
    __syncthreads();

    for (int64 row = first_row + threadIdx.x; row <= last_row; row += THREADS) {
      const int begin = max(p.starts[row] - first, int64(0));
      const int end = row < last_row ? p.starts[row + 1] - first : count;
      *(row < last_row ? p.y + row : p.carries + stretch) = sum_of(terms, runs, begin, end);
    }
  }

  static void multiply_by_thread(const Params& p, int64 stretch, int64 column) {
    const int64 first_row = first_row_of(p, stretch), last_row = first_row_of(p, stretch + 1);
    const Index last = first_step_of(p, stretch + 1) - last_row;
    Index entry = first_step_of(p, stretch) - first_row;
    for (int64 row = first_row; row <= last_row; ++row) {
      const Index end = row < last_row ? p.starts[row + 1] : last;
      Element total{};
#pragma unroll 4
      for (; entry < end; ++entry)
        total = total + value_of(p, entry) * p.x[p.indices[entry] * p.width + column];
      (row < last_row ? p.y + row * p.width : p.carries + stretch * p.width)[column] = total;
    }
  }

  // The first row that ends in a stretch may have begun in earlier ones.
  static void add_carries_to(const Params& p, int64 stretch, int64 column) {
    const int64 row = first_row_of(p, stretch);
    if (row == first_row_of(p, stretch + 1)) return;
    Element total = p.y[row * p.width + column];
#pragma unroll 8
    for (int64 earlier = (p.starts[row] + row) / STEPS; earlier < stretch; ++earlier)
      total = total + p.carries[earlier * p.width + column];
    p.y[row * p.width + column] = total;
  }

  static void run(const Params& p, BlockIndex block, uint8* /*shared*/) {
    wait_for_earlier_kernels();
    if constexpr (STAGE == SparseStage::by_block) {
      multiply_by_block(p, block);
    } else {
      const int64 thread = int64(block.x) * THREADS + threadIdx.x;
      if (thread >= p.stretches * p.width) return;
      if constexpr (STAGE == SparseStage::by_thread)
        multiply_by_thread(p, thread / p.width, thread % p.width);
      if constexpr (STAGE == SparseStage::add_carries)
        add_carries_to(p, thread / p.width, thread % p.width);
    }
  }
};

}  // namespace plait::kernels
