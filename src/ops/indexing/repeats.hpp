#pragma once

#include "ops/indexing/selection.hpp"

namespace plait::detail {

/// The values of a scatter into `shape`, with those for one element combined, in an order that
/// depends only on the indices. The last of them holds the total and the rest the identity, so the
/// order of a GPU's atomic updates no longer matters. `combine` is `add` or `multiply`.
Tensor with_repeats_combined(const Shape& shape, const IndexedSelection& places,
                             const Tensor& values, Combine combine);

}  // namespace plait::detail
