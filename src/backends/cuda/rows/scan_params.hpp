// The parameter of `scan.cuh`.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

template <class Total = void>
struct ScanParams {
  const Total* input;
  Total* output;
  int64 rows, length;
  /// The tiles in a row.
  int64 tiles;
  /// How many tiles the scanning is behind the totalling.
  int64 lag;
  /// They start as zeros. For each row, a slot for each tile and then for each group of tiles.
  volatile uint64* slots;
};

}  // namespace plait::kernels
