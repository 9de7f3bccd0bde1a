// A persistent, warp-specialized GEMM with a fused epilogue, after CUTLASS's cooperative and
// ping-pong kernels for Hopper: TMA with multicast feeds wgmma through an mbarrier pipeline. On
// Ampere the same structure runs on cp.async and mma.sync. It is also the grouped GEMM, the 2:4
// sparse GEMM, the block-scaled FP8 GEMM and the mixed-input GEMM of packed weights.
//
// `gemm_traits.cuh` lists what `Config` has. With clusters, `block.x % CLUSTER_SIZE` must be the
// block's rank in its cluster.

#pragma once

#include "backends/cuda/gemm/mainloop.cuh"
#include "backends/cuda/gemm/packed_mainloop.cuh"
#include "backends/cuda/gemm/split_k.cuh"
#include "backends/cuda/gemm/tma_epilogue.cuh"
#include "backends/cuda/gemm/vectorized_epilogue.cuh"
#include "backends/cuda/mma/warp_specialization.cuh"

namespace plait::kernels {

template <class Traits, bool UsesTma = (Traits::STORE_STAGES > 0)>
struct EpilogueOf {
  using Type = TmaEpilogue<Traits>;
};
template <class Traits>
struct EpilogueOf<Traits, false> {
  using Type = VectorizedEpilogue<Traits>;
};

template <class Traits, bool IsPacked = Traits::IS_PACKED>
struct MainloopOf {
  using Type = PackedMainloop<Traits>;
};
template <class Traits>
struct MainloopOf<Traits, false> {
  using Type = ConsumerMainloop<Traits>;
};

template <class Config>
class GemmKernel {
 public:
  using Params = GemmParams<typename Config::Epilogue>;
  static constexpr int THREADS = SPECIALIZED_THREADS<Config>;
  static constexpr int MIN_BLOCKS = Config::BLOCKS_PER_SM;

  static void run(const Params& params, BlockIndex block, uint8* shared) {
    const SharedStorage smem{first_tile_address(shared)};
    if (threadIdx.x == 0) {
      for (int i = 0; i < Config::WARPGROUPS; ++i) mbarrier_init(smem.epilogue_mbarrier(i), 1);
      smem.stages.initialize();
      smem.split.initialize();
    }
    cluster_sync<Config::CLUSTER_SIZE * Config::SPLITS>();
    wait_for_earlier_kernels();
    specialize_warps<Traits>(
        [&](Producer<Traits>& producer) { produce(params.gemm, block, producer, smem.stages); },
        [&] { consume(params, block, smem); });
  }

 private:
  using Traits = GemmTraits<Config>;
  using Epilogue = typename EpilogueOf<Traits>::Type;
  using Mainloop = typename MainloopOf<Traits>::Type;
  using Stages = typename Mainloop::Stages;

  // The stages, each warpgroup's memory for its epilogue, which first holds the other splits' sums,
  // and then the mbarriers. `GemmPlan` computes the size.
  struct SharedStorage {
    uint32 epilogue_memory(int warpgroup) const {
      return start + Stages::BYTES + warpgroup * Epilogue::BYTES;
    }
    uint32 epilogue_mbarrier(int warpgroup) const {
      return mbarriers() + Stages::MBARRIER_BYTES + 8 * warpgroup;
    }
    uint32 mbarriers() const {
      return epilogue_memory(0) + max(Config::WARPGROUPS * Epilogue::BYTES, SplitK<Traits>::BYTES);
    }

    uint32 start;
    Stages stages{start, mbarriers()};
    SplitK<Traits> split{epilogue_memory(0), epilogue_mbarrier(Config::WARPGROUPS)};
  };

  static void produce(const GemmOperands& gemm, BlockIndex block, Producer<Traits>& producer,
                      Stages stages) {
    GemmTileScheduler<Traits> scheduler(gemm, block);
    for (GemmWorkTile work; scheduler.next(work);) {
#pragma unroll 1
      for (int k_tile = 0; k_tile < work.k_tiles; ++k_tile)
        Mainloop::load(producer, stages, gemm, work, k_tile, block.x);
    }
    stages.pipeline.producer_tail();
  }

  static void consume(const Params& params, BlockIndex block, SharedStorage smem) {
    constexpr bool ping_pong = Config::PING_PONG;
    auto& pipeline = smem.stages.pipeline;
    const int warpgroup = Config::WARPGROUPS > 1 ? warpgroup_index() : 0;
    Epilogue epilogue(params, warpgroup, smem.epilogue_memory(warpgroup),
                      smem.epilogue_mbarrier(warpgroup));
    const int m_offset = ping_pong ? 0 : 64 * Config::M_ATOMS * warpgroup;
    // In ping-pong, named barriers make the two warpgroups' mainloops alternate.
    const auto let_other_start = [&] {
      if (ping_pong)
        named_barrier_arrive(Traits::PING_PONG_BARRIER + 1 - warpgroup, 2 * WARPGROUP_THREADS);
    };
    GemmTileScheduler<Traits> scheduler(params.gemm, block);
    GemmWorkTile work;
    for (uint32 count = 0; scheduler.next(work); ++count) {
      if (ping_pong && count % 2 != warpgroup) {
        pipeline.skip(work.k_tiles);
        continue;
      }
      if (ping_pong && count > 0)
        named_barrier_sync(Traits::PING_PONG_BARRIER + warpgroup, 2 * WARPGROUP_THREADS);
      work.first[axis_m] += m_offset;
      // A warpgroup whose share lies outside the matrix must still release the stages.
      const bool is_outside =
          work.first[axis_m] >= work.end[axis_m] || work.first[axis_n] >= work.end[axis_n];
      if (is_outside && !Traits::IS_PACKED) {
#pragma unroll 1
        for (int k_tile = 0; k_tile < work.k_tiles; ++k_tile)
          pipeline.consumer_wait(), pipeline.consumer_release();
        let_other_start();
        continue;
      }
      typename Traits::Accumulators acc = {};
      Mainloop(params.gemm, work, smem.stages, m_offset).run(acc, epilogue, let_other_start);
      if (smem.split.gather(acc, block)) epilogue.run(work, acc);
    }
    epilogue.drain();
  }
};

}  // namespace plait::kernels
