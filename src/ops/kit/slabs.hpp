#pragma once

#include <functional>

#include "plait/tensor.hpp"

namespace plait::detail {

/// Computes a result whose `count` entries along the first axis are independent, from
/// `slab(first, length)`. On the CPU it takes a few at a time, so that the intermediate results,
/// `bytes_each` for an entry, stay in cache. Elsewhere, and in a trace, one slab is the whole.
Tensor by_slabs(Device device, std::int64_t count, std::int64_t bytes_each,
                const std::function<Tensor(std::int64_t first, std::int64_t length)>& slab);

}  // namespace plait::detail
