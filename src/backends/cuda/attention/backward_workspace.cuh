// The kernels before and after FlashAttention's backward pass (`backward.cuh`), as in
// FlashAttention-2 (Dao, 2023). Each tile of TILE_QUERIES queries of one head has a *slot* in two
// workspaces: its `RowStatistics`, and float accumulators for its dQ. Those lie in squares of 64 by
// 64, in the order in which a warpgroup holds them, so that atomic adds to them are coalesced.
//
// A block works on the slot of its own index. `Config` is that of `backward.cuh`.

#pragma once

#include "backends/cuda/attention/careful_rows.cuh"
#include "backends/cuda/attention/store.cuh"
#include "backends/cuda/attention/tile_scheduler.cuh"

namespace plait::kernels {

constexpr int DQ_SQUARE = 64 * 64;

template <class Config>
struct alignas(16) RowStatistics {
  static constexpr int QUERIES = Config::TILE_QUERIES;

  // A query that does not exist or sees no key gets weights of 0. One that needs an exact shift
  // gets NaN, which sends every gradient that it reaches to `careful_rows.cuh`.
  void set(int query, SoftmaxStatistics row) {
    if constexpr (Config::IS_PRESCALED) {
      shifts[0][query] = row.max == -infinity() ? infinity() : row.max;
      shifts[1][query] = __log2f(row.sum);
    } else {
      shifts[0][query] = row.max == -infinity() ? infinity()
                         : needs_exact_shift<Config>(row.max)
                             ? __int_as_float(0x7FC00000)
                             : fma(row.max, LOG2_E, __log2f(row.sum));
    }
  }

  // The softmax's weight P.
  float probability(int query, float score, float scale) const {
    if constexpr (Config::IS_PRESCALED) {
      return exp2_approx(fma(score - shifts[0][query], LOG2_E, -shifts[1][query]));
    } else {
      return shifted_exp<Config>(score, shifts[0][query], scale);
    }
  }

  // The row max and the log of the row sum, or else the log-sum-exp (LSE), in base 2.
  float shifts[Config::IS_PRESCALED ? 2 : 1][QUERIES];
  // The row sums of O ∘ dO, which the papers call D.
  float delta[QUERIES];
};

template <class Config>
inline VarlenTiles<Config> varlen_query_tiles(const AttentionParams& params) {
  return {params.query_starts, params.q.rows, 1, Config::TILE_QUERIES};
}

// The queries of a slot.
template <class Config>
struct QueryTile {
  QueryTile(const AttentionParams& params, uint32 slot) {
    constexpr int queries = Config::TILE_QUERIES;
    int tile = slot % params.query_tiles;
    head = slot / params.query_tiles % params.heads;
    const int number = Config::IS_VARLEN
                           ? varlen_query_tiles<Config>(params).sequence_of(tile, params.sequences)
                           : slot / params.query_tiles / params.heads;
    if (Config::IS_VARLEN)
      tile = max(tile - varlen_query_tiles<Config>(params).first_of(number), 0);
    sequence = Sequence<Config>(params, number);
    batch = sequence.batch;
    first = sequence.first_query + tile * queries;
    remaining = sequence.queries - tile * queries;
    dq = reinterpret_cast<Vector<float, 4>*>(params.dq_accumulators +
                                             int64(slot) * queries * Config::HEAD_DIM);
  }

  Sequence<Config> sequence;
  int batch, head, first;
  // The sequence's queries from `first` on, which may be more than a tile's or none.
  int remaining;
  Vector<float, 4>* dq;
};

// Writes the row statistics and zeroes the accumulators of dQ. Eight threads share a query.
template <class Config>
struct AttentionBackwardPreprocessKernel {
  using Params = AttentionArguments<Config::SCORE_WORDS>;
  static constexpr int THREADS = 256, MIN_BLOCKS = 4;

  static void run(const Params& arguments, BlockIndex block, uint8* /*shared*/) {
    const AttentionParams& params = arguments.params;
    constexpr int queries = Config::TILE_QUERIES, per_thread = queries * 8 / THREADS;
    wait_for_earlier_kernels();
    const QueryTile<Config> tile(params, block.x);
    if (tile.remaining <= 0) return;
    auto& statistics = reinterpret_cast<RowStatistics<Config>*>(params.row_statistics)[block.x];
    float delta[per_thread] = {};
#pragma unroll
    for (int i = 0; i < per_thread; ++i) {
      const int query = tile.first + min(int(i * THREADS + threadIdx.x) / 8, tile.remaining - 1);
      add_products(delta[i], params, tile, query);
    }
#pragma unroll
    for (int i = 0; i < per_thread; ++i) {
      for (int distance = 1; distance < 8; distance *= 2)
        delta[i] += __shfl_xor_sync(~0U, delta[i], distance);
      const int row = (i * THREADS + threadIdx.x) / 8;
      if (threadIdx.x % 8 != 0) continue;
      statistics.set(row, row < tile.remaining
                              ? params.statistics[params.statistics_layout.row_index(
                                    tile.batch, tile.head, tile.first + row)]
                              : SoftmaxStatistics{-infinity(), 1});
      statistics.delta[row] = row < tile.remaining ? delta[i] : 0;
    }
    for (int i = threadIdx.x; i < queries * Config::HEAD_DIM / 4; i += THREADS) tile.dq[i] = {};
  }

  // Adds this thread's share of one row of O ∘ dO.
  static void add_products(float& sum, const AttentionParams& params, const QueryTile<Config>& tile,
                           int query) {
    using Element = typename Config::Element;
    constexpr int chunk = CHUNK<Element>;
    using Chunk = Vector<Element, chunk>;
#pragma unroll
    for (int panel = 0; panel < Config::VALUE_DIM; panel += PANEL_WIDTH<Element>) {
      const int column = panel + threadIdx.x % 8 * chunk;
      const int inside = min(column, params.result.columns - chunk);
      const Chunk a = *reinterpret_cast<const Chunk*>(
          params.result.row<Element>(tile.batch, tile.head, query) + inside);
      const Chunk b = *reinterpret_cast<const Chunk*>(
          params.cotangent.row<Element>(tile.batch, tile.head, query) + inside);
      for (int k = 0; k < chunk; ++k)
        sum += column == inside ? decode(a.lanes[k]) * decode(b.lanes[k]) : 0;
    }
  }
};

// Scales the accumulators of dQ, and stores them in the result's type and layout.
template <class Config>
struct AttentionBackwardPostprocessKernel {
  using Params = AttentionArguments<Config::SCORE_WORDS>;
  static constexpr int THREADS = 256, MIN_BLOCKS = 4;

  static void run(const Params& arguments, BlockIndex block, uint8* /*shared*/) {
    const AttentionParams& params = arguments.params;
    constexpr int across = Config::HEAD_DIM / 64, squares = Config::TILE_QUERIES / 64 * across;
    wait_for_earlier_kernels();
    const QueryTile<Config> tile(params, block.x);
    if (tile.remaining <= 0) return;
    const AttentionOutput& dq = params.outputs[0];
    for (int square = threadIdx.x / WARPGROUP_THREADS; square < squares;
         square += THREADS / WARPGROUP_THREADS) {
      float acc[32];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const Vector<float, 4> four =
            tile.dq[(square * 8 + i) * WARPGROUP_THREADS + threadIdx.x % WARPGROUP_THREADS];
        for (int k = 0; k < 4; ++k) acc[4 * i + k] = four.lanes[k];
      }
      const int column = square % across * 64;
      bool is_suspect[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = square / across * 64 + accumulator_row(2 * half);
        store_row<Config>(row < tile.remaining ? dq.row<typename Config::Result>(dq.row_index(
                                                     tile.batch, tile.head, tile.first + row)) +
                                                     column
                                               : nullptr,
                          dq.columns - column, acc, half, params.scale);
        is_suspect[half] = row < tile.remaining && may_be_non_finite(acc, half);
      }
      for_each_flagged_row(is_suspect, [&](int row) {
        redo(params, tile, tile.first + square / across * 64 + row, column);
      });
    }
  }

  // Computes 64 columns of one row again. See `careful_rows.cuh`.
  static void redo(const AttentionParams& params, const QueryTile<Config>& tile, int row,
                   int column) {
    const Sequence<Config>& sequence = tile.sequence;
    const AttentionOutput& output = params.outputs[0];
    CarefulPair<Config> pair{params, sequence, tile.head, row - sequence.first_query};
    WarpRow<Config> dq;
    pair.key = sequence.begin_key(params, pair.query);
#pragma unroll 1
    for (; pair.key < sequence.end_key(params, pair.query) && !dq.is_all_nan(output); ++pair.key) {
      const Score score = pair.score();
      if (score.value == -infinity()) continue;
      dq.add(pair.score_gradient(score, pair.probability(score.value)), pair.key_row());
    }
    dq.store(output, output.row_index(tile.batch, tile.head, row), params.scale, column, 64);
  }
};

// Adds a warpgroup's square to the accumulators of dQ.
inline void atomic_add_square(float* to, const float (&acc)[32]) {
  to += threadIdx.x % WARPGROUP_THREADS * 4;
#pragma unroll
  for (int i = 0; i < 32; i += 4) {
#if __CUDA_ARCH__ >= 900
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to + i * WARPGROUP_THREADS),
                 "f"(acc[i]), "f"(acc[i + 1]), "f"(acc[i + 2]), "f"(acc[i + 3]));
#else
    for (int k = 0; k < 4; ++k) atomicAdd(to + i * WARPGROUP_THREADS + k, acc[i + k]);
#endif
  }
}

}  // namespace plait::kernels
