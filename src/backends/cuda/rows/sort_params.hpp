// The parameter of `sort.cuh`.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

enum class SortStage : uint8 {
  /// Sorts several short rows in each block.
  bitonic,
  /// Runs every radix pass on a row that fits in one tile.
  block_radix,
  /// The first half of a radix pass over longer rows: each tile's histogram of digits.
  count_digits,
  /// The second half, after a prefix sum of the histograms.
  move_by_digit,
};

inline constexpr int radix_bits = 8;

template <class Element = void, class Index = void>
struct SortParams {
  const Element* elements = nullptr;
  /// Null in the first pass, when each element is at its own position.
  const Index* positions = nullptr;
  Element* moved_elements = nullptr;
  Index* moved_positions = nullptr;
  /// If it is set, the positions go here and nothing else is moved.
  int64* result = nullptr;
  /// [rows, digits, tiles]: counts, and then their inclusive prefix sums.
  Index* histograms = nullptr;
  int64 rows = 0, length = 0, tiles = 1;
  /// The digit's lowest bit. For `block_radix` it is the bits of a key, and for `bitonic` the
  /// logarithm of the padded length.
  int64 shift = 0;
  /// All ones for a descending order.
  uint64 flipped = 0;
};

}  // namespace plait::kernels
