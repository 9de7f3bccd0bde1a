// The GEMM's mainloop for a packed weight, which is A. As in CUTLASS's mixed-input GEMM and in
// Machete, its bytes reach shared memory as they are, and each warp dequantizes a part of its own
// strip into registers while the tensor cores multiply the part before.

#pragma once

#include "backends/cuda/gemm/mainloop.cuh"
#include "backends/cuda/packed/dequantize.cuh"

namespace plait::kernels {

// B's stages, and then a second pipeline whose stages hold one panel of each of the tile's strips.
template <class Traits>
struct PackedStages : OperandStages<Traits> {
  using OfB = OperandStages<Traits>;
  static constexpr int STRIPS = Traits::TILE_M / strip_rows;
  static constexpr int PANEL_BYTES = Traits::layout().panel_bytes();
  static constexpr int BYTES =
      OfB::BYTES + (Traits::PACKED_STAGES * STRIPS * PANEL_BYTES + 1023) / 1024 * 1024;
  static constexpr int MBARRIER_BYTES = OfB::MBARRIER_BYTES + 16 * Traits::PACKED_STAGES;

  PackedStages(uint32 memory, uint32 mbarriers)
      : OfB(memory, mbarriers), panels{mbarriers + OfB::MBARRIER_BYTES} {}
  void initialize() const { OfB::initialize(), panels.initialize(); }

  uint32 panel(int strip) const {
    return this->start + OfB::BYTES + (panels.stage * STRIPS + strip) * PANEL_BYTES;
  }

  Pipeline<Traits, Traits::PACKED_STAGES> panels;
};

template <class Traits>
class PackedMainloop {
  using Accumulators = typename Traits::Accumulators;
  using Unit = Dequantizer<Traits>;
  using Weights = RegisterTile<bfloat16, chunk_columns>;
  static constexpr int TILE_K = Traits::TILE_K, M_ATOMS = Traits::M_ATOMS;

 public:
  using Stages = PackedStages<Traits>;

  // The producer's side: starts to load one K tile, and the panel that begins with it. Past the
  // weight's last strip it loads that one again.
  static void load(Producer<Traits>& producer, Stages& stages, const GemmOperands& gemm,
                   const GemmWorkTile& work, int k_tile, uint32 block) {
    if (const uint32 first = work.first_k + k_tile * TILE_K; first % panel_columns == 0) {
      constexpr PackedLayout layout = Traits::layout();
      const PackedStrips& weight = gemm.packed;
      const uint8* panels = weight.data + int64(work.batch) * weight.strips * weight.strip_bytes +
                            int64(first / panel_columns) * Stages::PANEL_BYTES;
      const int columns = min(panel_columns, weight.in - int(first) + chunk_columns - 1);
      StageLoader(producer, stages.panels)
          .template load_pieces<Stages::STRIPS>(
              stages.panel(0), Stages::PANEL_BYTES,
              [&](int i) {
                return panels + min(work.first[axis_m] / strip_rows + i, weight.strips - 1) *
                                    weight.strip_bytes;
              },
              Traits::IS_RAGGED ? layout.bytes_for(columns) : Stages::PANEL_BYTES);
    }
    StageLoader loader(producer, stages.pipeline);
    load_k_tile<Traits, axis_n>(loader, stages.b(), gemm, work, k_tile, block);
  }

  PackedMainloop(const GemmOperands& gemm, const GemmWorkTile& work, Stages& stages, int m_offset)
      : gemm_(gemm),
        work_(work),
        stages_(stages),
        first_strip_(m_offset / strip_rows + threadIdx.x / 32 % 4) {}

  // As `ConsumerMainloop::run`.
  template <class Epilogue, class AfterLastMma>
  void run(Accumulators& acc, Epilogue& epilogue, const AfterLastMma& after_last_mma) {
    const int end = work_.k_tiles * TILE_K;
    uint32 k = 0;
    // If the loop could run no time at all, the compiler would serialize the wgmmas.
#pragma unroll 1
    do {
      multiply_stretch(acc, k, k + STRETCH == end);
      if (k == end / (2 * STRETCH) * STRETCH) epilogue.prefetch_at_half_k(work_);
    } while ((k += STRETCH) < end);
    after_last_mma();
    epilogue.prefetch_at_last_k(work_);
    TileMma<Traits>::template wait<0>(acc);
    to_release_.consumer_release();
  }

 private:
  // The K of one iteration, all of whose weights are read from shared memory at its start.
  static constexpr int STRETCH = TILE_K * Traits::K_UNROLL, CHUNKS = STRETCH / chunk_columns;
  // The K of one batch of wgmmas. With more than two batches in an iteration, or with two in
  // flight, the compiler serializes them.
  static constexpr int BATCH = STRETCH / 2;

  void multiply_stretch(Accumulators& acc, uint32 k, bool is_last) {
    constexpr PackedLayout layout = Traits::layout();
    const uint32 in_panel = STRETCH == panel_columns ? 0 : k % panel_columns;
    const uint32 first = (work_.first_k + k) / STRETCH * STRETCH;
    if (in_panel == 0) stages_.panels.consumer_wait();
    Unit dequantizers[M_ATOMS][CHUNKS / 2];
    ChunkCodes<Traits> codes[M_ATOMS][CHUNKS];
#pragma unroll
    for (int i = 0; i < M_ATOMS * CHUNKS; ++i) {
      const int atom = i % M_ATOMS, chunk = i / M_ATOMS;
      const uint8* panel = shared_pointer<uint8>(stages_.panel(first_strip_ + 4 * atom));
      codes[atom][chunk].load(panel + layout.bytes_for(in_panel) + chunk * layout.chunk_bytes(),
                              threadIdx.x % 32);
      if (chunk % 2 == 0)
        dequantizers[atom][chunk / 2].read_header(panel, first + chunk * chunk_columns);
    }
#pragma unroll
    for (int column = 0; column < STRETCH; column += BATCH) {
      Weights weights[BATCH / chunk_columns][M_ATOMS];
#pragma unroll
      for (int i = 0; i < BATCH / chunk_columns * M_ATOMS; ++i) {
        const int atom = i % M_ATOMS, chunk = column / chunk_columns + i / M_ATOMS;
        Weights& own = weights[i / M_ATOMS][atom];
        dequantizers[atom][chunk / 2].dequantize(own, codes[atom][chunk], chunk % 2);
        keep_if(own, !Traits::IS_RAGGED || chunk == 0 || first + chunk * chunk_columns < gemm_.k);
      }
      if (column > 0 && (in_panel + STRETCH == panel_columns || is_last))
        stages_.panels.consumer_release();
      if (column % TILE_K == 0) stages_.pipeline.consumer_wait();
      // Another warpgroup fills the gap that this leaves.
      TileMma<Traits>::template wait<0>(acc);
      start(acc, weights, stages_.b().from(0, column % TILE_K));
      if (column % TILE_K == 0 && k + column > 0) to_release_.consumer_release();
      if ((column + BATCH) % TILE_K == 0) stages_.pipeline.advance();
    }
  }

  // A chunk that was not loaded may hold NaN. A branch would serialize the wgmmas.
  static void keep_if(Weights& weights, bool exists) {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      uint32& pair = weights.fragments[i / 4][i % 4];
      pair = exists ? pair : 0;
      fence_operand(pair);
    }
  }

  static void start(Accumulators& acc, const Weights (&a)[BATCH / chunk_columns][M_ATOMS],
                    typename TileMma<Traits>::TileB b) {
    if constexpr (Traits::HAS_WGMMA) {
      for (auto& atom : acc) fence_accumulators<Traits>(atom);
      wgmma_fence();
    }
#pragma unroll
    for (int i = 0; i < BATCH / 16 * M_ATOMS; ++i) {
      const int atom = i % M_ATOMS, step = i / M_ATOMS;
      const auto& fragment = a[step / 4][atom].fragments[step % 4];
      if constexpr (Traits::HAS_WGMMA) {
        Traits::template wgmma<false>(acc[atom], fragment, smem_descriptor<false>(b, 16 * step),
                                      true);
      } else {
        warp_mma<false>(acc[atom], fragment, b, 16 * step, true);
      }
    }
    if constexpr (Traits::HAS_WGMMA) wgmma_commit();
  }

  const GemmOperands& gemm_;
  const GemmWorkTile& work_;
  Stages& stages_;
  // This warp's strip in the block's tile, in its first atom.
  const int first_strip_;
  // The oldest of B's stages that has not been released.
  decltype(Stages::pipeline) to_release_ = stages_.pipeline;
};

}  // namespace plait::kernels
