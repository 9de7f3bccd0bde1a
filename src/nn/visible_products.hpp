#pragma once

// Matrix products over only the pairs of rows that are `visible` [..., m, n]. A weight of zero
// would not keep a NaN or an infinity out of a plain product. Each one's derivatives are made of
// the two, so this holds for every order. Results are in the operands' compute type.

#include "plait/tensor.hpp"

namespace plait::detail {

/// The dot products of the rows of x [..., m, size] and y [..., n, size], or 0 where hidden.
Tensor visible_dots(const Tensor& x, const Tensor& y, const Tensor& visible);

/// For each row of `weights` [..., m, n], the weighted sum of the rows of y [..., n, size] that it
/// sees. A visible element of y that is not finite gives NaN.
Tensor visible_sums(const Tensor& weights, const Tensor& y, const Tensor& visible);

}  // namespace plait::detail
