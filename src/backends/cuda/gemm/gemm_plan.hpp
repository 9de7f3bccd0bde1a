#pragma once

#include "backends/cuda/gemm/product.hpp"

namespace plait::detail::cuda {

/// How `gemm.cuh` divides a product. The fields are its constants.
struct GemmPlan {
  /// The plan that should take the least time.
  static GemmPlan choose(const CudaBackend& backend, const Product& product);

  std::array<int, 2> lines_in_tile() const {
    return {64 * blocks * (take_turns ? 1 : teams), columns};
  }

  /// The lines of a cluster's tiles together.
  std::array<int, 2> spans() const {
    std::array lines = lines_in_tile();
    lines[1 - shared_side] *= cluster;
    return lines;
  }

  int teams = 1;
  int blocks = 1;
  int columns = 64;
  int parts = 1;
  bool take_turns = false;
  int cluster = 1;
  int shared_side = 1;
  int residents = 1;
  bool halves = false;
  bool swaps = false;
  bool has_wgmma = false;
  /// A team's buffers in `gemm_boxes.cuh`, or 0 for `gemm_pieces.cuh`.
  int buffers = 0;
  int staged = 0;
  int ahead = 0;
  int stages = 0;
  int shared_bytes = 0;
  int band = 1;
  /// The blocks that are launched.
  std::int64_t grid = 0;
};

}  // namespace plait::detail::cuda
