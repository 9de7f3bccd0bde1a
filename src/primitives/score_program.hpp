#pragma once

#include "primitives/map.hpp"

namespace plait::detail {

/// What attention does to each scaled score before its masks, as scalar code that kernels splice
/// in. Soft-capping, ALiBi, dropout and a user's function are all written this way.
///
/// The code may read *tables*: contiguous vectors of any real dtype, at offsets that it computes.
/// All programs here have the same inputs and `scalars`: those of `Input`, and then an element of
/// each table. They may be run at any coordinates, also past a sequence's end.
struct ScoreProgram {
  /// The score is `float32` and the others are `int32`. `query` and `key` count from the start of
  /// the sequence. `position` is the key that the query lines up with: query + keys - queries.
  enum Input : std::uint8_t { score, sequence, head, query, key, position, first_table };

  bool operator==(const ScoreProgram&) const = default;
  /// Whether there is a program. Without one, scores stay as they are.
  explicit operator bool() const { return program != nullptr; }

  /// This, with one more output: the derivative of the new score by the old.
  ScoreProgram with_derivative() const;

  // The outputs of `program`, which are `float32`.

  /// The new score. If it is -infinity, the key is hidden.
  static constexpr int score_output = 0;
  /// With `has_dropout`, what multiplies the key's weight after the softmax.
  static constexpr int dropout_output = 1;
  /// Only `AttentionGradient` has this one. Where a key is hidden, it may be NaN.
  int derivative_output() const { return has_dropout ? 2 : 1; }

  const Program* program = nullptr;
  /// For each table, a program whose one output is the `int32` offset of the element to read. That
  /// is always within the table, and depends only on the tables before it.
  std::vector<const Program*> offsets;
  ScalarBits scalars;
  bool has_dropout = false;
  /// Whether the program may turn a finite score into -infinity.
  bool may_hide = false;
  /// Whether the caller must look for the mark of such an index in the row max.
  bool may_index_out_of_range = false;
};

}  // namespace plait::detail
