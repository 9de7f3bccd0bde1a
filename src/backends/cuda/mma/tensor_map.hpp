#pragma once

#include "backends/cuda/runtime/backend.hpp"

namespace plait::detail::cuda {

/// `Matrices` in `pipeline.cuh`.
struct alignas(64) Matrices {
  std::array<std::uint64_t, 16> map;
  const void* data;
  std::int64_t batch_step, head_step, row_step;
  int rows, columns;
  int has_map;
};

/// Whether x's last axis is whole, aligned chunks of 16 bytes.
bool is_in_chunks(const Array& x);
/// x if it is so, or else a copy padded with zeros to a multiple of `row_bytes`.
Array in_chunks(CudaBackend& backend, const Array& x, const char* function, int row_bytes = 16);

/// Describes [batch, heads, rows, columns] from `in_chunks`. The copy engine moves `tile_rows` at
/// once, unless that is 0, and 128 bytes of each or half that.
Matrices describe_matrices(const Array& x, int tile_rows, const char* function,
                           bool halves = false);

/// Blocks of `BLOCK_THREADS` in `pipeline.cuh`.
LaunchShape pipelined(std::int64_t blocks, int teams, bool has_wgmma, int shared_bytes);

}  // namespace plait::detail::cuda
