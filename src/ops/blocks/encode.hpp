#pragma once

#include "core/weight_format.hpp"
#include "plait/tensor.hpp"

namespace plait::detail {

/// x, whose last axis is whole blocks, as `uint8` [..., blocks, bytes] with a small squared error.
/// Beyond the result, it needs memory only for a slab of the blocks.
///
/// Numbers beyond the format's range saturate. A block with a NaN or an infinity gets a NaN for its
/// scale or, if the format has none, the highest value of every number.
Tensor encode_blocks(const Tensor& x, const BlockCoding& coding);

}  // namespace plait::detail
