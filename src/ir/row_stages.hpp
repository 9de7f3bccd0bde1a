#pragma once

#include "ir/row_program.hpp"

namespace plait::detail {

/// A row program as ordinary programs that run one after another, with the same scalars.
///
/// They pass values through *slots*: the row program's inputs, its outputs, then temporaries.
struct RowStages {
  enum class Style : std::uint8_t {
    /// For whole arrays: a stage that reduces has no other result, and no elements are kept.
    separate,
    /// For a few rows in cache: one stage for each depth, and costly values are kept for later
    /// ones.
    merged,
  };

  /// What becomes of one output of a stage. All but `store` get it in the compute type.
  enum class Use : std::uint8_t { store, row_sum, row_max, column_sum };
  struct Result {
    Use use;
    int slot;
    /// Its number among the stage's outputs.
    int output = 0;
    /// In merged stages, a sum of products gets the factors: that output and the next.
    bool is_product = false;
  };

  struct Stage {
    /// Whether it runs once for each row, not for each element. It then only stores.
    bool is_per_row;
    const Program* program;
    /// The slot of each input.
    std::vector<int> sources;
    /// Those that are stored come first.
    std::vector<Result> results;
  };

  struct Temporary {
    DType dtype;
    Extent extent;
  };

  /// Made on first use.
  static const RowStages& of(const RowProgram& rows, Style style);

  std::vector<Stage> stages;
  std::vector<Temporary> temporaries;
};

}  // namespace plait::detail
