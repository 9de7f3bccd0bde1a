#pragma once

// Programs over the rows of an axis, which may reduce a row and use the result in that row.

#include <mutex>

#include "ir/differentiate.hpp"
#include "ir/value.hpp"

namespace plait::detail {

/// The sum of a floating value over its row, in the compute type.
inline Value row_sum(const Value& x) { return compute(Op::row_sum, {widen(x)}); }
/// The largest in the row, in the compute type. It carries no gradient.
inline Value row_max(const Value& x) { return compute(Op::row_max, {widen(x)}); }
/// A row's value at each of its elements, in the compute type.
inline Value spread(const Value& x) { return x.is_weak() ? x : compute(Op::spread, {widen(x)}); }

inline bool reduces_row(Op op) { return op == Op::row_sum || op == Op::row_max; }

/// What a value or an operand has one of.
enum class Extent : std::uint8_t {
  /// A value that depends on constants and scalars only, and so goes with any other.
  neutral,
  element,
  row,
  /// An input for each element that holds 0, 1, 2, ... along the row. A kernel need not read it.
  position,
  /// An output that sums a value for each element over all rows.
  column,
};
using Extents = std::vector<Extent>;

/// When and how often an instruction is computed.
struct Level {
  Extent extent = Extent::neutral;
  /// The length of the longest chain of reductions that it waits for, itself included.
  int depth = 0;
};

/// One for each instruction. Throws if one mixes values of rows and of elements without `spread`.
std::vector<Level> levels_of(const Code& code, const Extents& inputs);

/// A program with the extents of its operands. Like programs, these are interned.
class RowProgram {
 public:
  /// The outputs that are flagged in `summed` are columns. The rest have their values' extents.
  static const RowProgram* of(const Program& program, const Extents& inputs,
                              const Flags& summed = {});

  RowProgram(const Program& code, Extents input_extents, const Flags& summed);

  /// A program that computes the same, and where each of the original's outputs is among its own.
  struct Rewritten {
    const RowProgram* rows = nullptr;
    std::vector<int> places;
  };
  /// Without repeated outputs and, if `with_totals`, with every reduction as an output.
  const Rewritten& rewritten(bool with_totals) const;

  /// How many reductions the program has one after another.
  int depth() const { return depth_; }
  bool has_column_sums() const;

  const Program* program;
  Extents inputs;
  Extents outputs;

 private:
  Rewritten rewrite(bool with_totals) const;

  int depth_ = 0;
  mutable std::array<std::once_flag, 2> is_rewritten_;
  mutable std::array<Rewritten, 2> rewritten_;
};

}  // namespace plait::detail
