#pragma once

#include "ir/row_program.hpp"
#include "primitives/map.hpp"

namespace plait::detail {

/// Runs a row program on each row of `shape`: the elements along `axis`.
///
/// Inputs broadcast to the shape that their extent gives them, and outputs have it. If only one
/// output is not for each row, and it waits for every reduction, it may be exactly an input.
struct RowMap final : PrimitiveBase<RowMap> {
  RowMap(const char* function, const RowProgram& code, const Shape& over, int along)
      : PrimitiveBase(function), rows(&code), shape(over), axis(along) {}

  const char* name() const override { return "RowMap"; }
  bool operator==(const RowMap&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  bool is_along_last_axis() const { return axis + 1 == std::ssize(shape); }
  std::int64_t width() const { return shape[axis]; }
  /// `shape`, with 1 for the row's axis or, for a column, for all the others.
  Shape shape_of(Extent extent) const;

  /// Over the inputs and then the outputs.
  struct Loops {
    /// From row to row, merged.
    Loop rows;
    /// The one axis within a row.
    Loop columns;
  };
  Loops loops(Arrays inputs, Arrays outputs) const;

  const RowProgram* rows;
  Shape shape;
  int axis;
  ScalarBits scalars;
  /// The output that derivatives read in place of the value that it was rounded from.
  std::optional<int> read_back;
};

}  // namespace plait::detail
