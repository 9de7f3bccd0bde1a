#pragma once

// What derivative rules share. An incoming derivative is a tangent or a cotangent, and an undefined
// one stands for zero.

#include "dispatch/tape.hpp"

namespace plait::detail {

/// For each incoming derivative, whether it is defined.
Flags defined_flags(const Tensors& incoming);
/// The device of the first tensor that is defined. There must be one.
Device device_of_defined(const Tensors& incoming);

/// The sum of two derivatives, either of which may be undefined.
Tensor add_defined(const Tensor& x, const Tensor& y);

/// For a node that is linear in each of its first two inputs, saves those that its rules will read.
void save_factors(Node& node);

/// The tangent of such a node, whose result is `product` of those two.
template <class Multiply>
Tensor product_tangent(const Node& node, const Tensors& tangents, const Multiply& product) {
  return add_defined(tangents[0].defined() ? product(tangents[0], node.input(1)) : Tensor(),
                     tangents[1].defined() ? product(node.input(0), tangents[1]) : Tensor());
}

}  // namespace plait::detail
