#pragma once

#include "dispatch/dispatch.hpp"
#include "primitives/reduce.hpp"

namespace plait::detail {

/// A `Map` with its inputs, which it only refers to: use it within the expression that made it.
struct MapCall {
  /// Runs over `shape`, to which the inputs must broadcast, instead of their own common shape.
  MapCall& over(const Shape& shape, Device device);

  /// The only output.
  Tensor run() const;
  /// Every output.
  Tensors run_all() const;
  /// Writes the outputs to existing tensors, without recording.
  void run_into(std::span<const Tensor> destinations) const;
  /// Combines the only output along `axes`. The result has its dtype, or `dtype` if given, which
  /// must have the same compute type.
  Tensor reduce(Combine combine, AxisSet axes, bool keepdims,
                std::optional<DType> dtype = std::nullopt) const;

  Map map;
  Inputs inputs;
};

/// The derivative rules of a `Map`.
const Rules& rules_of_map();

/// The sum of x over the axes along which `shape` was broadcast to reach x's.
Tensor sum_to_shape(const Tensor& x, const Shape& shape);

/// Zeros that take the memory of one element.
Tensor broadcast_zeros(const Shape& shape, DType dtype, Device device);

/// The tangents of a node's inputs, with zeros in place of the undefined ones.
Tensors or_zeros(const Node& node, Tensors tangents);

}  // namespace plait::detail
