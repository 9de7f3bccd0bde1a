#pragma once

#include "transforms/vmap/batching.hpp"

namespace plait::detail {

/// As `for_each_example`, and recorded. Each result has the examples as its first axis, along which
/// it is broadcast unless it varies. Errors name `function`.
std::vector<Batched> map_examples(const Function& f, const std::vector<Batched>& arguments,
                                  std::int64_t size, const char* function);

}  // namespace plait::detail
