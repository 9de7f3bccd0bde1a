// FlashAttention's backward pass, warp-specialized as in FlashAttention-3 (Shah et al., 2024). A
// block keeps one tile of K and V in shared memory, and their gradients in registers. It goes
// through every tile of queries that sees those keys, in every head of the GQA group, recomputes P
// from the statistics, and adds its share of dQ to the workspace of `backward_workspace.cuh`.
//
// `Config` has what `scores.cuh`, `sequence.cuh`, `store.cuh` and `warpgroup_mma.cuh` list, and:
//   Element       the type of Q, K, V, O and dO
//   HEAD_DIM      the head dimension, padded to 64, 128 or 256
//   WARPGROUPS    the consumer warpgroups, each with 64 keys
//   TILE_QUERIES  the queries in a tile of Q or dO
//   STAGES        the depth of the pipeline for those

#pragma once

#include "backends/cuda/attention/backward_workspace.cuh"
#include "backends/cuda/mma/pipeline.cuh"
#include "backends/cuda/mma/warp_specialization.cuh"

namespace plait::kernels {

// A block's keys, its columns of dK and dV, and the tiles of queries that see those keys.
template <class Config>
struct BackwardWorkTile {
  static constexpr int KEYS = 64 * Config::WARPGROUPS, QUERIES = Config::TILE_QUERIES;
  // Registers hold at most 128 columns of dK and dV, so wider heads are split among blocks.
  static constexpr int COLUMNS = Config::HEAD_DIM < 128 ? Config::HEAD_DIM : 128;

  BackwardWorkTile(const AttentionParams& params, uint32 number) {
    const TileCoordinate<Config> at(params, number, false,
                                    {params.key_starts, params.k.rows, 1, KEYS});
    sequence = Sequence<Config>(params, at.sequence);
    kv_head = at.head_group;
    first_key = at.tile * KEYS;
    first_column = Config::HEAD_DIM > COLUMNS ? at.split * COLUMNS : 0;
    const int end = sequence.end_query(params, min(first_key + KEYS, sequence.keys) - 1);
    begin_tile = sequence.begin_query(params, first_key) / QUERIES;
    end_tile = first_key < sequence.keys ? (max(end, 0) + QUERIES - 1) / QUERIES : 0;
    first_slot = Config::IS_VARLEN ? varlen_query_tiles<Config>(params).first_of(at.sequence)
                                   : sequence.batch * params.heads * params.query_tiles;
  }

  // Calls `visit(head, first_query, slot)`.
  template <class Visit>
  void for_each_query_tile(const AttentionParams& params, const Visit& visit) const {
#pragma unroll 1
    for (int tile = end_tile - 1; tile >= begin_tile; --tile) {
#pragma unroll 1
      for (int head = kv_head * params.group_size; head < (kv_head + 1) * params.group_size;
           ++head) {
        visit(head, tile * QUERIES, first_slot + head * params.query_tiles + tile);
      }
    }
  }

  Sequence<Config> sequence;
  int kv_head, first_key, first_column, begin_tile, end_tile, first_slot;
};

// `AttentionPlan::backward` computes its size.
template <class Config>
struct BackwardSharedStorage {
  using Element = typename Config::Element;
  static constexpr int KEYS = BackwardWorkTile<Config>::KEYS, QUERIES = Config::TILE_QUERIES;
  static constexpr int KV_BYTES = KEYS * Config::HEAD_DIM * sizeof(Element);
  static constexpr int DS_BYTES = KEYS * QUERIES * sizeof(Element);
  static constexpr int Q_BYTES = QUERIES * Config::HEAD_DIM * sizeof(Element);
  static constexpr int STAGE_BYTES =
      2 * Q_BYTES + (sizeof(RowStatistics<Config>) + 1023) / 1024 * 1024;

  SmemTile<Element, KEYS> k() const { return {start}; }
  SmemTile<Element, KEYS> v() const { return {start + KV_BYTES}; }
  // There are two buffers for the transpose of dS.
  SmemTile<Element, KEYS> ds(int buffer) const {
    return {start + 2 * KV_BYTES + buffer * DS_BYTES};
  }
  SmemTile<Element, QUERIES> q() const { return {ds(2).address + q_pipeline.stage * STAGE_BYTES}; }
  SmemTile<Element, QUERIES> cotangent() const { return {q().address + Q_BYTES}; }
  uint32 statistics() const { return q().address + 2 * Q_BYTES; }

  uint32 start;
  Pipeline<Config, 1> kv_pipeline{start + 2 * KV_BYTES + 2 * DS_BYTES +
                                  Config::STAGES * STAGE_BYTES};
  Pipeline<Config, Config::STAGES, true> q_pipeline{kv_pipeline.mbarriers + kv_pipeline.BYTES};
};

// A consumer warpgroup with its 64 keys. S, P and their cotangents are transposed, with keys as
// rows, so that they are the A operands of dK and dV straight from registers.
template <class Config>
class BackwardConsumer {
  using Element = typename Config::Element;
  using WorkTile = BackwardWorkTile<Config>;
  static constexpr int KEYS = WorkTile::KEYS, QUERIES = WorkTile::QUERIES,
                       COLUMNS = WorkTile::COLUMNS;
  static constexpr int HEAD_DIM = Config::HEAD_DIM;
  static constexpr int CONSUMERS_BARRIER = 1;

 public:
  BackwardConsumer(const AttentionParams& params, uint32 number,
                   const BackwardSharedStorage<Config>& smem)
      : params_(params), work_(params, number), smem_(smem) {}

  void run() {
    if (work_.begin_tile < work_.end_tile) smem_.kv_pipeline.consumer_wait();
    work_.for_each_query_tile(params_, [&](int head, int first_query, int slot) {
      add_query_tile(head, first_query, slot);
    });
    store(params_.outputs[1], dk_, params_.scale);
    store(params_.outputs[2], dv_, 1);
    bool is_suspect[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      is_suspect[half] = key(half) < work_.sequence.stored_keys &&
                         (may_be_non_finite(dk_, half) || may_be_non_finite(dv_, half));
    }
    for_each_flagged_row(is_suspect,
                         [&](int row) { redo(work_.first_key + 64 * warpgroup_ + row); });
  }

 private:
  int key(int half) const { return work_.first_key + 64 * warpgroup_ + accumulator_row(2 * half); }

  // Turns scores into the softmax's weights P.
  void softmax(float (&scores)[QUERIES / 2], const RowStatistics<Config>& statistics, int head,
               int first_query) const {
    const Sequence<Config>& sequence = work_.sequence;
#pragma unroll
    for (int i = 0; i < QUERIES / 2; ++i) {
      if (Config::IS_PRESCALED)
        scores[i] = prescale(params_, sequence, scores[i], head,
                             first_query + accumulator_column(i), key(i / 2 % 2));
      scores[i] = statistics.probability(accumulator_column(i), scores[i], params_.scale);
    }
    // Most tiles need no causal mask and no window.
    const int first = work_.first_key + 64 * warpgroup_;
    if (first + 64 <= sequence.keys && sequence.begin_query(params_, first + 63) <= first_query &&
        first_query + QUERIES <= sequence.end_query(params_, first)) {
      return;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int begin = sequence.begin_query(params_, key(half));
      const uint32 count =
          key(half) < sequence.keys ? max(sequence.end_query(params_, key(half)) - begin, 0) : 0;
      // It wraps around before `begin`, so one comparison tests both ends.
      const uint32 offset = first_query - begin + accumulator_column(0);
#pragma unroll
      for (int i = 0; i < QUERIES / 2; ++i) {
        if (i / 2 % 2 == half && offset + (i / 4 * 8 + i % 2) >= count) scores[i] = 0;
      }
    }
  }

  void add_query_tile(int head, int first_query, int slot) {
    float p[QUERIES / 2], ds[QUERIES / 2];
    RegisterTile<Element, QUERIES> p_operand, ds_operand;
    const auto& statistics = *shared_pointer<RowStatistics<Config>>(smem_.statistics());
    smem_.q_pipeline.consumer_wait();
    // S = Q Kᵀ and dP = dO Vᵀ, and then dS = P ∘ (dP − D).
    mma_ss<Config, HEAD_DIM>(p, smem_.k().from(64 * warpgroup_), smem_.q(), false);
    mma_ss<Config, HEAD_DIM>(ds, smem_.v().from(64 * warpgroup_), smem_.cotangent(), false);
    mma_wait<Config, 1>(p);
    softmax(p, statistics, head, first_query);
    mma_wait<Config, 0>(ds);
#pragma unroll
    for (int i = 0; i < QUERIES / 2; ++i)
      ds[i] = p[i] * (ds[i] - statistics.delta[accumulator_column(i)]);
    p_operand.assign(p);
    ds_operand.assign(ds);
    // dV += Pᵀ dO.
    mma_rs<Config, true>(dv_, p_operand, smem_.cotangent().from(0, work_.first_column), true);
    // dQ sums over the keys of all warpgroups, so they share dS. They alternate between two
    // buffers, since another warpgroup may still be reading the last tile's.
    const SmemTile<Element, KEYS> shared_ds = smem_.ds(ds_buffer_ ^= 1);
    ds_operand.store(shared_ds.from(64 * warpgroup_));
    fence_async_proxy<Config::HAS_WGMMA>();
    named_barrier_sync(CONSUMERS_BARRIER, Config::WARPGROUPS * WARPGROUP_THREADS);
    // dQ += dS K, a square at a time. dK += dSᵀ Q runs during the first square's atomic adds.
    constexpr int squares = QUERIES * COLUMNS / DQ_SQUARE / Config::WARPGROUPS;
#pragma unroll
    for (int i = 0; i < squares; ++i) {
      const int row = (warpgroup_ * squares + i) / (COLUMNS / 64) * 64;
      const int column = work_.first_column + (warpgroup_ * squares + i) % (COLUMNS / 64) * 64;
      float dq[32];
      mma_ss<Config, KEYS, true, true>(dq, shared_ds.from(0, row), smem_.k().from(0, column),
                                       false);
      if (i == 0) {
        mma_rs<Config, true>(dk_, ds_operand, smem_.q().from(0, work_.first_column), true);
        mma_wait<Config, 1>(dq);
      } else {
        mma_wait<Config, 0>(dq);
      }
      atomic_add_square(
          params_.dq_accumulators + (int64(slot) * QUERIES + row) * HEAD_DIM + column * 64, dq);
    }
    mma_wait<Config, 0>(dk_);
    fence_accumulators<Config>(dv_);
    smem_.q_pipeline.consumer_release();
  }

  void store(const AttentionOutput& output, const float (&acc)[COLUMNS / 2], float scale) const {
    const Sequence<Config>& sequence = work_.sequence;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int64 index =
          output.row_index(sequence.batch, work_.kv_head, sequence.first_key + key(half));
      auto* row = output.row<typename Config::Result>(index) + work_.first_column;
      store_row<Config>(key(half) < sequence.stored_keys ? row : nullptr,
                        output.columns - work_.first_column, acc, half, scale);
    }
  }

  // Computes this block's columns of one key's gradients again. See `careful_rows.cuh`.
  void redo(int key) const {
    const Sequence<Config>& sequence = work_.sequence;
    const AttentionOutput &of_k = params_.outputs[1], &of_v = params_.outputs[2];
    const int group = params_.group_size;
    const int end = key < sequence.keys ? sequence.end_query(params_, key) * group : 0;
    WarpRow<Config> dk, dv;
#pragma unroll 1
    for (int i = sequence.begin_query(params_, key) * group; i < end; ++i) {
      const CarefulPair<Config> pair{params_, sequence, work_.kv_head * group + i % group,
                                     i / group, key};
      const float score = pair.score();
      if (score == -infinity()) continue;
      const float probability = pair.probability(score);
      dk.add(pair.score_gradient(probability), pair.of_query(params_.q));
      dv.add(probability, pair.of_query(params_.cotangent));
      if (dk.is_all_nan(of_k) && dv.is_all_nan(of_v)) break;
    }
    const int row = sequence.first_key + key;
    dk.store(of_k, of_k.row_index(sequence.batch, work_.kv_head, row), params_.scale,
             work_.first_column, COLUMNS);
    dv.store(of_v, of_v.row_index(sequence.batch, work_.kv_head, row), 1, work_.first_column,
             COLUMNS);
  }

  const AttentionParams& params_;
  const WorkTile work_;
  BackwardSharedStorage<Config> smem_;
  const int warpgroup_ = warpgroup_index();
  int ds_buffer_ = 0;
  float dk_[COLUMNS / 2] = {}, dv_[COLUMNS / 2] = {};
};

template <class Config>
class AttentionBackwardKernel {
 public:
  using Params = AttentionParams;
  static constexpr int THREADS = SPECIALIZED_THREADS<Config>, MIN_BLOCKS = 1;

  static void run(const Params& params, BlockIndex block, uint8* shared) {
    wait_for_earlier_kernels();
    if (params.only_key_tile >= 0 &&
        WorkTile(params, block.x).first_key != params.only_key_tile * WorkTile::KEYS)
      return;
    const SharedStorage smem{first_tile_address(shared)};
    if (threadIdx.x == 0) smem.kv_pipeline.initialize(), smem.q_pipeline.initialize();
    __syncthreads();
    specialize_warps<Config>(
        [&](Producer<Config>& producer) { produce(params, block.x, producer, smem); },
        [&] { BackwardConsumer<Config>(params, block.x, smem).run(); });
  }

 private:
  using WorkTile = BackwardWorkTile<Config>;
  using SharedStorage = BackwardSharedStorage<Config>;

  static void produce(const Params& params, uint32 number, Producer<Config>& producer,
                      SharedStorage smem) {
    using Statistics = RowStatistics<Config>;
    constexpr int head_dim = Config::HEAD_DIM;
    const WorkTile work(params, number);
    const Sequence<Config>& sequence = work.sequence;
    if (work.begin_tile >= work.end_tile) return;
    {
      StageLoader loader(producer, smem.kv_pipeline);
      const int first = sequence.first_key + work.first_key,
                end = sequence.first_key + sequence.keys;
      loader.template load_rows<head_dim>(smem.k(), params.k, sequence.batch, work.kv_head, first,
                                          end);
      loader.template load_rows<head_dim>(smem.v(), params.v, sequence.batch, work.kv_head, first,
                                          end);
    }
    work.for_each_query_tile(params, [&](int head, int first_query, int slot) {
      StageLoader loader(producer, smem.q_pipeline);
      const int first = sequence.first_query + first_query,
                end = sequence.first_query + sequence.queries;
      loader.template load_rows<head_dim>(smem.q(), params.q, sequence.batch, head, first, end);
      loader.template load_rows<head_dim>(smem.cotangent(), params.cotangent, sequence.batch, head,
                                          first, end);
      loader.load_bytes(smem.statistics(),
                        reinterpret_cast<Statistics*>(params.row_statistics) + slot,
                        sizeof(Statistics));
    });
  }
};

}  // namespace plait::kernels
