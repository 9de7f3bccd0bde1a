#pragma once

// A narrow float that was rounded from a wider one may have its gradient in `float32`, which then
// reaches the wider tensor without passing through the narrow type.

#include "dispatch/tape.hpp"

namespace plait::detail {

/// Whether the node only casts from one floating dtype to another, or copies.
bool is_float_cast(const Node& node);

/// The dtype that the gradient of an output of `maker`, which may be null, is best given in:
/// `float32` if only views and casts lie between that output and a wider tensor, or else `dtype`.
/// The rules of views and casts take a cotangent in either.
DType gradient_type(const Node* maker, DType dtype);

/// The layout of a node's input, with the dtype that its gradient is best given in.
Array gradient_spec(const Node& node, std::size_t input);

}  // namespace plait::detail
