#pragma once

// The kernel that packs a tile. It knows no format: a plan tells it where each bit goes.

#include <vector>

#include "backends/cpu/packed/layout.hpp"

namespace plait::detail::cpu {

/// Takes some bits of a word of a row's blocks to their places in a cell.
struct BitMove {
  /// It counts from the start of the period.
  std::uint32_t word;
  /// The word is rotated left, and then masked.
  std::uint32_t rotation;
  std::uint32_t mask;
};

/// How a *period* of a few blocks, which are whole words and fill whole cells, is packed.
struct PackPlan {
  struct Cell {
    /// How many of the part's next moves fill it.
    std::uint32_t moves;
    /// The moved bits are XORed into this.
    std::uint32_t flips;
  };
  struct Part {
    std::vector<Cell> cells;
    std::vector<BitMove> moves;
  };

  std::int64_t period_words;
  PerPart<Part> parts;
};

/// Packs `rows` contiguous rows of `row_bytes` as one tile of a weight. Missing rows have zeros for
/// their blocks.
using PackKernel = void (*)(const PackPlan& plan, const TileLayout& layout, const std::byte* blocks,
                            std::int64_t rows, std::int64_t row_bytes, std::int64_t tile,
                            std::byte* weight);

PackKernel pack_kernel();

}  // namespace plait::detail::cpu
