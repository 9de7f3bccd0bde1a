// The parameters of the kernels in `pack.cuh`.

#pragma once

#include "backends/cuda/packed/layout_params.hpp"

namespace plait::kernels {

struct PackParams {
  PackedStrips to;
  /// [experts, out, blocks, bytes].
  const uint8* blocks;
  /// In all the strips.
  int64 panels;
};

struct UnpackParams {
  PackedStrips from;
  const int64* rows;
  int64 count, all_rows;
  /// Null for the parts that are absent.
  uint8* parts[packed_parts];
  Faults faults;
};

}  // namespace plait::kernels
