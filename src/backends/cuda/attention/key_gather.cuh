// How `forward.cuh` loads a tile of K or V that TMA cannot: one that lies in several pages, or in a
// narrower type than the tensor cores take. A whole warpgroup does it, 16 rows of a panel at a
// time.
//
// `Config` is that of `forward.cuh`.

#pragma once

#include "backends/cuda/attention/sequence.cuh"
#include "backends/cuda/attention/widen.cuh"
#include "backends/cuda/mma/producer.cuh"
#include "backends/cuda/mma/warpgroup.cuh"

namespace plait::kernels {

template <class Config>
class KeyGather {
  using Element = typename Config::Element;
  using Tile = SmemTile<Element, Config::TILE_KEYS>;
  static constexpr int BANDS = Config::TILE_KEYS / SMALLEST_PAGE;

 public:
  // For the tile from `first_key` on. Keys before `begin` or past the sequence become zeros.
  KeyGather(const AttentionParams& params, const Sequence<Config>& sequence, int kv_head,
            int first_key, int begin)
      : sequence_(sequence), kv_head_(kv_head), first_key_(first_key), begin_(begin) {
    const int key = first_key + threadIdx.x % BANDS * SMALLEST_PAGE;
    if (key < sequence.end())
      page_ = checked_page<Config>(params, page_entry<Config>(params, sequence.number, key));
  }

  // Fills the pipeline's next stage, which is `tile`.
  template <class Stored, int Columns, class Pipeline>
  void load(Producer<Config>& producer, Pipeline& pipeline, Tile tile,
            const GlobalTensor& from) const {
    constexpr int panels = Columns / PANEL_WIDTH<Element>;
    if constexpr (IS_SAME<Stored, Element>) {
      StageLoader loader(producer, pipeline);
      for_each_chunk<Stored, panels>(from, [&](int band, int panel, const Stored* at, bool exists) {
        loader.load_chunk(address(tile, band, panel), at, exists);
      });
    } else {
      // The loads are under way while the stage is still in use.
      using Narrow = Vector<uint32, CHUNK<Element> * sizeof(Stored) / 4>;
      Narrow chunks[BANDS][panels];
      for_each_chunk<Stored, panels>(from, [&](int band, int panel, const Stored* at, bool exists) {
        chunks[band][panel] = exists ? *reinterpret_cast<const Narrow*>(at) : Narrow{};
      });
      const StageLoader loader(producer, pipeline);
#pragma unroll
      for (int i = 0; i < BANDS * panels; ++i)
        store_widened<Stored>(address(tile, i / panels, i % panels),
                              chunks[i / panels][i % panels]);
      fence_async_proxy<Config::HAS_WGMMA>();
    }
  }

 private:
  static int own_row() { return threadIdx.x % WARPGROUP_THREADS / 8; }
  static int own_chunk() { return threadIdx.x % 8; }
  static uint32 address(Tile tile, int band, int panel) {
    return tile.from(band * SMALLEST_PAGE, panel * PANEL_WIDTH<Element>).at(own_row(), own_chunk());
  }

  // Calls `visit(band, panel, source, exists)` for this thread's chunks of the tile.
  template <class Stored, int Panels, class Visit>
  void for_each_chunk(const GlobalTensor& from, const Visit& visit) const {
#pragma unroll
    for (int band = 0; band < BANDS; ++band) {
      const int key = first_key_ + band * SMALLEST_PAGE + own_row();
      const int page = Config::IS_PAGED ? __shfl_sync(~0U, page_, band) : 0;
      const Stored* row = sequence_.template key_row<Stored>(from, page, kv_head_, key);
#pragma unroll
      for (int panel = 0; panel < Panels; ++panel) {
        const int column = panel * PANEL_WIDTH<Element> + own_chunk() * CHUNK<Element>;
        visit(band, panel, row + column,
              key >= begin_ && key < sequence_.end() && column < from.columns);
      }
    }
  }

  template <class Stored, int Words>
  static void store_widened(uint32 to, const Vector<uint32, Words>& narrow) {
    constexpr int pairs = CHUNK<Element> / 2, pair_bits = 16 * sizeof(Stored);
    Vector<ElementPair<Element>, pairs> wide;
#pragma unroll
    for (int i = 0; i < pairs; ++i) {
      wide.lanes[i] = widen<Element>(
          ElementPair<Stored>{narrow.lanes[i * pair_bits / 32] >> (i * pair_bits % 32)});
    }
    const auto words = bitcast<Vector<uint32, 4>>(wide);
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words.lanes[0]),
                 "r"(words.lanes[1]), "r"(words.lanes[2]), "r"(words.lanes[3])
                 : "memory");
  }

  const Sequence<Config>& sequence_;
  const int kv_head_, first_key_, begin_;
  // Lane i has the page of band i.
  int page_ = 0;
};

}  // namespace plait::kernels
