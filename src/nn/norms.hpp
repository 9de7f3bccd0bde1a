#pragma once

// What the norms' formulas share. A weight or bias that is a number stands for none.

#include "nn/checks.hpp"
#include "ops/kit/row_call.hpp"

namespace plait::detail {

/// y times the weight, plus the bias.
inline Value affine(const Value& y, const Value& weight, const Value& bias) {
  if (weight.is_weak()) return bias.is_weak() ? y : y + bias;
  return bias.is_weak() ? y * weight : mul_add(y, weight, bias);
}

/// Throws unless x is floating, `eps` is not negative, and the parameters are real vectors of
/// `size`.
inline void check_norm(const Tensor& x, const std::optional<Tensor>& weight,
                       const std::optional<Tensor>& bias, std::int64_t size, double eps,
                       const char* function) {
  require_floating(x, "x", function);
  if (!(eps >= 0)) fail<ValueError>(function, "eps is ", eps, " but cannot be negative");
  require_shape(weight, {size}, "weight", function);
  require_shape(bias, {size}, "bias", function);
  if ((weight && weight->dtype().is_complex()) || (bias && bias->dtype().is_complex())) {
    fail<TypeError>(function, "the weight and bias must be real");
  }
}

}  // namespace plait::detail
