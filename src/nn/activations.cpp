#include "nn/activations.hpp"

#include "ops/formula.hpp"
#include "plait/nn.hpp"

namespace plait::nn {

using detail::Formula;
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

Tensor gelu(const Tensor& x, GeluOptions options) {
  static const Formula exact("gelu", activation::gelu);
  static const Formula approximate("gelu", activation::gelu_tanh);
  return options.approximate ? approximate(x) : exact(x);
}

}  // namespace plait::nn
