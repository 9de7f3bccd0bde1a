#pragma once

// The activations as parts of formulas, so that any kernel can end in one.

#include <numbers>

#include "primitives/value.hpp"

namespace plait::detail::activation {

inline Value identity(const Value& x) { return x; }
inline Value relu(const Value& x) { return where(x <= 0, 0, x); }
inline Value silu(const Value& x) { return x * sigmoid(x); }

inline Value gelu(const Value& x) {
  return x * mul_add(erf(x * (1 / std::numbers::sqrt2)), 0.5, 0.5);
}

/// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
inline Value gelu_tanh(const Value& x) {
  constexpr double scale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  // Far past saturation. Without the limit the cube could overflow and make the gradient NaN.
  const Value limited = minimum(maximum(to_inexact(x), -30), 30);
  return x * sigmoid(limited * mul_add(limited * limited, scale * 0.044715, scale));
}

}  // namespace plait::detail::activation
