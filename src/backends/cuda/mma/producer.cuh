// How the producer warp fills a pipeline's stages: by TMA where it can, and otherwise by cp.async.
//
// `Config` has HAS_WGMMA, which also says that there is TMA.

#pragma once

#include "backends/cuda/mma/barriers.cuh"
#include "backends/cuda/mma/cp_async.cuh"
#include "backends/cuda/mma/smem_tile.cuh"
#include "backends/cuda/mma/tma.cuh"

namespace plait::kernels {

// TMA signals a stage's mbarrier itself, but after cp.async the producer has to wait and arrive.
// It puts that off until the next stage's copies are under way.
template <class Config>
struct Producer {
  // Marks the deferred stage full. `Pending` groups of copies were committed after that stage's.
  template <int Pending>
  void commit_deferred() {
    if (deferred_mbarrier == 0) return;
    cp_async_wait<Pending, Config::HAS_WGMMA>();
    mbarrier_arrive(deferred_mbarrier);
    deferred_mbarrier = 0;
  }

  // The "full" mbarrier of the deferred stage, or 0.
  uint32 deferred_mbarrier = 0;
};

// Acquires a pipeline's next stage, starts loads into it, and commits it at the end of its scope.
template <class Config, class Pipeline>
class StageLoader {
 public:
  StageLoader(Producer<Config>& producer, Pipeline& pipeline)
      : producer_(producer), pipeline_(pipeline) {
    // The consumers may need the deferred stage before they can release this one.
    if (producer.deferred_mbarrier != 0 && !pipeline.is_empty())
      producer.template commit_deferred<0>();
    pipeline.producer_acquire();
  }

  ~StageLoader() {
    if (uses_cp_async_) {
      cp_async_commit();
      producer_.template commit_deferred<1>();
      producer_.deferred_mbarrier = pipeline_.full_mbarrier();
    } else {
      mbarrier_arrive(pipeline_.full_mbarrier());
      producer_.template commit_deferred<0>();
    }
    pipeline_.advance();
  }

  // Loads rows from `first` on, with zeros from row `end` on and past the tensor's last column.
  template <int Columns, class Element, int Rows>
  void load_rows(SmemTile<Element, Rows> tile, const GlobalTensor& from, int batch, int head,
                 int first, int end) {
    if constexpr (Config::HAS_WGMMA) {
      if (from.has_tensor_map && (first + Rows <= end || end == from.rows)) {
        return load_by_tma<Columns, 1>(tile, from, {batch, head, first, 0}, 0);
      }
    }
    const Element* start = from.row<Element>(batch, head, first);
    gather_rows<Columns>(tile, from, end - first,
                         [&](int row) { return start + row * from.row_stride; });
  }

  // Loads the tile at a coordinate, with zeros outside the tensor. If `Multicast` blocks of a
  // cluster want the same tile, each loads a share of its rows for all; `block` tells them apart.
  template <int Columns, int Multicast, class Element, int Rows>
  void load_tile(SmemTile<Element, Rows> tile, const GlobalTensor& from, TensorCoordinate at,
                 uint32 block) {
    if constexpr (Config::HAS_WGMMA) {
      load_by_tma<Columns, Multicast>(tile, from, at, block);
    } else {
      const Element* start = from.row<Element>(at.batch, at.head, at.row) + at.column;
      gather_rows<Columns>(
          tile, from, from.rows - at.row, [&](int i) { return start + i * from.row_stride; },
          at.column);
    }
  }

  // Loads the first `count` rows from wherever `address(row)` says, and zeros the others.
  template <int Columns, class Element, int Rows, class Address>
  void gather_rows(SmemTile<Element, Rows> tile, const GlobalTensor& from, int count,
                   const Address& address, int column = 0) {
    uses_cp_async_ = true;
#pragma unroll(Config::HAS_WGMMA ? 1 : 4)
    for (int row = threadIdx.x % 32 / 8; row < Rows; row += 4) {
      const Element* source = address(row);
#pragma unroll
      for (int panel = 0; panel < Columns / PANEL_WIDTH<Element>; ++panel) {
        const int chunk = 8 * panel + threadIdx.x % 8;
        const bool exists = row < count && column + chunk * CHUNK<Element> < from.columns;
        cp_async(tile.at(row, chunk),
                 exists ? source + chunk * CHUNK<Element> : static_cast<const Element*>(from.data),
                 exists);
      }
    }
  }

  // This thread alone loads one chunk, or zeros if it does not exist.
  void load_chunk(uint32 to, const void* from, bool exists) {
    uses_cp_async_ = true;
    cp_async(to, from, exists);
  }

  // Loads contiguous bytes. All three numbers are multiples of 16.
  void load_bytes(uint32 to, const void* from, int bytes) {
    if constexpr (Config::HAS_WGMMA) {
      if (threadIdx.x % 32 != 0) return;
      mbarrier_expect_tx(pipeline_.full_mbarrier(), bytes);
      tma_load_bytes(to, from, bytes, pipeline_.full_mbarrier());
    } else {
      uses_cp_async_ = true;
      for (int i = threadIdx.x % 32; i < bytes / 16; i += 32)
        cp_async(to + 16 * i, static_cast<const uint8*>(from) + 16 * i, true);
    }
  }

  // Loads `Count` pieces of `bytes` each, `pitch` apart, from wherever `address(piece)` says.
  template <int Count, class Address>
  void load_pieces(uint32 to, int pitch, const Address& address, int bytes) {
    if constexpr (Config::HAS_WGMMA) {
      if (threadIdx.x % 32 != 0) return;
      mbarrier_expect_tx(pipeline_.full_mbarrier(), Count * bytes);
#pragma unroll
      for (int i = 0; i < Count; ++i)
        tma_load_bytes(to + i * pitch, address(i), bytes, pipeline_.full_mbarrier());
    } else {
#pragma unroll 1
      for (int i = 0; i < Count; ++i) load_bytes(to + i * pitch, address(i), bytes);
    }
  }

 private:
  template <int Columns, int Multicast, class Element, int Rows>
  void load_by_tma(SmemTile<Element, Rows> tile, const GlobalTensor& from, TensorCoordinate at,
                   uint32 block) {
    if (threadIdx.x % 32 != 0) return;
    mbarrier_expect_tx(pipeline_.full_mbarrier(), Rows * Columns * sizeof(Element));
    const int row = block % Multicast * (Rows / Multicast);
    // With the 64-byte swizzle, two rows take the room of one.
    constexpr bool is_narrow = Columns < PANEL_WIDTH<Element>;
#pragma unroll
    for (int panel = 0; panel < Columns; panel += PANEL_WIDTH<Element>) {
      tma_load<Multicast>(tile.from(is_narrow ? row / 2 : row, panel).address, from,
                          {at.batch, at.head, at.row + row, at.column + panel},
                          pipeline_.full_mbarrier());
    }
  }

  Producer<Config>& producer_;
  Pipeline& pipeline_;
  bool uses_cp_async_ = false;
};

}  // namespace plait::kernels
