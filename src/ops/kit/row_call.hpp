#pragma once

#include "ir/row_program.hpp"
#include "ops/kit/formula.hpp"

namespace plait::detail {

/// Options of `map_rows`. The tensors are named by the addresses that were bound.
struct RowOptions {
  /// The axis that rows lie along, which must exist.
  int axis = -1;
  /// The inputs with one value for each row, whose size along the axis is 1.
  Inputs per_row{};
  /// An input that holds 0, 1, 2, ... along the axis.
  const Tensor* positions = nullptr;
  /// For each output, whether it is summed over all rows, keeping the other axes with size 1.
  Flags summed{};
  /// An output that derivatives read as it is stored, where they would recompute it from inputs.
  std::optional<int> read_back{};
};

/// Runs a formula that may use `row_sum`, `row_max` and `spread`, as one differentiable kernel:
///
///     static const Formula shares("shares", [](Value x) { return x / spread(row_sum(x)); });
///     return map_rows(shares.bind(x))[0];
///
/// An output with one value for each row keeps the axis, with size 1.
Tensors map_rows(const MapCall& call, const RowOptions& options = {});

}  // namespace plait::detail
