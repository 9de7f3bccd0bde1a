#pragma once

#include <string_view>

#include "plait/attention.hpp"
#include "plait/convolution.hpp"
#include "plait/normalization.hpp"

// The functions of neural networks. Floats narrower than 32 bits are computed in `float32`. Those
// with parameters return x's dtype whatever the parameters' is, and throw `TypeError` unless x is
// floating.
namespace PLAIT_API plait {
namespace nn {

/// max(x, 0), with gradient 0 at 0.
Tensor relu(const Tensor& x);
/// 1 / (1 + exp(-x)).
Tensor sigmoid(const Tensor& x);
/// x * sigmoid(x).
Tensor silu(const Tensor& x);

/// Options of `gelu`.
struct GeluOptions {
  /// Use the formula with tanh in place of the one with erf.
  bool approximate = false;
};

/// x times the standard normal distribution function of x.
Tensor gelu(const Tensor& x, GeluOptions options = {});

/// The rows `ids` of the matrix `table`. Throws as `take` does.
Tensor embedding(const Tensor& ids, const Tensor& table);

/// Options of `linear`.
struct LinearOptions {
  /// `"relu"`, `"sigmoid"`, `"tanh"`, `"silu"`, `"gelu"` or `"gelu_tanh"`.
  std::optional<std::string_view> activation{};
  std::optional<Tensor> residual{};
};

/// activation(x · weightᵀ + bias) + residual, with `weight` [out, in]. Throws `ValueError` for an
/// unknown activation.
Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
              const LinearOptions& options = {});

}  // namespace nn
}  // namespace plait
