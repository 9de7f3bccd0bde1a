#pragma once

// The gradient of a norm whose moments come from x itself, in two passes over x. Differentiating
// the moments and the rescaling apart takes a pass for each, and another to add the two.

#include "nn/norms.hpp"
#include "plait/transforms.hpp"

namespace plait::detail {

/// The operands of a norm of x [..., pixels]. The others broadcast to [..., 1], and the moments
/// are those of x along every axis where their size is 1.
struct NormOperands {
  Tensor x;
  std::optional<Tensor> weight;
  std::optional<Tensor> bias;
  double eps;
};

/// Finds the moments of x, in a frame.
using FindMoments = Moments (*)(const Tensor& x, double eps);
/// Normalizes x with given moments.
using Rescale = Tensor (*)(const NormOperands& operands, const Moments& moments);

/// `rescale(operands, find(x, eps))` as one step of the tape, and those moments without a gradient.
std::pair<Tensor, Moments> rescale_by_own_moments(const NormOperands& operands, FindMoments find,
                                                  Rescale rescale);

}  // namespace plait::detail
