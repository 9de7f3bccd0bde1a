// The GEMM's mainloop over K: the producer's loads of A and B into the pipeline, and a consumer
// warpgroup's products of them.

#pragma once

#include "backends/cuda/gemm/block_scales.cuh"
#include "backends/cuda/gemm/tile_mma.cuh"
#include "backends/cuda/mma/pipeline.cuh"
#include "backends/cuda/mma/producer.cuh"

namespace plait::kernels {

// The pipeline's stages in shared memory, and one thread's position in them.
template <class Traits>
struct OperandStages {
  static constexpr int A_BYTES =
      Traits::IS_PACKED ? 0 : Traits::TILE_M * Traits::A_TILE_K * sizeof(typename Traits::ElementA);
  static constexpr int B_BYTES =
      Traits::TILE_N * Traits::TILE_K * sizeof(typename Traits::ElementB);
  static constexpr int BYTES = Traits::STAGES * (A_BYTES + B_BYTES);

  typename TileMma<Traits>::TileA a() const {
    return {start + pipeline.stage * (A_BYTES + B_BYTES)};
  }
  typename TileMma<Traits>::TileB b() const { return {a().address + A_BYTES}; }

  // The mbarriers of all pipelines.
  static constexpr int MBARRIER_BYTES = 16 * Traits::STAGES;

  OperandStages(uint32 memory, uint32 mbarriers) : start(memory), pipeline{mbarriers} {}
  void initialize() const { pipeline.initialize(); }

  uint32 start;
  Pipeline<Traits, Traits::STAGES, !Traits::HAS_WGMMA, Traits::CLUSTER_SIZE,
           Traits::WARPGROUPS_PER_TILE>
      pipeline;
};

// Starts to load one K tile of A or of B.
template <class Traits, int Axis, class Loader, class Tile>
inline void load_k_tile(Loader& loader, Tile tile, const GemmOperands& gemm,
                        const GemmWorkTile& work, int k_tile, uint32 block) {
  constexpr bool is_mn_major = Axis == axis_m ? Traits::A_IS_M_MAJOR : Traits::B_IS_N_MAJOR;
  constexpr int stored_k = Axis == axis_m ? Traits::A_TILE_K : Traits::TILE_K;
  constexpr int columns = is_mn_major ? Traits::tile_extent(Axis) : stored_k;
  const GlobalTensor& from = gemm.operands[Axis];
  const int mn = work.first[Axis], k = work.first_k + k_tile * stored_k;
  loader.template load_tile<columns, Axis == Traits::MULTICAST_AXIS ? Traits::CLUSTER_SIZE : 1>(
      tile, from,
      {from.batch_stride != 0 ? work.batch : 0, 0, is_mn_major ? k : mn, is_mn_major ? mn : k},
      block);
}

// Accumulates a warpgroup's share of one tile. `work` starts at the warpgroup's first row, which is
// `m_offset` into the block's tile.
template <class Traits>
class ConsumerMainloop {
  using Mma = TileMma<Traits>;
  using Metadata = typename Mma::Metadata;
  using Accumulator = typename Traits::Accumulator;
  using Accumulators = typename Traits::Accumulators;
  static constexpr int M_ATOMS = Traits::M_ATOMS, N_SLICES = Traits::N_SLICES,
                       K_UNROLL = Traits::K_UNROLL;

 public:
  using Stages = OperandStages<Traits>;

  // The producer's side: starts to load one K tile.
  static void load(Producer<Traits>& producer, Stages& stages, const GemmOperands& gemm,
                   const GemmWorkTile& work, int k_tile, uint32 block) {
    StageLoader loader(producer, stages.pipeline);
    load_k_tile<Traits, axis_m>(loader, stages.a(), gemm, work, k_tile, block);
    load_k_tile<Traits, axis_n>(loader, stages.b(), gemm, work, k_tile, block);
  }

  ConsumerMainloop(const GemmOperands& gemm, const GemmWorkTile& work,
                   OperandStages<Traits>& stages, int m_offset)
      : gemm_(gemm), work_(work), stages_(stages), m_offset_(m_offset), scales_(gemm, work) {}

  // Calls `after_last_mma` once the last K tile is under way, and lets the epilogue prefetch.
  template <class Epilogue, class AfterLastMma>
  void run(Accumulators& acc, Epilogue& epilogue, const AfterLastMma& after_last_mma) {
#pragma unroll
    for (int i = 0; i < K_UNROLL * M_ATOMS; ++i)
      prefetch_masks(sparsity_[i / M_ATOMS], i % M_ATOMS, i / M_ATOMS);
#pragma unroll 1
    for (int first = 0; first < work_.k_tiles; first += K_UNROLL) {
#pragma unroll
      for (int i = 0; i < K_UNROLL; ++i) multiply_k_tile(acc, sparsity_[i], first + i);
      if (first == work_.k_tiles / (2 * K_UNROLL) * K_UNROLL) epilogue.prefetch_at_half_k(work_);
    }
    after_last_mma();
    epilogue.prefetch_at_last_k(work_);
    if constexpr (OVERLAPS_K_TILES) {
      Mma::template wait<0>(acc);
      if (work_.k_tiles > 0) to_release_.consumer_release();
    }
  }

 private:
  // Whether a K tile's wgmmas are issued before those of the tile before it have ended.
  static constexpr bool OVERLAPS_K_TILES = Traits::HAS_WGMMA && !Traits::PROMOTES;

  // Masks are loaded K_UNROLL tiles ahead, and converted to metadata when their tile comes.
  struct Sparsity {
    Metadata masks[M_ATOMS], metadata[M_ATOMS] = {};
  };

  typename Mma::TileA a_from(int atom) const {
    return Mma::from_m(stages_.a(), m_offset_ + 64 * atom);
  }

  void prefetch_masks(Sparsity& sparsity, int atom, int k_tile) {
    if constexpr (Traits::IS_SPARSE) {
      // The 64-bit part of the address is uniform across the warpgroup, which saves registers.
      const uint32* uniform =
          gemm_.masks + work_.first[axis_m] * gemm_.mask_m_stride + k_tile * gemm_.mask_k_stride;
      const uint32 row =
          work_.clamped_index(axis_m, 64 * atom + Metadata::row()) - work_.first[axis_m];
      const uint32* words = uniform + (row * uint32(gemm_.mask_m_stride) + Metadata::word(0));
#pragma unroll
      for (int i = 0; i < Metadata::WORDS; ++i) {
        sparsity.masks[atom].words[i] = 0;
        if (k_tile * Traits::TILE_K + 32 * Metadata::word(i) >= gemm_.k) continue;
        asm volatile("ld.global.L2::256B.u32 %0, [%1];"
                     : "=r"(sparsity.masks[atom].words[i])
                     : "l"(words + 2 * i));
      }
    }
  }

  void multiply_k_tile(Accumulators& acc, Sparsity& sparsity, int k_tile) {
#pragma unroll
    for (int atom = 0; atom < M_ATOMS * Traits::IS_SPARSE; ++atom) {
      sparsity.metadata[atom] = sparsity.masks[atom].as_positions();
      // If the conversion moved in among the wgmmas, the compiler would serialize them.
      for (uint32& word : sparsity.metadata[atom].words) fence_operand(word);
    }
    stages_.pipeline.consumer_wait();
    if constexpr (Traits::PROMOTES) {
#pragma unroll
      for (int i = 0; i < M_ATOMS * N_SLICES; ++i)
        multiply_and_promote(acc[i / N_SLICES], sparsity, k_tile, i / N_SLICES, i % N_SLICES);
    } else {
      Mma::start(acc, a_from(0), stages_.b(), sparsity.metadata, true);
#pragma unroll
      for (int atom = 0; atom < M_ATOMS; ++atom) prefetch_masks(sparsity, atom, k_tile + K_UNROLL);
      Mma::template wait<OVERLAPS_K_TILES>(acc);
      if (!OVERLAPS_K_TILES || k_tile > 0) to_release_.consumer_release();
      stages_.pipeline.advance();
    }
  }

  // FP8 tensor cores accumulate with about 14 bits, so they sum only one K tile, and the CUDA cores
  // add that to the total: DeepSeek-V3's two-level accumulation.
  void multiply_and_promote(Accumulator (&acc)[Traits::ATOM_ACCUMULATORS], Sparsity& sparsity,
                            int k_tile, int atom, int slice) {
    constexpr int count = Traits::ATOM_ACCUMULATORS / N_SLICES;
    Accumulator partial[1][count];
    Mma::start(partial, a_from(atom), stages_.b().from(slice * Traits::TILE_N / N_SLICES),
               sparsity.metadata + atom, false);
    typename BlockScales<Traits>::Combined scales;
    if constexpr (Traits::HAS_BLOCK_SCALES) scales = scales_.next(k_tile, atom, slice);
    prefetch_masks(sparsity, atom, k_tile + K_UNROLL);
    Mma::template wait<0>(partial);
    if (atom == M_ATOMS - 1 && slice == N_SLICES - 1) stages_.pipeline.consumer_release();
#pragma unroll
    for (int i = 0; i < count; ++i) {
      Accumulator& sum = acc[slice * count + i];
      sum = Traits::HAS_BLOCK_SCALES
                ? Accumulator(fmaf(partial[0][i], scales.of_accumulator(i), sum))
                : sum + partial[0][i];
    }
  }

  const GemmOperands& gemm_;
  const GemmWorkTile& work_;
  OperandStages<Traits>& stages_;
  const int m_offset_;
  // The oldest stage that has not been released.
  decltype(OperandStages<Traits>::pipeline) to_release_ = stages_.pipeline;
  Sparsity sparsity_[K_UNROLL];
  BlockScales<Traits> scales_;
};

}  // namespace plait::kernels
