#pragma once

// Adding many values into few elements, accurately and in little memory.

#include <functional>

#include "ops/indexing/selection.hpp"

namespace plait::detail {

/// As `scatter` with `add`, but long sums keep their digits: they are taken in `float64`, or
/// pairwise on a device without it.
Tensor scatter_sums(const Tensor& x, const IndexedSelection& places, const Tensor& values);

/// `tally` of the slots that `slots_of` gives the elements of the vector x. It takes a piece of x
/// at a time, so that its memory is small beside x's.
Tensor tally_by_pieces(const Tensor& x, const std::function<Tensor(const Tensor&)>& slots_of,
                       std::int64_t size, const std::optional<Tensor>& weights,
                       const char* function);

}  // namespace plait::detail
