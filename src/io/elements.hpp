#pragma once

// Moving a tensor's elements to and from a file in pieces, so that no second copy is ever whole.

#include <functional>
#include <span>

#include "plait/tensor.hpp"

namespace plait::detail {

/// Fills the next bytes of a file's content.
using ByteSource = std::function<void(std::span<std::byte>)>;
/// Takes the next bytes of a file's content.
using ByteSink = std::function<void(std::span<const std::byte>)>;

/// A tensor of the next row-major elements of `source`.
Tensor read_elements(const ByteSource& source, const Shape& shape, DType dtype, Device device);

/// Hands x's elements to `sink` in row-major order.
void write_elements(const Tensor& x, const ByteSink& sink);

}  // namespace plait::detail
