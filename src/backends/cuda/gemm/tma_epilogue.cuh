// The GEMM's epilogue on Hopper, after CUTLASS's TMA warp-specialized epilogue. A warpgroup runs
// the program on its accumulators where they lie, a pair of columns at a time, and writes the
// results to shared memory. TMA stores them while the next tile is multiplied.
//
// Results leave in *subtiles* of 64 rows of 128 bytes, through a ring of STORE_STAGES buffers.
// Unless TMA_INPUT is 0, TMA first loads the program's input of that number into those buffers.
// Other inputs are loaded into registers, PREFETCH_DEPTH subtiles ahead.
//
// The program's rows run along M, so with SWAP_AB the host transposes its operands.

#pragma once

#include "backends/cuda/gemm/fused_epilogue.cuh"
#include "backends/cuda/gemm/tile_scheduler.cuh"
#include "backends/cuda/mma/barriers.cuh"
#include "backends/cuda/mma/cp_async.cuh"
#include "backends/cuda/mma/tma.cuh"
#include "backends/cuda/mma/warpgroup.cuh"

namespace plait::kernels {

template <class Traits>
class TmaEpilogue {
  using Fused = FusedEpilogue<Traits>;
  using Program = typename Fused::Program;
  using Inputs = typename Fused::Inputs;
  using Outputs = typename Fused::Outputs;
  using Subtile = SmemTile<uint8, 64>;
  static constexpr int TMA_INPUT = Traits::TMA_INPUT, PREFETCH_DEPTH = Traits::PREFETCH_DEPTH;

 public:
  // The shared memory of one warpgroup.
  static constexpr int BYTES = Traits::STORE_STAGES * Subtile::PANEL_BYTES;

  TmaEpilogue(const GemmParams<Program>& params, int warpgroup, uint32 memory, uint32 mbarrier)
      : gemm_(params.gemm),
        fused_(params.epilogue),
        warpgroup_(warpgroup),
        memory_(memory),
        mbarrier_(mbarrier) {}

  // By now the last tile's results have had time to leave the buffers.
  void prefetch_at_half_k(const GemmWorkTile& work) const {
    if (TMA_INPUT == 0 || !is_leader()) return;
    tma_store_wait<0>();
    mbarrier_expect_tx(mbarrier_, BYTES);
#pragma unroll
    for (int subtile = 0; subtile < SUBTILES; ++subtile) {
      tma_load<1>(buffer(subtile).address, gemm_.tma_input,
                  coordinate(work, gemm_.tma_input, subtile), mbarrier_);
    }
    mbarrier_arrive(mbarrier_);
  }

  void prefetch_at_last_k(const GemmWorkTile& work) {
#pragma unroll
    for (int subtile = 0; subtile < PREFETCH_DEPTH; ++subtile) prefetch(work, subtile);
    // Without a barrier the compiler would put the loads off until the product has ended.
    if (Program::INPUTS > 1) sync_warpgroup();
  }

  void run(const GemmWorkTile& work, const typename Traits::Accumulators& acc) {
    if (TMA_INPUT != 0) mbarrier_wait(mbarrier_, phase_), phase_ ^= 1;
#pragma unroll
    for (int subtile = 0; subtile < SUBTILES; ++subtile) {
      const auto* own = acc[subtile / PER_ATOM] + subtile % PER_ATOM * 2 * PAIRS;
      uint32 from_tma[PAIRS];
      if constexpr (TMA_INPUT != 0) read_pairs(from_tma, buffer(subtile));
      Outputs outputs[PAIRS];
#pragma unroll
      for (int i = 0; i < PAIRS; ++i) {
        Inputs inputs = bitcast<Inputs>(prefetched_[subtile][i]);
        if (TMA_INPUT != 0)
          memcpy(&Program::template input_number<TMA_INPUT>(inputs), from_tma + i, sizeof(uint32));
        outputs[i] = fused_.evaluate(inputs, {own[2 * i], own[2 * i + 1]});
      }
      if (subtile + PREFETCH_DEPTH < SUBTILES) prefetch(work, subtile + PREFETCH_DEPTH);
      store(work, subtile, outputs);
    }
  }

  // The block must not exit while TMA still reads its shared memory.
  void drain() const {
    if (is_leader()) tma_store_wait<0>();
  }

 private:
  static constexpr int OUTPUTS = Program::OPERANDS - Program::INPUTS;
  static constexpr int PAIR_BYTES = sizeof(Outputs::y0);
  static constexpr int SUBTILE_N = 256 / PAIR_BYTES;
  static constexpr int PER_ATOM = Traits::TILE_N / SUBTILE_N;
  static constexpr int SUBTILES = Traits::M_ATOMS * PER_ATOM;
  // A thread's pairs of columns in one subtile.
  static constexpr int PAIRS = SUBTILE_N / 4;

  static bool is_leader() { return threadIdx.x % WARPGROUP_THREADS == 0; }
  void sync_warpgroup() const {
    named_barrier_sync(Traits::EPILOGUE_BARRIER + warpgroup_, WARPGROUP_THREADS);
  }
  Subtile buffer(int number) const {
    return {memory_ + number % Traits::STORE_STAGES * Subtile::PANEL_BYTES};
  }

  static int first_index(const GemmWorkTile& work, int axis, int subtile) {
    return work.first[axis] +
           (axis == axis_m ? subtile / PER_ATOM * 64 : subtile % PER_ATOM * SUBTILE_N);
  }

  static TensorCoordinate coordinate(const GemmWorkTile& work, const GlobalTensor& tensor,
                                     int subtile) {
    return {tensor.batch_stride != 0 ? work.batch : 0, 0,
            first_index(work, Traits::ROW_AXIS, subtile),
            first_index(work, Traits::COLUMN_AXIS, subtile)};
  }

  void prefetch(const GemmWorkTile& work, int subtile) {
#pragma unroll
    for (int i = 0; i < PAIRS; ++i) {
      const int m = first_index(work, axis_m, subtile) + accumulator_row(2 * i);
      const int n = first_index(work, axis_n, subtile) + accumulator_column(2 * i);
      prefetched_[subtile][i] = fused_.prefetch(
          fused_.at(work.batch, min(m, work.end[axis_m] - 1), min(n, work.end[axis_n] - 2)));
    }
  }

  // This thread's address in the ldmatrix or stmatrix that moves pairs `first` to `first + 3`.
  static uint32 address_of_pairs(Subtile tile, int first) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32 % 4;
    return Traits::SWAP_AB ? tile.at(4 * first + lane / 16 * 8 + lane % 8, 2 * warp + lane / 8 % 2)
                           : tile.at(16 * warp + lane % 16, first / 2 + lane / 16);
  }

  // Unlike `ldmatrix` in `mma_sync.cuh`, this clobbers memory: the buffer is overwritten next.
  static void read_pairs(uint32 (&pairs)[PAIRS], Subtile tile) {
#pragma unroll
    for (int i = 0; i < PAIRS; i += 4) {
#define PLAIT_LDMATRIX(trans)                                                               \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" trans ".shared.b16 {%0,%1,%2,%3}, [%4];"     \
               : "=r"(pairs[i]), "=r"(pairs[i + 1]), "=r"(pairs[i + 2]), "=r"(pairs[i + 3]) \
               : "r"(address_of_pairs(tile, i))                                             \
               : "memory")
      if constexpr (Traits::SWAP_AB) {
        PLAIT_LDMATRIX(".trans");
      } else {
        PLAIT_LDMATRIX("");
      }
#undef PLAIT_LDMATRIX
    }
  }

  template <int Output>
  static void write_pairs(const Outputs (&outputs)[PAIRS], Subtile tile) {
    const auto pair = [&](int i) {
      return bitcast<Vector<uint32, PAIR_BYTES / 4>>(
          Program::template output_number<Output>(outputs[i]));
    };
#pragma unroll
    for (int i = 0; i < PAIRS; i += PAIR_BYTES == 4 ? 4 : 1) {
#define PLAIT_STMATRIX(trans)                                                               \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" trans                                        \
               ".shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(address_of_pairs(tile, i)),         \
               "r"(pair(i).lanes[0]), "r"(pair(i + 1).lanes[0]), "r"(pair(i + 2).lanes[0]), \
               "r"(pair(i + 3).lanes[0])                                                    \
               : "memory")
      if constexpr (PAIR_BYTES == 8) {
        const uint32 column = accumulator_column(2 * i);
        shared_pointer<decltype(pair(0))>(
            tile.at(accumulator_row(2 * i), column / 4))[column / 2 % 2] = pair(i);
      } else if constexpr (Traits::SWAP_AB) {
        PLAIT_STMATRIX(".trans");
      } else {
        PLAIT_STMATRIX("");
      }
#undef PLAIT_STMATRIX
    }
  }

  template <int Output = 0>
  void store(const GemmWorkTile& work, int subtile, const Outputs (&outputs)[PAIRS]) const {
    const Subtile tile = buffer(subtile * OUTPUTS + Output);
    // With a TMA input each subtile has a buffer of its own, which is known to be free.
    if (TMA_INPUT == 0) {
      if (is_leader()) tma_store_wait<Traits::STORE_STAGES - 1>();
      sync_warpgroup();
    }
    write_pairs<Output>(outputs, tile);
    fence_async_proxy<true>();
    sync_warpgroup();
    if (is_leader()) {
      const GlobalTensor& to = gemm_.outputs[Output];
      tma_store(to, coordinate(work, to, subtile), tile.address);
    }
    __syncwarp();
    if constexpr (Output + 1 < OUTPUTS) store<Output + 1>(work, subtile, outputs);
  }

  const GemmOperands& gemm_;
  const Fused fused_;
  const int warpgroup_;
  const uint32 memory_, mbarrier_;
  uint32 phase_ = 0;
  typename Fused::Prefetched prefetched_[SUBTILES][PAIRS];
};

}  // namespace plait::kernels
