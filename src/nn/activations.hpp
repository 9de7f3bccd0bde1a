#pragma once

// The activations as parts of formulas, so that any kernel can end in one.

#include <numbers>

#include "ops/kit/formula.hpp"

namespace plait::detail::activation {

inline Value identity(const Value& x) { return x; }
inline Value relu(const Value& x) { return where(x <= 0, 0, x); }

/// Beyond this magnitude `sigmoid` and `erf` are flat in every dtype.
inline constexpr int saturated = 1000;

/// x as the argument of `sigmoid` or `erf`. Its gradient is cut off where they are flat, since a
/// product that overflows would meet their derivative of 0 and give NaN.
inline Value saturating(const Value& x) {
  const Value y = to_inexact(x);
  return where(abs(y) > saturated, stop_gradient(y), y);
}

/// x as the factor of a gate that is 0 far to the left, where -∞ times that would give NaN.
inline Value floored(const Value& x) { return maximum(to_inexact(x), -saturated); }

inline Value silu(const Value& x) { return floored(x) * sigmoid(saturating(x)); }

/// Written so that its derivatives are right at 0 too.
inline Value log_sigmoid(const Value& x) {
  const Value y = to_inexact(x);
  return where(y < 0, y, 0) - log1p(exp(where(y < 0, y, -y)));
}

inline Value gelu(const Value& x) {
  return floored(x) * mul_add(erf(saturating(x) * (1 / std::numbers::sqrt2)), 0.5, 0.5);
}

inline constexpr double gelu_scale = -2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

/// With e = exp(-2|u|), (1 + tanh(u)) / 2 is 1 / (1 + e) or e / (1 + e). Neither these nor their
/// derivatives cancel.
inline Value gelu_tanh(const Value& x) {
  const Value y = to_inexact(x);
  // Far past saturation. Without the limit the cube could overflow and make the gradient NaN.
  const Value size = minimum(where(y > 0, y, -y), 30);
  const Value e = exp(size * mul_add(size * size, gelu_scale * 0.044715, gelu_scale));
  return where(y > 0, y, -size * e) / (e + 1);
}

/// The same in fewer steps, for formulas that are not differentiated.
inline Value gelu_tanh_value(const Value& x) {
  const Value y = floored(x);
  return y * (1 / (1 + exp(y * mul_add(y * y, gelu_scale * 0.044715, gelu_scale))));
}

/// The derivative of `gelu_tanh`, in a third of the steps that differentiating it takes.
inline Value gelu_tanh_slope(const Value& y) {
  const Value size = minimum(where(y > 0, y, -y), 30);
  const Value square = size * size;
  const Value e = exp(size * mul_add(square, gelu_scale * 0.044715, gelu_scale));
  const Value larger = 1 / (e + 1);
  const Value smaller = e * larger;
  const Value rise =
      size * mul_add(square, -3 * gelu_scale * 0.044715, -gelu_scale) * (larger * smaller);
  return where(y > 0, larger + rise, smaller - rise);
}

using Function = Value (*)(const Value&);

/// Calls `visitor.operator()<activation>()` for the activation of this name. Throws `ValueError` if
/// there is none.
template <class Visitor>
decltype(auto) visit_named(std::string_view name, const char* function, const Visitor& visitor) {
  if (name == "relu") return visitor.template operator()<relu>();
  if (name == "sigmoid") return visitor.template operator()<sigmoid>();
  if (name == "tanh") return visitor.template operator()<tanh>();
  if (name == "silu") return visitor.template operator()<silu>();
  if (name == "gelu") return visitor.template operator()<gelu>();
  if (name == "gelu_tanh") return visitor.template operator()<gelu_tanh>();
  fail<ValueError>(function, "unknown activation \"", name,
                   "\"; there are relu, sigmoid, tanh, silu, gelu and gelu_tanh");
}

/// The activation of this name, or `identity` without one. Throws as `visit_named` does.
inline Function named(std::optional<std::string_view> name, const char* function) {
  return name ? visit_named(*name, function, []<Function activate>() { return activate; })
              : identity;
}

/// The formula `Body<activation>::apply` for the activation of this name, which reports errors as
/// `Body::function`. Throws as `visit_named` does.
template <template <Function> class Body>
const Formula& formula_named(std::string_view name) {
  return visit_named(name, Body<identity>::function, []<Function activate>() -> const Formula& {
    static const Formula formula(Body<activate>::function, Body<activate>::apply);
    return formula;
  });
}

}  // namespace plait::detail::activation
