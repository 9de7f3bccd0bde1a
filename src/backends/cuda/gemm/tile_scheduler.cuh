// The static tile scheduler of the persistent GEMM: each cluster takes every nth tile. Tiles are
// ordered in groups along M, as in CUTLASS's threadblock swizzle and Triton's grouped order, so
// that those in flight share their operands in L2.

#pragma once

#include "backends/cuda/gemm/gemm_traits.cuh"

namespace plait::kernels {

struct GemmWorkTile {
  // The index at an offset into the tile. The last valid index stands in for those past the end.
  int clamped_index(int axis, int offset) const { return min(first[axis] + offset, end[axis] - 1); }

  int batch;
  // Along M and N: where the tile starts, and where the matrix or its group ends.
  int first[2], end[2];
  int first_k, k_tiles;
};

// The producer and each consumer run their own copy, and so see the same tiles.
template <class Traits>
class GemmTileScheduler {
 public:
  GemmTileScheduler(const GemmOperands& gemm, BlockIndex block) : gemm_(gemm), block_(block) {}

  bool next(GemmWorkTile& work) {
    work = {batch_, {0, 0}, {gemm_.extents[axis_m], gemm_.extents[axis_n]}, 0, k_tiles_in(gemm_.k)};
    uint32 in_batch = number_;
    if (Traits::GROUPING == Grouping::by_rows) {
      // Groups differ in size, so `number_` counts from the start of the current one.
      for (;; number_ -= tiles(work, axis_m) * tiles(work, axis_n), ++batch_) {
        if (batch_ == gemm_.batches) return false;
        const GroupRange rows = gemm_.groups[batch_];
        work.batch = batch_, work.first[Traits::ROW_AXIS] = rows.begin,
        work.end[Traits::ROW_AXIS] = rows.end;
        if ((in_batch = number_) < tiles(work, axis_m) * tiles(work, axis_n)) break;
      }
    } else {
      work.batch = number_ / (tiles(work, axis_m) * tiles(work, axis_n));
      if (work.batch >= gemm_.batches) return false;
      in_batch -= work.batch * tiles(work, axis_m) * tiles(work, axis_n);
    }
    if (Traits::GROUPING == Grouping::by_k) {
      const GroupRange k = gemm_.groups[work.batch];
      work.first_k = k.begin, work.k_tiles = k_tiles_in(k.end - k.begin);
    }
    if (Traits::SPLITS > 1) {
      work.first_k = block_.x % Traits::SPLITS * gemm_.split_k;
      work.k_tiles = k_tiles_in(min(gemm_.split_k, gemm_.k - work.first_k));
    }
    const uint32 first_m =
        in_batch / (gemm_.raster_group * tiles(work, axis_n)) * gemm_.raster_group;
    const uint32 height = min(uint32(gemm_.raster_group), tiles(work, axis_m) - first_m);
    const uint32 in_group = in_batch - first_m * tiles(work, axis_n);
    move_to(work, axis_m, first_m + in_group % height);
    // Every other group runs backwards along N, and so starts with the tiles of B still in L2.
    const bool is_reversed = first_m / gemm_.raster_group % 2;
    move_to(work, axis_n,
            is_reversed ? tiles(work, axis_n) - 1 - in_group / height : in_group / height);
    number_ += block_.grid_x / BLOCKS;
    return true;
  }

 private:
  // A cluster either multicasts or splits K.
  static constexpr int BLOCKS = Traits::CLUSTER_SIZE * Traits::SPLITS;

  static int k_tiles_in(uint32 k) {
    constexpr int unrolled = Traits::TILE_K * Traits::K_UNROLL;
    return (k + unrolled - 1) / unrolled * Traits::K_UNROLL;
  }
  static constexpr int cluster_extent(int axis) {
    return axis == Traits::MULTICAST_AXIS ? 1 : Traits::CLUSTER_SIZE;
  }

  // This counts the tiles of a whole cluster as one.
  static uint32 tiles(const GemmWorkTile& work, int axis) {
    const uint32 span = Traits::tile_extent(axis) * cluster_extent(axis);
    return (work.end[axis] - work.first[axis] + span - 1) / span;
  }

  void move_to(GemmWorkTile& work, int axis, int tile) const {
    work.first[axis] +=
        (tile * cluster_extent(axis) + block_.x % cluster_extent(axis)) * Traits::tile_extent(axis);
  }

  const GemmOperands& gemm_;
  const BlockIndex block_;
  uint32 number_ = block_.x / BLOCKS;
  int batch_ = 0;
};

}  // namespace plait::kernels
