#pragma once

#include "plait/tensor.hpp"

namespace plait::detail {

/// The `tile_rows` that `SparseMatmul` takes, for rows with these starts and `count` entries.
Tensor tile_rows_of(const Tensor& starts, std::int64_t count);

}  // namespace plait::detail
