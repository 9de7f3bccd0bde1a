#pragma once

#include "plait/tensor.hpp"

namespace plait::detail {

/// The softmax along the last axis of scores in a compute type, as `dtype`. `sinks`, which
/// broadcast to one for each row, join the denominators. A row with nothing visible gives zeros.
Tensor attention_weights(const Tensor& scores, const std::optional<Tensor>& sinks, DType dtype);

}  // namespace plait::detail
