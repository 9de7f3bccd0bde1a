// FlashAttention's backward pass, warp-specialized as in FlashAttention-3 (Shah et al., 2024). A
// block keeps one tile of K and V in shared memory, and their gradients in registers. It goes
// through every tile of queries that sees those keys, in every head of the GQA group, recomputes P
// from the statistics, and adds its share of dQ to the workspace of `backward_workspace.cuh`.
//
// `Config` has what `scores.cuh`, `sequence.cuh`, `store.cuh` and `warpgroup_mma.cuh` list, and:
//   Element       the type of Q, K, V, O and dO
//   HEAD_DIM      the head dimension of Q and K, padded to a multiple of 64
//   VALUE_DIM     that of V, padded to 64, 128 or 256, and at most HEAD_DIM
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
  static constexpr int COLUMNS = 128;

  BackwardWorkTile(const AttentionParams& params, uint32 number) {
    const TileCoordinate<Config> at(params, number, false,
                                    {params.key_starts, params.k.rows, 1, KEYS});
    sequence = Sequence<Config>(params, at.sequence);
    kv_head = at.head_group;
    first_key = at.tile * KEYS;
    first_column = Config::HEAD_DIM > COLUMNS ? at.split * COLUMNS : 0;
    const int end_key = min(first_key + KEYS, sequence.end());
    const int end = sequence.end_query(params, end_key - 1);
    begin_tile = sequence.begin_query(params, first_key) / QUERIES;
    end_tile =
        max(first_key, sequence.begin()) < end_key ? (max(end, 0) + QUERIES - 1) / QUERIES : 0;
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
  static constexpr int K_BYTES = KEYS * Config::HEAD_DIM * sizeof(Element);
  static constexpr int KV_BYTES = K_BYTES + KEYS * Config::VALUE_DIM * sizeof(Element);
  static constexpr int DS_BYTES = KEYS * QUERIES * sizeof(Element);
  static constexpr int Q_BYTES = QUERIES * Config::HEAD_DIM * sizeof(Element);
  static constexpr int TILES_BYTES = Q_BYTES + QUERIES * Config::VALUE_DIM * sizeof(Element);
  static constexpr int STAGE_BYTES =
      TILES_BYTES + (sizeof(RowStatistics<Config>) + 1023) / 1024 * 1024;

  SmemTile<Element, KEYS> k() const { return {start}; }
  SmemTile<Element, KEYS> v() const { return {start + K_BYTES}; }
  // There are two buffers for the transpose of dS.
  SmemTile<Element, KEYS> ds(int buffer) const { return {start + KV_BYTES + buffer * DS_BYTES}; }
  SmemTile<Element, QUERIES> q() const { return {ds(2).address + q_pipeline.stage * STAGE_BYTES}; }
  SmemTile<Element, QUERIES> cotangent() const { return {q().address + Q_BYTES}; }
  uint32 statistics() const { return q().address + TILES_BYTES; }

  uint32 start;
  Pipeline<Config, 1> kv_pipeline{start + KV_BYTES + 2 * DS_BYTES + Config::STAGES * STAGE_BYTES};
  Pipeline<Config, Config::STAGES, true> q_pipeline{kv_pipeline.mbarriers + kv_pipeline.BYTES};
};

// A consumer warpgroup with its 64 keys. S, P and their cotangents are transposed, with keys as
// rows, so that they are the A operands of dK and dV straight from registers. It has so many
// columns of each.
template <class Config, int KColumns, int VColumns>
class BackwardConsumer {
  using Element = typename Config::Element;
  using WorkTile = BackwardWorkTile<Config>;
  static constexpr int KEYS = WorkTile::KEYS, QUERIES = WorkTile::QUERIES;
  static constexpr bool HAS_DV = VColumns > 0;
  static constexpr int HEAD_DIM = Config::HEAD_DIM;
  static constexpr int CONSUMERS_BARRIER = 1;

 public:
  BackwardConsumer(const AttentionParams& params, uint32 number,
                   const BackwardSharedStorage<Config>& smem)
      : params_(params), work_(params, number), smem_(smem) {
    const Sequence<Config>& sequence = work_.sequence;
    const int first = work_.first_key + 64 * warpgroup_;
    const bool has_all = first >= sequence.begin() && first + 64 <= sequence.end();
    first_unmasked_ = sequence.begin_query(params, first + 63);
    last_unmasked_ = has_all ? sequence.end_query(params, first) - QUERIES : -1;
#pragma unroll
    for (int half = 0; half < 2 * Config::MASKS_KEYS; ++half) {
      const int own = min(key(half), params.most_keys - 1);
      key_biases_[half] = apply_mask(0, mask_at<Config>(params, sequence.batch, 0, 0, own));
    }
  }

  void run() {
    if (work_.begin_tile < work_.end_tile) smem_.kv_pipeline.consumer_wait();
    work_.for_each_query_tile(params_, [&](int head, int first_query, int slot) {
      add_query_tile(head, first_query, slot);
    });
    store(params_.outputs[1], dk_, params_.scale);
    if constexpr (HAS_DV) store(params_.outputs[2], dv_, 1);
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

  // Calls `hide(i)` for each accumulator whose query does not see its key by their positions.
  template <class Hide>
  void for_each_hidden(int first_query, const Hide& hide) const {
    const Sequence<Config>& sequence = work_.sequence;
    // Most tiles need no causal mask and no window.
    if (first_query >= first_unmasked_ && first_query <= last_unmasked_) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      // The fence keeps these bounds from holding registers through the other tiles.
      int own = key(half);
      fence_operand(own);
      const int begin = sequence.begin_query(params_, own);
      const uint32 count =
          sequence.has_key(own) ? max(sequence.end_query(params_, own) - begin, 0) : 0;
      // It wraps around before `begin`, so one comparison tests both ends.
      const uint32 offset = first_query - begin + accumulator_column(0);
#pragma unroll
      for (int i = 0; i < QUERIES / 2; ++i) {
        if (i / 2 % 2 == half && offset + (i / 4 * 8 + i % 2) >= count) hide(i);
      }
    }
  }

  // Turns the products S and dP, which are under way, into P and dS.
  void softmax(float (&p)[QUERIES / 2], float (&ds)[QUERIES / 2],
               const RowStatistics<Config>& statistics, int head, int first_query) const {
    const auto score = [&](int i) {
      if (!Config::IS_PRESCALED) return Score{p[i]};
      Score own =
          final_score<!Config::MASKS_KEYS>(params_, work_.sequence, p[i] * params_.scale, head,
                                           first_query + accumulator_column(i), key(i / 2 % 2));
      if (Config::MASKS_KEYS) own.value = apply_mask(own.value, key_biases_[i / 2 % 2]);
      return own;
    };
    if constexpr (Config::HAS_SCORE_PROGRAM) {
      // No registers are left to keep the program's other outputs while dP runs.
      mma_wait<Config, 0>(ds);
      fence_accumulators<Config>(p);
#pragma unroll
      for (int i = 0; i < QUERIES / 2; ++i) {
        const Score own = score(i);
        const float weight =
            statistics.probability(accumulator_column(i), own.value, params_.scale);
        p[i] = weight * own.dropout;
        ds[i] = own.gradient(weight, ds[i], statistics.delta[accumulator_column(i)]);
      }
      for_each_hidden(first_query, [&](int i) { p[i] = ds[i] = 0; });
    } else {
      mma_wait<Config, 1>(p);
#pragma unroll
      for (int i = 0; i < QUERIES / 2; ++i)
        p[i] = statistics.probability(accumulator_column(i), score(i).value, params_.scale);
      for_each_hidden(first_query, [&](int i) { p[i] = 0; });
      mma_wait<Config, 0>(ds);
#pragma unroll
      for (int i = 0; i < QUERIES / 2; ++i)
        ds[i] = p[i] * (ds[i] - statistics.delta[accumulator_column(i)]);
    }
  }

  void add_query_tile(int head, int first_query, int slot) {
    float p[QUERIES / 2], ds[QUERIES / 2];
    RegisterTile<Element, QUERIES> p_operand, ds_operand;
    const auto& statistics = *shared_pointer<RowStatistics<Config>>(smem_.statistics());
    smem_.q_pipeline.consumer_wait();
    // S = Q Kᵀ and dP = dO Vᵀ, and then dS = P ∘ (dP − D).
    mma_ss<Config, HEAD_DIM>(p, smem_.k().from(64 * warpgroup_), smem_.q(), false);
    mma_ss<Config, Config::VALUE_DIM>(ds, smem_.v().from(64 * warpgroup_), smem_.cotangent(),
                                      false);
    softmax(p, ds, statistics, head, first_query);
    p_operand.assign(p);
    ds_operand.assign(ds);
    // dV += Pᵀ dO.
    if constexpr (HAS_DV)
      mma_rs<Config, true>(dv_, p_operand, smem_.cotangent().from(0, work_.first_column), true);
    // dQ sums over the keys of all warpgroups, so they share dS. They alternate between two
    // buffers, since another warpgroup may still be reading the last tile's.
    const SmemTile<Element, KEYS> shared_ds = smem_.ds(ds_buffer_ ^= 1);
    ds_operand.store(shared_ds.from(64 * warpgroup_));
    fence_async_proxy<Config::HAS_WGMMA>();
    named_barrier_sync(CONSUMERS_BARRIER, Config::WARPGROUPS * WARPGROUP_THREADS);
    // dQ += dS K, a square at a time. dK += dSᵀ Q runs during the first square's atomic adds. If
    // there is only one square, each warpgroup adds its own keys' part of it.
    constexpr int all_squares = QUERIES * KColumns / DQ_SQUARE;
    constexpr int squares = all_squares > 1 ? all_squares / Config::WARPGROUPS : 1;
    constexpr int keys = all_squares > 1 ? KEYS : 64;
    const int first_square = all_squares > 1 ? warpgroup_ * squares : 0;
    const int first_key = keys < KEYS ? 64 * warpgroup_ : 0;
#pragma unroll
    for (int i = 0; i < squares; ++i) {
      const int row = (first_square + i) / (KColumns / 64) * 64;
      const int column = work_.first_column + (first_square + i) % (KColumns / 64) * 64;
      float dq[32];
      mma_ss<Config, keys, true, true>(dq, shared_ds.from(first_key, row),
                                       smem_.k().from(first_key, column), false);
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
    if constexpr (HAS_DV) fence_accumulators<Config>(dv_);
    smem_.q_pipeline.consumer_release();
  }

  template <int Count>
  void store(const AttentionOutput& output, const float (&acc)[Count], float scale) const {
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
    const int end = sequence.has_key(key) ? sequence.end_query(params_, key) * group : 0;
    WarpRow<Config> dk, dv;
#pragma unroll 1
    for (int i = sequence.begin_query(params_, key) * group; i < end; ++i) {
      const CarefulPair<Config> pair{params_, sequence, work_.kv_head * group + i % group,
                                     i / group, key};
      const Score score = pair.score();
      if (score.value == -infinity()) continue;
      const float probability = pair.probability(score.value);
      dk.add(pair.score_gradient(score, probability), pair.of_query(params_.q));
      dv.add(probability * score.dropout, pair.of_query(params_.cotangent));
      if (dk.is_all_nan(of_k) && dv.is_all_nan(of_v)) break;
    }
    const int row = sequence.first_key + key;
    dk.store(of_k, of_k.row_index(sequence.batch, work_.kv_head, row), params_.scale,
             work_.first_column, KColumns);
    dv.store(of_v, of_v.row_index(sequence.batch, work_.kv_head, row), 1, work_.first_column,
             VColumns);
  }

  const AttentionParams& params_;
  const WorkTile work_;
  BackwardSharedStorage<Config> smem_;
  const int warpgroup_ = warpgroup_index();
  // The tiles of queries that start in this range see all of the warpgroup's keys.
  int first_unmasked_, last_unmasked_;
  // What a padding mask adds to the scores of this thread's two keys.
  float key_biases_[2];
  int ds_buffer_ = 0;
  float dk_[KColumns / 2] = {}, dv_[HAS_DV ? VColumns / 2 : 4] = {};
};

template <class Config>
class AttentionBackwardKernel {
 public:
  using Params = AttentionArguments<Config::SCORE_WORDS>;
  static constexpr int THREADS = SPECIALIZED_THREADS<Config>, MIN_BLOCKS = 1;

  static void run(const Params& arguments, BlockIndex block, uint8* shared) {
    const AttentionParams& params = arguments.params;
    wait_for_earlier_kernels();
    if (params.only_key_tile >= 0 &&
        WorkTile(params, block.x).first_key != params.only_key_tile * WorkTile::KEYS)
      return;
    const SharedStorage smem{first_tile_address(shared)};
    if (threadIdx.x == 0) smem.kv_pipeline.initialize(), smem.q_pipeline.initialize();
    __syncthreads();
    specialize_warps<Config>(
        [&](Producer<Config>& producer) { produce(params, block.x, producer, smem); },
        [&] { consume(params, block.x, smem); });
  }

 private:
  using WorkTile = BackwardWorkTile<Config>;
  using SharedStorage = BackwardSharedStorage<Config>;

  // How many of so many columns a split has.
  static constexpr int columns_in(int split, int all) {
    const int rest = all - split * WorkTile::COLUMNS;
    return rest < 0 ? 0 : rest < WorkTile::COLUMNS ? rest : WorkTile::COLUMNS;
  }
  template <int Split>
  using Consumer = BackwardConsumer<Config, columns_in(Split, Config::HEAD_DIM),
                                    columns_in(Split, Config::VALUE_DIM)>;

  static void consume(const AttentionParams& params, uint32 number, const SharedStorage& smem) {
    if constexpr (Config::HEAD_DIM > WorkTile::COLUMNS && !IS_SAME<Consumer<0>, Consumer<1>>) {
      if (number % params.splits == 1) return Consumer<1>(params, number, smem).run();
    }
    Consumer<0>(params, number, smem).run();
  }

  static void produce(const AttentionParams& params, uint32 number, Producer<Config>& producer,
                      SharedStorage smem) {
    using Statistics = RowStatistics<Config>;
    constexpr int head_dim = Config::HEAD_DIM, value_dim = Config::VALUE_DIM;
    const WorkTile work(params, number);
    const Sequence<Config>& sequence = work.sequence;
    if (work.begin_tile >= work.end_tile) return;
    {
      StageLoader loader(producer, smem.kv_pipeline);
      const int first = sequence.first_key + work.first_key,
                end = sequence.first_key + sequence.end();
      loader.template load_rows<head_dim>(smem.k(), params.k, sequence.batch, work.kv_head, first,
                                          end);
      loader.template load_rows<value_dim>(smem.v(), params.v, sequence.batch, work.kv_head, first,
                                           end);
    }
    work.for_each_query_tile(params, [&](int head, int first_query, int slot) {
      StageLoader loader(producer, smem.q_pipeline);
      const int first = sequence.first_query + first_query,
                end = sequence.first_query + sequence.queries;
      loader.template load_rows<head_dim>(smem.q(), params.q, sequence.batch, head, first, end);
      loader.template load_rows<value_dim>(smem.cotangent(), params.cotangent, sequence.batch, head,
                                           first, end);
      loader.load_bytes(smem.statistics(),
                        reinterpret_cast<Statistics*>(params.row_statistics) + slot,
                        sizeof(Statistics));
    });
  }
};

}  // namespace plait::kernels
