#pragma once

// The inner loops of attention, all in `float32`. Scores are kept transposed, with a row for each
// key and a column for each query, so that the softmax works on whole vectors of queries.

#include <cstddef>
#include <cstdint>

namespace plait::detail::cpu {

/// The most queries in a tile, which is also the step between rows that have a column for each.
inline constexpr std::int64_t tile_queries = 64;

/// A matrix that is only read.
struct Factor {
  const float* data;
  std::int64_t row_step;
  std::int64_t column_step = 1;

  Factor transposed() const { return {data, column_step, row_step}; }
};

/// Scratch memory with contiguous rows, and room to round both sizes up to whole vectors.
struct Block {
  float* data;
  std::int64_t step;

  float* row(std::int64_t i) const { return data + i * step; }
  operator Factor() const { return {data, step}; }
};

/// Rows that will be needed next. A product fetches them a few at a time, between its panels.
struct RowsAhead {
  const std::byte* first = nullptr;
  std::int64_t rows = 0;
  std::int64_t row_bytes = 0;
  std::int64_t step_bytes = 0;
};

/// c [m, n] is set to, or with `adds` increased by, a [m, k] times b [k, n].
struct TileProduct {
  Factor a;
  Factor b;
  Block c;
  std::int64_t m, n, k;
  bool adds = false;
  RowsAhead lookahead{};
};

/// A tile's scores, or something of their shape.
struct ScoreTile {
  float* data;
  std::int64_t keys;
  std::int64_t queries;

  operator Block() const { return {data, tile_queries}; }
  operator Factor() const { return {data, tile_queries}; }
};

/// For each query of a tile, the softmax over the keys so far.
struct RunningSoftmax {
  float peak[tile_queries];
  /// The sum of exp(score - peak).
  float total[tile_queries];
  /// What the last step multiplied the earlier terms by.
  float correction[tile_queries];
};

struct AttentionKernels {
  std::int64_t lanes;

  /// b's rows are contiguous, and are read in whole vectors.
  void (*multiply)(const TileProduct& product);
  /// For n up to `lanes`, without `adds`. The rows of a and the columns of b are contiguous.
  void (*multiply_by_dots)(const TileProduct& product);
  void (*transpose)(Block from, std::int64_t rows, std::int64_t columns, Block to);
  void (*scale_rows)(Block x, std::int64_t rows, std::int64_t columns, const float* factors);
  void (*scale_columns)(Block x, std::int64_t rows, std::int64_t columns, const float* factors);

  /// Sets to -infinity each query's scores outside its keys from `begin` up to `end`.
  void (*hide_outside)(ScoreTile scores, const std::int32_t* begin, const std::int32_t* end);
  /// Adds the mask or, if it is boolean, hides the scores where all its bits are zero.
  void (*apply_mask)(ScoreTile scores, const float* mask, bool is_boolean);
  /// Replaces the scores with their terms in the softmax, which it brings up to date.
  void (*advance_softmax)(ScoreTile scores, RunningSoftmax& softmax);
  /// Replaces the scores with their weights, and the weights' gradient with that of the scores.
  /// `means` has each query's sum of weights times their gradients.
  void (*differentiate_softmax)(ScoreTile scores, float* gradient, const float* log_denominators,
                                const float* means);
};

AttentionKernels attention_kernels();

}  // namespace plait::detail::cpu
