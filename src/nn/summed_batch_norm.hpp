#pragma once

// `batch_norm` for 16-bit floats on a GPU, from sums over each channel. Unlike rows of pixels,
// those are as fast for an image that is stored channels-last. x is [batch, channels, pixels].

#include "nn/norms.hpp"
#include "plait/transforms.hpp"

namespace plait::detail {

bool suits_channel_sums(const Tensor& x, double eps);

/// The moments [1, channels, 1] of the whole batch, in one pass and without a gradient.
Moments moments_by_channel_sums(const Tensor& x);

/// Normalizes x with those moments. `composition` must compute the same from x, a weight and a bias
/// alone, for forward mode and higher derivatives.
Tensor rescale_by_channel_sums(const Tensor& x, const Moments& moments,
                               const std::optional<Tensor>& weight,
                               const std::optional<Tensor>& bias, double eps, Function composition);

}  // namespace plait::detail
