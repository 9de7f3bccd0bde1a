#pragma once

#include "backends/cuda/gemm/problem.hpp"

namespace plait::detail::cuda {

/// How `gemm.cuh` divides a problem. Most fields are constants that `gemm_traits.cuh` describes.
struct GemmPlan {
  /// The plan that a cost model expects to take the least time.
  static GemmPlan choose(const CudaBackend& backend, const GemmProblem& problem);

  /// The M and N of one block's tile.
  std::array<int, 2> tile() const { return {64 * m_atoms * (ping_pong ? 1 : warpgroups), tile_n}; }

  /// The M and N of a cluster's tiles together.
  std::array<int, 2> cluster_tile() const {
    std::array extents = tile();
    extents[1 - multicast_axis] *= cluster_size;
    return extents;
  }

  bool has_tma_epilogue() const { return store_stages > 0; }

  int warpgroups = 1;
  int m_atoms = 1;
  int tile_n = 64;
  int n_slices = 1;
  bool ping_pong = false;
  int cluster_size = 1;
  int multicast_axis = kernels::axis_n;
  int blocks_per_sm = 1;
  bool a_swizzle_64b = false;
  bool swap_ab = false;
  bool has_wgmma = false;
  int splits = 1;
  int split_k = 0;
  int packed_stages = 0;
  int store_stages = 0;
  int tma_input = 0;
  int prefetch_depth = 0;
  int stages = 0;
  int shared_bytes = 0;
  int raster_group = 1;
  /// The size of the grid.
  std::int64_t blocks = 0;
};

/// The tile shapes that suit a packed weight and so many rows for each matrix, the fastest first.
std::vector<GemmPlan> rank_packed_shapes(const CudaBackend& backend, const GemmProblem& problem,
                                         std::int64_t rows);

}  // namespace plait::detail::cuda
