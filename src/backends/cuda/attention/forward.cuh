// FlashAttention's forward pass, after FlashAttention-3 (Shah et al., 2024): a persistent,
// warp-specialized kernel that overlaps each tile's softmax with the P·V product of the tile
// before. With several splits it is Flash-Decoding: each split of the keys writes its own result
// and statistics, which a later kernel merges.
//
// `Config` has what `scores.cuh`, `sequence.cuh`, `store.cuh` and `warpgroup_mma.cuh` list, and:
//   Element            the type of Q, K and V
//   HEAD_DIM           the head dimension, padded to 64, 128 or 256
//   WARPGROUPS         the consumer warpgroups, each with 64 rows of queries
//   TILE_KEYS          the keys in a tile of K or V
//   STAGES, Q_STAGES   the depths of the pipelines for K and for V, and of that for Q
//   PACKS_GQA          whether the query heads that share K and V also share a tile
//   BLOCKS_PER_SM      for the launch bounds

#pragma once

#include "backends/cuda/attention/online_softmax.cuh"
#include "backends/cuda/codegen/fault.cuh"
#include "backends/cuda/mma/pipeline.cuh"
#include "backends/cuda/mma/warp_specialization.cuh"

namespace plait::kernels {

template <class Config>
class AttentionForwardKernel {
 public:
  using Params = AttentionParams;
  static constexpr int THREADS = SPECIALIZED_THREADS<Config>;
  static constexpr int MIN_BLOCKS = Config::BLOCKS_PER_SM;

  static void run(const Params& params, BlockIndex block, uint8* shared) {
    const SharedStorage smem{first_tile_address(shared)};
    if (threadIdx.x == 0)
      smem.q_pipeline.initialize(), smem.k_pipeline.initialize(), smem.v_pipeline.initialize();
    __syncthreads();
    wait_for_earlier_kernels();
    specialize_warps<Config>(
        [&](Producer<Config>& producer) { produce(params, block, producer, smem); },
        [&] {
          if (block.x == 0 && params.lengths != nullptr) check_lengths(params);
          consume(params, smem);
        });
  }

 private:
  using Element = typename Config::Element;
  using WorkTile = ForwardWorkTile<Config>;
  static constexpr int ROWS = WorkTile::ROWS, KEYS = Config::TILE_KEYS, HEAD_DIM = Config::HEAD_DIM;

  // `AttentionPlan::forward` computes its size.
  struct SharedStorage {
    static constexpr int STAGES = Config::STAGES, Q_STAGES = Config::Q_STAGES;
    static constexpr int Q_BYTES = ROWS * HEAD_DIM * sizeof(Element);
    static constexpr int KV_BYTES = KEYS * HEAD_DIM * sizeof(Element);

    SmemTile<Element, ROWS> q() const { return {start + q_pipeline.stage * Q_BYTES}; }
    SmemTile<Element, KEYS> k() const {
      return {start + Q_STAGES * Q_BYTES + k_pipeline.stage * KV_BYTES};
    }
    SmemTile<Element, KEYS> v() const {
      return {start + Q_STAGES * Q_BYTES + (STAGES + v_pipeline.stage) * KV_BYTES};
    }
    // The producer schedules, and passes each work tile to the consumers with its stage of Q.
    WorkTile& work() const {
      return shared_pointer<WorkTile>(v_pipeline.mbarriers + v_pipeline.BYTES)[q_pipeline.stage];
    }

    uint32 start;
    Pipeline<Config, Q_STAGES, true> q_pipeline{start + Q_STAGES * Q_BYTES + 2 * STAGES * KV_BYTES};
    Pipeline<Config, STAGES> k_pipeline{q_pipeline.mbarriers + q_pipeline.BYTES};
    Pipeline<Config, STAGES> v_pipeline{k_pipeline.mbarriers + k_pipeline.BYTES};
  };

  static void load(const Params& params, Producer<Config>& producer, SharedStorage& smem,
                   const WorkTile& work) {
    const Sequence<Config>& sequence = work.sequence;
    {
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
    const int kv_head = work.first_head / params.group_size;
    for (int tile = 0; tile < work.key_tiles; ++tile) {
      const int first = sequence.first_key + work.first_key + tile * KEYS;
      StageLoader(producer, smem.k_pipeline)
          .template load_rows<HEAD_DIM>(smem.k(), params.k, sequence.batch, kv_head, first,
                                        params.k.rows);
      StageLoader(producer, smem.v_pipeline)
          .template load_rows<HEAD_DIM>(smem.v(), params.v, sequence.batch, kv_head, first,
                                        sequence.first_key + sequence.keys);
    }
  }

  static void produce(const Params& params, BlockIndex block, Producer<Config>& producer,
                      SharedStorage smem) {
    for (int number = block.x; number < params.head_groups * params.tiles * params.splits;) {
      if (const WorkTile work(params, number); work.rows > 0) load(params, producer, smem, work);
      if (params.tile_counter != nullptr && threadIdx.x % 32 == 0)
        number = atomicAdd(params.tile_counter, 1);
      number = __shfl_sync(~0U, number, 0) + block.grid_x;
    }
    const StageLoader last(producer, smem.q_pipeline);
    if (threadIdx.x % 32 == 0) smem.work().rows = 0;
  }

  static void mainloop(float (&acc)[HEAD_DIM / 2], OnlineSoftmax<Config>& softmax,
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
  static void check_lengths(const Params& params) {
#pragma unroll 1
    for (int first = 0; first < params.sequences; first += Config::WARPGROUPS * WARPGROUP_THREADS) {
      const int64 length = params.lengths[min(first + int(threadIdx.x), params.sequences - 1)];
      if (length < 0 || length > params.k.rows) params.faults.report(length, params.k.rows);
    }
  }

  static void consume(const Params& params, SharedStorage smem) {
    const int warpgroup = warpgroup_index();
    while (true) {
      smem.q_pipeline.consumer_wait();
      const WorkTile& work = smem.work();
      if (work.rows == 0) return;
      OnlineSoftmax<Config> softmax(params, work);
      float acc[HEAD_DIM / 2] = {};
      if (work.key_tiles > 0) mainloop(acc, softmax, work, smem, warpgroup);
      softmax.store(acc);
      smem.q_pipeline.consumer_release();
    }
  }
};

}  // namespace plait::kernels
