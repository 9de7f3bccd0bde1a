#pragma once

#include "core/block_types.hpp"
#include "plait/extend.hpp"

namespace plait::detail {

/// `astype` between two different dtypes, of which one at least is a block dtype.
Tensor cast_blocks(const Tensor& x, DType dtype);

}  // namespace plait::detail
