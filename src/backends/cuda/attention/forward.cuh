// FlashAttention's forward pass, after FlashAttention-3 (Shah et al., 2024): a persistent,
// warp-specialized kernel that overlaps each tile's softmax with the P·V product of the tile
// before. With several splits it is Flash-Decoding: each split of the keys writes its own result
// and statistics, which a later kernel merges.
//
// `Config` has what `scores.cuh`, `sequence.cuh`, `store.cuh` and `warpgroup_mma.cuh` list, and:
//   Element            the type of Q, and of all tiles
//   Key, Value         the types of K and V, which Element holds exactly
//   HEAD_DIM           the head dimension of Q and K, padded to a multiple of 64
//   VALUE_DIM          that of V, padded to 64, 128 or 256
//   GATHERS_KEYS       whether K and V are paged or narrow, and so need `key_gather.cuh`
//   WARPGROUPS         the consumer warpgroups, each with 64 rows of queries
//   TILE_KEYS          the keys in a tile of K or V
//   STAGES, Q_STAGES   the depths of the pipelines for K and for V, and of that for Q
//   PACKS_GQA          whether the query heads that share K and V also share a tile
//   BLOCKS_PER_SM      for the launch bounds

#pragma once

#include "backends/cuda/attention/key_gather.cuh"
#include "backends/cuda/attention/online_softmax.cuh"
#include "backends/cuda/mma/pipeline.cuh"
#include "backends/cuda/mma/warp_specialization.cuh"

namespace plait::kernels {

template <class Config>
class AttentionForwardKernel {
 public:
  using Params = AttentionArguments<Config::SCORE_WORDS>;
  static constexpr int THREADS = Config::GATHERS_KEYS ? (Config::WARPGROUPS + 1) * WARPGROUP_THREADS
                                                      : SPECIALIZED_THREADS<Config>;
  static constexpr int MIN_BLOCKS = Config::BLOCKS_PER_SM;

  static void run(const Params& arguments, BlockIndex block, uint8* shared) {
    const AttentionParams& params = arguments.params;
    const SharedStorage smem{first_tile_address(shared)};
    if (threadIdx.x == 0) {
      smem.q_pipeline.initialize();
      smem.k_pipeline.initialize(PRODUCER_WARPS);
      smem.v_pipeline.initialize(PRODUCER_WARPS);
    }
    __syncthreads();
    wait_for_earlier_kernels();
    const auto producer = [&](Producer<Config>& state) { produce(params, block, state, smem); };
    const auto consumer = [&] {
      if (block.x == 0 && params.lengths != nullptr) check_sequences(params);
      consume(params, smem);
    };
    if constexpr (Config::GATHERS_KEYS) {
      specialize_warpgroups<Config>(producer, consumer);
    } else {
      specialize_warps<Config>(producer, consumer);
    }
  }

 private:
  using Element = typename Config::Element;
  using WorkTile = ForwardWorkTile<Config>;
  static constexpr int ROWS = WorkTile::ROWS, KEYS = Config::TILE_KEYS;
  static constexpr int HEAD_DIM = Config::HEAD_DIM, VALUE_DIM = Config::VALUE_DIM;
  static constexpr int PRODUCER_WARPS = Config::GATHERS_KEYS ? 4 : 1;
  static constexpr int PRODUCERS_BARRIER = 1;

  // `AttentionPlan::forward` computes its size.
  struct SharedStorage {
    static constexpr int STAGES = Config::STAGES, Q_STAGES = Config::Q_STAGES;
    static constexpr int Q_BYTES = ROWS * HEAD_DIM * sizeof(Element);
    static constexpr int K_BYTES = KEYS * HEAD_DIM * sizeof(Element);
    static constexpr int V_BYTES = KEYS * VALUE_DIM * sizeof(Element);

    SmemTile<Element, ROWS> q() const { return {start + q_pipeline.stage * Q_BYTES}; }
    SmemTile<Element, KEYS> k() const {
      return {start + Q_STAGES * Q_BYTES + k_pipeline.stage * K_BYTES};
    }
    SmemTile<Element, KEYS> v() const {
      return {start + Q_STAGES * Q_BYTES + STAGES * K_BYTES + v_pipeline.stage * V_BYTES};
    }
    // The producer schedules, and passes each work tile to the consumers with its stage of Q.
    WorkTile* works() const {
      return shared_pointer<WorkTile>(v_pipeline.mbarriers + v_pipeline.BYTES);
    }
    WorkTile& work() const { return works()[q_pipeline.stage]; }
    int& next_number() const { return *reinterpret_cast<int*>(works() + Q_STAGES); }

    uint32 start;
    Pipeline<Config, Q_STAGES, true> q_pipeline{start + Q_STAGES * Q_BYTES +
                                                STAGES * (K_BYTES + V_BYTES)};
    Pipeline<Config, STAGES> k_pipeline{q_pipeline.mbarriers + q_pipeline.BYTES};
    Pipeline<Config, STAGES> v_pipeline{k_pipeline.mbarriers + k_pipeline.BYTES};
  };

  static bool is_first_producer_warp() {
    return PRODUCER_WARPS == 1 || threadIdx.x % WARPGROUP_THREADS < 32;
  }

  static void load_queries(const AttentionParams& params, Producer<Config>& producer,
                           SharedStorage& smem, const WorkTile& work) {
    const Sequence<Config>& sequence = work.sequence;
    StageLoader loader(producer, smem.q_pipeline);
    if (threadIdx.x % 32 == 0) smem.work() = work;
    // Past the sequence, rows of Q are never stored and those of K are masked, so only V needs
    // zeros there.
    if (WorkTile::packed_heads(params) == 1) {
      loader.template load_rows<HEAD_DIM>(smem.q(), params.q, sequence.batch, work.first_head,
                                          sequence.first_query + work.first_row, params.q.rows);
    } else {
      loader.template gather_rows<HEAD_DIM>(smem.q(), params.q, work.rows, [&](int row) {
        const uint32 number = work.first_row + row;
        return params.q.row<Element>(
            sequence.batch, work.first_head + number % WorkTile::packed_heads(params),
            sequence.first_query + number / WorkTile::packed_heads(params));
      });
    }
  }

  static void load_keys(const AttentionParams& params, Producer<Config>& producer,
                        SharedStorage& smem, const WorkTile& work) {
    const Sequence<Config>& sequence = work.sequence;
    const int kv_head = work.kv_head(params), begin = work.begin_key(params);
    for (int tile = 0; tile < work.key_tiles; ++tile) {
      const int key = work.first_key + tile * KEYS;
      if constexpr (Config::GATHERS_KEYS) {
        const KeyGather<Config> gather(params, sequence, kv_head, key, begin);
        gather.template load<typename Config::Key, HEAD_DIM>(producer, smem.k_pipeline, smem.k(),
                                                             params.k);
        gather.template load<typename Config::Value, VALUE_DIM>(producer, smem.v_pipeline, smem.v(),
                                                                params.v);
      } else {
        const int first = sequence.first_key + key;
        StageLoader(producer, smem.k_pipeline)
            .template load_rows<HEAD_DIM>(smem.k(), params.k, sequence.batch, kv_head, first,
                                          params.k.rows);
        StageLoader(producer, smem.v_pipeline)
            .template load_rows<VALUE_DIM>(smem.v(), params.v, sequence.batch, kv_head, first,
                                           sequence.first_key + sequence.end());
      }
    }
  }

  // The next value of the dynamic scheduler's counter, in every thread of the producer.
  static int take_number(int* counter, const SharedStorage& smem) {
    int number = threadIdx.x % WARPGROUP_THREADS == 0 ? atomicAdd(counter, 1) : 0;
    if constexpr (PRODUCER_WARPS > 1) {
      if (threadIdx.x % WARPGROUP_THREADS == 0) smem.next_number() = number;
      named_barrier_sync(PRODUCERS_BARRIER, WARPGROUP_THREADS);
      number = smem.next_number();
      named_barrier_sync(PRODUCERS_BARRIER, WARPGROUP_THREADS);
    }
    return number;
  }

  static void produce(const AttentionParams& params, BlockIndex block, Producer<Config>& producer,
                      SharedStorage smem) {
    for (int number = block.x; number < params.head_groups * params.tiles * params.splits;) {
      if (const WorkTile work(params, number); work.rows > 0) {
        if (is_first_producer_warp()) load_queries(params, producer, smem, work);
        load_keys(params, producer, smem, work);
        // The first warp may now wait for a stage of Q, and so for the others' deferred stage.
        if (PRODUCER_WARPS > 1 && work.key_tiles <= 0) producer.template commit_deferred<0>();
      }
      if (params.tile_counter != nullptr) number = take_number(params.tile_counter, smem);
      number = __shfl_sync(~0U, number, 0) + block.grid_x;
    }
    if (!is_first_producer_warp()) return;
    const StageLoader last(producer, smem.q_pipeline);
    if (threadIdx.x % 32 == 0) smem.work().rows = 0;
  }

  static void mainloop(float (&acc)[VALUE_DIM / 2], OnlineSoftmax<Config>& softmax,
                       const WorkTile& work, SharedStorage& smem, int warpgroup) {
    const SmemTile<Element, ROWS> q = smem.q().from(64 * warpgroup);
    const int key_tiles = work.key_tiles, first_key = work.first_key;
    float scores[KEYS / 2];
    RegisterTile<Element, KEYS> p;
    smem.k_pipeline.consumer_wait();
    mma_ss<Config, HEAD_DIM>(scores, q, smem.k(), false);
    mma_wait<Config, 0>(scores);
    smem.k_pipeline.consumer_release();
    softmax.update(scores, first_key);
    p.assign(scores);
#pragma unroll 1
    for (int tile = 1; tile < key_tiles; ++tile) {
      smem.k_pipeline.consumer_wait();
      mma_ss<Config, HEAD_DIM>(scores, q, smem.k(), false);
      smem.v_pipeline.consumer_wait();
      mma_rs<Config, true>(acc, p, smem.v(), true);
      mma_wait<Config, 1>(scores);
      smem.k_pipeline.consumer_release();
      softmax.update(scores, first_key + tile * KEYS);
      // The row max soon stops growing, so rescaling is rare. The branch also keeps the compiler
      // from waiting for P·V before the softmax.
      fence_accumulators<Config>(scores);
      if (softmax.needs_rescale()) {
        mma_wait<Config, 0>(acc);
        softmax.rescale(acc);
      }
      mma_wait<Config, 0>(acc);
      smem.v_pipeline.consumer_release();
      p.assign(scores);
    }
    smem.v_pipeline.consumer_wait();
    mma_rs<Config, true>(acc, p, smem.v(), true);
    mma_wait<Config, 0>(acc);
    smem.v_pipeline.consumer_release();
  }

  // The consumers do this while they would wait for their first tiles.
  static void check_sequences(const AttentionParams& params) {
#pragma unroll 1
    for (int first = 0; first < params.sequences; first += Config::WARPGROUPS * WARPGROUP_THREADS)
      check_sequence<Config>(params, min(first + int(threadIdx.x), params.sequences - 1));
  }

  static void consume(const AttentionParams& params, SharedStorage smem) {
    const int warpgroup = warpgroup_index();
    while (true) {
      smem.q_pipeline.consumer_wait();
      const WorkTile& work = smem.work();
      if (work.rows == 0) return;
      OnlineSoftmax<Config> softmax(params, work);
      float acc[VALUE_DIM / 2] = {};
      if (work.key_tiles > 0) mainloop(acc, softmax, work, smem, warpgroup);
      softmax.store(acc);
      smem.q_pipeline.consumer_release();
    }
  }
};

}  // namespace plait::kernels
