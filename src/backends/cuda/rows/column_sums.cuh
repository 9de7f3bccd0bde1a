// A map of which some outputs are summed over all rows, as for a bias's gradient or a batch norm. A
// thread stays in its columns, so it loads the inputs that all rows share only once.
//
// Config has:
//   Index, RANK, LANES, UNROLL  from the `Walk` of the loop over rows.
//   ALONG_ROWS                  whether a thread's lanes are neighbouring rows, not columns.
//   GROUP_SIZE                  the threads of a block that take different columns.
//   Result                      the type in which sums are stored.
//   Program                     as for `map_rows.cuh`, with one pass and nothing for each row.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/rows/column_sums_params.hpp"
#include "backends/cuda/rows/row_group.cuh"

namespace plait::kernels {

template <class Config>
struct ColumnSumsKernel {
  using Index = typename Config::Index;
  using Program = typename Config::Program;
  using Result = typename Config::Result;
  using RowStart = typename Program::RowStart;
  using Inputs = typename Program::Inputs;
  using Outputs = typename Program::Outputs;
  using Params = ColumnSumsParams<Program, Config::RANK>;
  static constexpr int THREADS = Config::THREADS, MIN_BLOCKS = Config::MIN_BLOCKS;
  static constexpr int LANES = Config::LANES, UNROLL = Config::UNROLL;
  static constexpr int WIDTH = Config::GROUP_SIZE, HEIGHT = THREADS / WIDTH;

  template <class Visit>
  static void for_each_sum(Visit visit) {
    Program::for_each_column_sum(RowPass<0>(), visit);
  }

  // Runs the program on COUNT rows, HEIGHT apart. Every load starts before the first is needed.
  template <int COUNT>
  static void add_rows(Outputs& sums, const Params& params, const RowStart& origin, Index first,
                       const Inputs& shared) {
    typename Program::Row row;
    Program::begin(RowPass<0>(), row, {}, params.operands);
    const auto start = [&](int i) {
      RowStart own = origin;
      params.rows.advance(own.offsets, first + i * HEIGHT);
      return own;
    };
    Inputs inputs[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; ++i) Program::load_own(inputs[i] = shared, start(i), 0);
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      Outputs terms;
      Program::compute(RowPass<0>(), row, terms, inputs[i], 0, true);
      Program::store_outputs(RowPass<0>(), terms, start(i), 0);
      for_each_sum([&](auto field, int) {
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane)
          (sums.*field).lanes[lane] += (terms.*field).lanes[lane];
      });
    }
  }

  static void accumulate(Outputs& sums, const Params& params, BlockIndex block,
                         const RowStart& origin) {
    Inputs shared;
    Program::load_shared(shared, origin, 0);
    const Index rows = params.rows.count;
    Index at = Index(block.y) * (UNROLL * HEIGHT) + threadIdx.x / WIDTH;
#pragma unroll 1
    for (; at + (UNROLL - 1) * HEIGHT < rows; at += Index(params.splits) * (UNROLL * HEIGHT))
      add_rows<UNROLL>(sums, params, origin, at, shared);
#pragma unroll 1
    for (; at < rows; at += HEIGHT) add_rows<1>(sums, params, origin, at, shared);
  }

  // Leaves the total of the threads that share a column in the first of them.
  template <class T, int N>
  static void combine_across_block(T (&totals)[N]) {
    __shared__ T exchange[N][THREADS];
#pragma unroll
    for (int i = 0; i < N; ++i) {
#pragma unroll
      for (int apart = 16; apart >= WIDTH; apart /= 2)
        totals[i] += __shfl_xor_sync(~0U, totals[i], apart);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N; ++i) exchange[i][threadIdx.x] = totals[i];
    __syncthreads();
    if (threadIdx.x >= WIDTH) return;
#pragma unroll
    for (int i = 0; i < N; ++i) {
#pragma unroll
      for (int warp = 1; warp < THREADS / 32; ++warp)
        totals[i] += exchange[i][warp * 32 + threadIdx.x];
    }
  }

  template <class T>
  static void store_sums(const Vector<T, LANES>& sums, Result* to, bool stores) {
    constexpr int count = Config::ALONG_ROWS ? 1 : LANES;
    T totals[count] = {};
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) totals[lane % count] += sums.lanes[lane];
    combine_across_block(totals);
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (stores) to[i] = encode<Result>(totals[i]);
    }
  }

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    static_assert(WIDTH <= 32);
    const Index column = Index(block.x) * WIDTH + threadIdx.x % WIDTH;
    const bool exists = column < Index(params.columns.count);
    RowStart origin{params.operands, {}};
    params.columns.advance(origin.offsets, column);
    wait_for_earlier_kernels();
    Outputs sums = {};
    if (exists) accumulate(sums, params, block, origin);
    const int64 split = block.y * params.columns.count * (Config::ALONG_ROWS ? 1 : LANES);
    for_each_sum([&](auto field, int operand) {
      store_sums(sums.*field, origin.template address<Result>(operand) + split,
                 exists && threadIdx.x < WIDTH);
    });
  }
};

}  // namespace plait::kernels
