#pragma once

#include "ir/builder.hpp"
#include "plait/attention.hpp"
#include "plait/autograd.hpp"
#include "primitives/score_program.hpp"

namespace plait::detail {

/// What a score program gives where it indexes a table out of range. Being larger than any real
/// score, it becomes its row's max unless the key is hidden, so kernels need no check of their own.
inline constexpr double out_of_range_score = 0x1p126;

/// A score program and the tables that it reads.
struct Scoring {
  ScoreProgram program;
  Tensors tables;
};

/// Upper bounds on a score program's coordinates.
struct ScoreExtents {
  std::int64_t sequences, heads, queries, keys;
};

/// Writes a `ScoreProgram`.
class ScoreWriter {
 public:
  /// The score has `dtype`, which is a compute type.
  ScoreWriter(const char* function, DType dtype, const ScoreExtents& extents);

  const char* function() const { return builder_.function(); }
  Value input(ScoreProgram::Input name) const { return inputs_[name]; }
  /// A number that is part of the program.
  Value constant(const Scalar& number, DType dtype) { return builder_.constant(number, dtype); }
  /// A number that is an argument of the program, so that another compiles nothing new.
  Value argument(const Scalar& number, DType dtype);
  /// The values of all of the instructions of `code`, whose scalars are given.
  Values splice(const Code& code, const ScalarBits& scalars, const Values& inputs);

  /// An integer as an `int32` index into an axis of this size, with negative ones counted from the
  /// end if `from_end`. If it turns out to be outside, the score is `out_of_range_score`.
  Value checked_index(Value index, std::int64_t size, bool from_end);
  /// The offset of the element at `int32` indices, for each axis of `layout`.
  Value offset_in(const Layout& layout, const Values& indices);
  /// The element of `table` at `int32` indices. Nothing outside it is read, whatever they are.
  Value look_up(const Tensor& table, const Values& indices);

  /// The program that gives `score`, and `dropout_factor` if that is defined.
  Scoring finish(Value score, const Value& dropout_factor);

 private:
  struct Interval {
    double low, high;
  };

  /// Bounds on an integer while the coordinates are within their extents, by interval arithmetic.
  Interval bounds_of(const Value& x);
  Interval bounds_of(const Instruction& step) const;
  /// The bounds of instruction `id` where the instruction `condition` is false, as in `clip`.
  Interval bounds_unless(int condition, int id) const;

  Builder builder_;
  Values inputs_;
  ScoreExtents extents_;
  ScalarBits scalars_;
  Tensors tables_;
  Values offsets_;
  /// Undefined while every index is known to be in range.
  Value is_in_range_;
  /// For each instruction that has been looked at.
  std::vector<Interval> bounds_;
};

/// Traces a user's function, and returns what it makes of `score` on `device`. Throws `ValueError`
/// unless it is element-wise.
Value inline_score_function(ScoreWriter& writer, const nn::ScoreFunction& f, const Value& score,
                            Device device);

}  // namespace plait::detail
