#pragma once

// The activations as parts of formulas, so that any kernel can end in one.

#include <algorithm>
#include <numbers>

#include "ops/formula.hpp"

namespace plait::detail::activation {

inline Value identity(const Value& x) { return x; }
inline Value relu(const Value& x) { return where(x <= 0, 0, x); }

/// Here `sigmoid` and `erf` have long been flat in every dtype.
inline constexpr int saturated = 1000;

/// x as the argument of a function that is flat beyond `bound`. Limiting it cuts its gradient off
/// there, where a product that overflows would meet a slope of 0 and give NaN.
inline Value limited(const Value& x, int bound = saturated) {
  return minimum(maximum(to_inexact(x), -bound), bound);
}

inline Value silu(const Value& x) { return x * sigmoid(limited(x)); }

inline Value gelu(const Value& x) {
  return x * mul_add(erf(limited(x) * (1 / std::numbers::sqrt2)), 0.5, 0.5);
}

/// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
inline Value gelu_tanh(const Value& x) {
  constexpr double scale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Value u = limited(x, 30);
  return x * sigmoid(u * mul_add(u * u, scale * 0.044715, scale));
}

using Function = Value (*)(const Value&);

/// The formula `Body<activation>::apply` for the activation of this name, which reports errors as
/// `Body::function`. Throws `ValueError` if there is no such activation.
template <template <Function> class Body>
const Formula& formula_named(std::string_view name) {
  constexpr const char* function = Body<identity>::function;
  struct Named {
    std::string_view name;
    Formula formula;
  };
  static const std::array<Named, 6> known{{
      {"relu", {function, Body<relu>::apply}},
      {"sigmoid", {function, Body<sigmoid>::apply}},
      {"tanh", {function, Body<tanh>::apply}},
      {"silu", {function, Body<silu>::apply}},
      {"gelu", {function, Body<gelu>::apply}},
      {"gelu_tanh", {function, Body<gelu_tanh>::apply}},
  }};
  const auto* found = std::ranges::find(known, name, &Named::name);
  if (found == known.end()) {
    fail<ValueError>(function, "unknown activation \"", name,
                     "\"; there are relu, sigmoid, tanh, silu, gelu and gelu_tanh");
  }
  return found->formula;
}

}  // namespace plait::detail::activation
