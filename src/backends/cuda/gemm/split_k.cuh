// Split-K within a cluster, for a product with too few tiles to occupy the GPU. Each of SPLITS
// blocks multiplies a part of K. The others send their sums to the shared memory of the first,
// which adds them in order and runs the epilogue. Each cluster has only one tile.

#pragma once

#include "backends/cuda/gemm/gemm_traits.cuh"
#include "backends/cuda/mma/barriers.cuh"
#include "backends/cuda/mma/warpgroup.cuh"

namespace plait::kernels {

template <class Traits>
struct SplitK {
  static constexpr int THREADS = Traits::WARPGROUPS * WARPGROUP_THREADS;
  static constexpr int VECTORS = Traits::M_ATOMS * Traits::ATOM_ACCUMULATORS / 4;
  static constexpr int BYTES = (Traits::SPLITS - 1) * THREADS * VECTORS * 16;

  // One thread calls this, before a barrier of the whole cluster.
  void initialize() const {
    if constexpr (Traits::SPLITS > 1) {
      mbarrier_init(mbarrier, 1);
      mbarrier_expect_tx(mbarrier, BYTES);
      mbarrier_arrive(mbarrier);
    }
  }

  // Whether this block has the tile's sums afterwards.
  bool gather(typename Traits::Accumulators& acc, BlockIndex block) const {
    if constexpr (Traits::SPLITS > 1) {
      const auto four = [&](int i) { return acc[i % Traits::M_ATOMS] + i / Traits::M_ATOMS * 4; };
      if (const int split = block.x % Traits::SPLITS; split != 0) {
#pragma unroll
        for (int i = 0; i < VECTORS; ++i) send(place(split, i), four(i));
        return false;
      }
      mbarrier_wait(mbarrier, 0);
#pragma unroll
      for (int i = 0; i < VECTORS * (Traits::SPLITS - 1); ++i) {
        const auto sent = *shared_pointer<Vector<float, 4>>(place(1 + i / VECTORS, i % VECTORS));
        for (int j = 0; j < 4; ++j) four(i % VECTORS)[j] += sent.lanes[j];
      }
      // The epilogue overwrites what was sent.
      named_barrier_sync(Traits::PING_PONG_BARRIER, THREADS);
    }
    return true;
  }

  uint32 memory, mbarrier;

 private:
  uint32 place(int split, int vector) const {
    return memory + (((split - 1) * VECTORS + vector) * THREADS + threadIdx.x) * 16;
  }

  void send(uint32 to, const float* four) const {
    asm volatile(
        "{ .reg .b32 to, done; mapa.shared::cluster.u32 to, %0, 0; mapa.shared::cluster.u32 done, "
        "%1, 0; "
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {%2, %3, %4, %5}, "
        "[done]; }" ::"r"(to),
        "r"(mbarrier), "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3])
        : "memory");
  }
};

}  // namespace plait::kernels
