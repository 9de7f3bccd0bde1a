#pragma once

// One recurrent layer in one direction. `projected` [steps, batch, gates · width] is the input's
// share of the gates, and h has its dtype.

#include "plait/autograd.hpp"

namespace plait::detail {

/// h at each step, and the last c. c has the compute type.
Tensors lstm_steps(const Tensor& projected, const Tensor& h, const Tensor& c,
                   const Tensor& weight_hh, const std::optional<Tensor>& weight_hr);

/// h at each step.
Tensor gru_steps(const Tensor& projected, const Tensor& h, const Tensor& weight_hh,
                 const std::optional<Tensor>& bias_hh);

}  // namespace plait::detail
