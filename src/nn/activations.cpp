#include "nn/activations.hpp"

#include <cmath>

#include "nn/checks.hpp"
#include "plait/nn.hpp"

namespace plait::nn {

using detail::Formula;
using detail::Value;
namespace activation = detail::activation;

Tensor relu(const Tensor& x) {
  static const Formula formula("relu", activation::relu);
  return formula(x);
}

Tensor sigmoid(const Tensor& x) {
  static const Formula formula("sigmoid", detail::Op::sigmoid);
  return formula(x);
}

Tensor silu(const Tensor& x) {
  static const Formula formula("silu", activation::silu);
  return formula(x);
}

Tensor log_sigmoid(const Tensor& x) {
  static const Formula formula("log_sigmoid", activation::log_sigmoid);
  return formula(x);
}

Tensor hardswish(const Tensor& x) {
  static const Formula formula("hardswish", [](Value input) {
    const Value y = to_inexact(input);
    const Value inside = where(abs(y) >= 3, 0, y);
    return where(y >= 3, y, inside * (inside + 3) * (1.0 / 6));
  });
  return formula(x);
}

Tensor mish(const Tensor& x) {
  // With n = e (e + 2) for e = exp(x), tanh(log(1 + e)) is n / (n + 2). From 20 on that is 1.
  static const Formula formula("mish", [](Value input) {
    const Value y = activation::floored(input);
    const Value below = where(y > 20, 0, y);
    const Value e = exp(below);
    const Value n = e * (e + 2);
    return where(y > 20, y, below * (n / (n + 2)));
  });
  return formula(x);
}

Tensor gelu(const Tensor& x, GeluOptions options) {
  static const Formula exact("gelu", activation::gelu);
  static const Formula approximate("gelu", activation::gelu_tanh);
  return options.approximate ? approximate(x) : exact(x);
}

Tensor elu(const Tensor& x, EluOptions options) {
  static const Formula formula("elu", [](Value input, Value alpha) {
    // The branch not taken must not overflow, or its gradient would be NaN.
    return where(input > 0, input, expm1(where(input > 0, 0, input)) * alpha);
  });
  detail::require_floating(x, "x", "elu");
  return formula(x, options.alpha);
}

Tensor leaky_relu(const Tensor& x, LeakyReluOptions options) {
  static const Formula formula("leaky_relu", [](Value input, Value slope) {
    // NaN is its own slope, so that it reaches the gradient.
    return input * where(input > 0, 1, where(input <= 0, slope, stop_gradient(input)));
  });
  detail::require_floating(x, "x", "leaky_relu");
  // A slope of 0 must not meet -∞.
  if (options.negative_slope == 0) return relu(x);
  return formula(x, options.negative_slope);
}

Tensor softplus(const Tensor& x, SoftplusOptions options) {
  static const Formula formula("softplus", [](Value input, Value beta, Value threshold) {
    const Value scaled = widen(input) * beta;
    const Value smooth = compute(detail::Op::logaddexp, {scaled, 0}) / beta;
    return cast(where(scaled > threshold, input, smooth), input.dtype());
  });
  detail::require_floating(x, "x", "softplus");
  if (options.beta == 0 || !std::isfinite(options.beta)) {
    detail::fail<ValueError>("softplus", "beta is ", options.beta, " but must be finite and not 0");
  }
  return formula(x, options.beta, options.threshold);
}

}  // namespace plait::nn
