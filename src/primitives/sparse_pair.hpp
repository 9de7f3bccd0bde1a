#pragma once

#include "primitives/primitive.hpp"

namespace plait::detail {

/// The sum, difference, element-wise or matrix product of two matrices in compressed rows, found
/// row by row. Its first half gives each row's length as `int64`, and its second the indices and
/// values.
///
/// Indices are `int32`, and ascend without repeats in each row. Numbers are all `float32` or all
/// `float64`. Every input is contiguous.
struct SparsePair final : PrimitiveBase<SparsePair> {
  enum class Operation : std::uint8_t { add, subtract, multiply, matmul };
  /// The first half takes the first four. `starts` are the result's, as `int64`.
  enum Input : std::uint8_t {
    a_starts,
    a_indices,
    b_starts,
    b_indices,
    a_values,
    b_values,
    starts
  };

  SparsePair(const char* function, Operation what, std::int64_t columns)
      : PrimitiveBase(function), operation(what), width(columns) {}

  const char* name() const override { return "SparsePair"; }
  bool operator==(const SparsePair&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  Operation operation;
  /// The result's number of columns.
  std::int64_t width;
  /// In the second half, its number of entries.
  std::optional<std::int64_t> entries;
};

}  // namespace plait::detail
