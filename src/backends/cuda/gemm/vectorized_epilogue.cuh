// The GEMM's epilogue for any GPU, type and alignment, and for rows that are scattered. As in
// CUTLASS's epilogues before Hopper, the accumulators pass through shared memory, a *subtile* at a
// time, so that each thread gets vectors of neighbouring columns and accesses are coalesced.
//
// In each iteration a thread finishes a few vectors while it loads the inputs of the next few.

#pragma once

#include "backends/cuda/gemm/fused_epilogue.cuh"
#include "backends/cuda/gemm/tile_scheduler.cuh"
#include "backends/cuda/mma/barriers.cuh"
#include "backends/cuda/mma/warpgroup.cuh"

namespace plait::kernels {

template <class Traits>
class VectorizedEpilogue {
  using Fused = FusedEpilogue<Traits>;
  using Accumulator = typename Traits::Accumulator;
  static constexpr int LANES = Fused::Program::LANES;
  // A subtile is one atom by SUBTILE_N. Shared memory holds it with the result's rows as rows.
  static constexpr int SUBTILE_N = Traits::TILE_N < 32 ? Traits::TILE_N : 32;
  static constexpr int PER_ATOM = Traits::TILE_N / SUBTILE_N;
  static constexpr int SUBTILES = Traits::M_ATOMS * PER_ATOM;
  static constexpr int COLUMNS = Traits::SWAP_AB ? 64 : SUBTILE_N;
  static constexpr int PITCH = COLUMNS + 4;
  // A thread's vectors in a subtile and in one iteration.
  static constexpr int IN_SUBTILE = 64 * SUBTILE_N / LANES / WARPGROUP_THREADS;
  static constexpr int VECTORS = IN_SUBTILE < 8 ? IN_SUBTILE : 8;
  static constexpr int ITERATIONS = IN_SUBTILE / VECTORS;

 public:
  // The shared memory of one warpgroup.
  static constexpr int BYTES = 64 * SUBTILE_N / COLUMNS * PITCH * sizeof(Accumulator);

  VectorizedEpilogue(const GemmParams<typename Fused::Program>& params, int warpgroup,
                     uint32 memory, uint32 /*mbarrier*/)
      : gemm_(params.gemm),
        fused_(params.epilogue),
        warpgroup_(warpgroup),
        subtile_(shared_pointer<Accumulator>(memory)) {}

  void prefetch_at_half_k(const GemmWorkTile&) const {}
  void prefetch_at_last_k(const GemmWorkTile& work) { prefetch(work, 0); }

  void run(const GemmWorkTile& work, const typename Traits::Accumulators& acc) {
    using Lanes = Vector<Accumulator, LANES>;
#pragma unroll 1
    for (int iteration = 0; iteration < SUBTILES * ITERATIONS; ++iteration) {
      if (iteration % ITERATIONS == 0) write_subtile(acc, iteration / ITERATIONS);
      typename Fused::Prefetched inputs[VECTORS];
      Position positions[VECTORS];
      Lanes own[VECTORS];
#pragma unroll
      for (int i = 0; i < VECTORS; ++i) {
        inputs[i] = next_inputs_[i], positions[i] = next_positions_[i];
        own[i] = *reinterpret_cast<const Lanes*>(subtile_ + row_in_subtile(iteration, i) * PITCH +
                                                 column_in_subtile(iteration, i));
      }
      if (iteration + 1 < SUBTILES * ITERATIONS) prefetch(work, iteration + 1);
#pragma unroll
      for (int i = 0; i < VECTORS; ++i) {
        const auto [row, column] = positions[i];
        if (row >= 0)
          fused_.evaluate_and_store(inputs[i], own[i], fused_.at(work.batch, row, column));
      }
    }
  }

  void drain() const {}

 private:
  // Where a vector lies in the program's operands. Its row is -1 if it lies outside the result.
  struct Position {
    int row, column;
  };

  static uint32 element(uint32 iteration, int i) {
    return ((iteration % ITERATIONS * VECTORS + i) * WARPGROUP_THREADS +
            threadIdx.x % WARPGROUP_THREADS) *
           LANES;
  }
  static int row_in_subtile(int iteration, int i) { return element(iteration, i) / COLUMNS; }
  static int column_in_subtile(int iteration, int i) { return element(iteration, i) % COLUMNS; }

  void sync_warpgroup() const {
    named_barrier_sync(Traits::EPILOGUE_BARRIER + warpgroup_, WARPGROUP_THREADS);
  }

  // A vector past an edge loads the nearest one inside, so that the loads need no branch.
  void prefetch(const GemmWorkTile& work, uint32 iteration) {
    const uint32 subtile = iteration / ITERATIONS;
    const int first[] = {work.first[axis_m] + int(subtile / PER_ATOM) * 64,
                         work.first[axis_n] + int(subtile % PER_ATOM) * SUBTILE_N};
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
      const int wanted_row = first[Traits::ROW_AXIS] + row_in_subtile(iteration, i);
      const int wanted_column = first[Traits::COLUMN_AXIS] + column_in_subtile(iteration, i);
      const int nearest_row = min(wanted_row, work.end[Traits::ROW_AXIS] - 1);
      const int row = Traits::GROUPING == Grouping::by_rows
                          ? __ldg(gemm_.original_rows + nearest_row)
                          : nearest_row;
      const int column = min(wanted_column, work.end[Traits::COLUMN_AXIS] - LANES);
      next_inputs_[i] = fused_.prefetch(fused_.at(work.batch, row, column));
      next_positions_[i] = {wanted_row == nearest_row && column == wanted_column ? row : -1,
                            column};
    }
  }

  // Registers cannot be indexed, so this has a case for each subtile.
  void write_subtile(const typename Traits::Accumulators& acc, int subtile) const {
    sync_warpgroup();
#pragma unroll
    for (int which = 0; which < SUBTILES; ++which) {
      if (which != subtile) continue;
      const Accumulator* own = acc[which / PER_ATOM] + which % PER_ATOM * SUBTILE_N / 2;
#pragma unroll
      for (int i = 0; i < SUBTILE_N / 2; i += 2) {
        if (Traits::SWAP_AB) {
          subtile_[accumulator_column(i) * PITCH + accumulator_row(i)] = own[i];
          subtile_[accumulator_column(i + 1) * PITCH + accumulator_row(i)] = own[i + 1];
        } else {
          *reinterpret_cast<Vector<Accumulator, 2>*>(subtile_ + accumulator_row(i) * PITCH +
                                                     accumulator_column(i)) = {own[i], own[i + 1]};
        }
      }
      // Keeps the compiler from merging the cases into one that selects every register.
      asm volatile("// subtile %0" ::"r"(which) : "memory");
    }
    sync_warpgroup();
  }

  const GemmOperands& gemm_;
  const Fused fused_;
  const int warpgroup_;
  Accumulator* const subtile_;
  typename Fused::Prefetched next_inputs_[VECTORS];
  Position next_positions_[VECTORS];
};

}  // namespace plait::kernels
