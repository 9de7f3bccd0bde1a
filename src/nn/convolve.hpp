// The convolution primitive and its transpose, whose derivatives are each other.

#pragma once

#include "plait/tensor.hpp"
#include "primitives/convolution.hpp"

namespace plait::detail {

Tensor convolve(const Convolution& convolution, const Tensor& x, const Tensor& weight);

/// The transpose of `convolve` as a function of x, whose space has `sizes`. The result has the
/// convolution's dtype.
Tensor convolve_transposed(const Convolution& convolution, const Tensor& y, const Tensor& weight,
                           const Convolution::Triple& sizes);

}  // namespace plait::detail
