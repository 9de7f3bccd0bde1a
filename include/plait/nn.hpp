#pragma once

#include <string_view>

#include "plait/convolution.hpp"
#include "plait/indexing.hpp"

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

/// Options of `softmax`.
struct SoftmaxOptions {
  int axis = -1;
  /// Added to x first.
  std::optional<Tensor> bias{};
};

/// exp(x) over its sum along an axis. Throws `IndexError` for an axis out of range.
Tensor softmax(const Tensor& x, const SoftmaxOptions& options = {});
/// The logarithm of `softmax`, without underflow.
Tensor log_softmax(const Tensor& x, LastAxisOptions options = {});

/// Options of `cross_entropy`.
struct CrossEntropyOptions {
  /// Rows with this target add nothing to the loss or its gradient.
  std::int64_t ignore_index = -100;
  /// `"mean"` over the rows not ignored, `"sum"` or `"none"`.
  std::string_view reduction = "mean";
};

/// The loss of logits [..., classes] against integer targets [...], in at least `float32`. Throws
/// `IndexError` for a target that is no class, and `ValueError` for an unknown reduction.
Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options = {});

/// The rows `ids` of the matrix `table`. Throws as `take` does.
Tensor embedding(const Tensor& ids, const Tensor& table);

/// Options of the norms.
struct NormOptions {
  /// Added to the variance or mean square.
  double eps = 1e-5;
};

/// x over its root mean square along the last axis, times `weight`.
Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight = {},
                NormOptions options = {});
/// x with mean 0 and variance 1 along the last axis, times `weight`, plus `bias`.
Tensor layer_norm(const Tensor& x, const std::optional<Tensor>& weight = {},
                  const std::optional<Tensor>& bias = {}, NormOptions options = {});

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

/// Options of `attention`.
struct AttentionOptions {
  /// Multiplies the scores but not the sinks; by default 1 / sqrt(head size).
  std::optional<double> scale{};
  /// Hide later keys; the last query lines up with the last valid key.
  bool causal = false;
  /// With `causal`, keep only this many keys, which end at the query's own.
  std::optional<std::int64_t> window{};
  /// [heads]: exp(sink) joins the denominator of each of the head's rows.
  std::optional<Tensor> sinks{};
  /// Boolean (true keeps) or additive; broadcasts to [batch, heads, queries, keys].
  std::optional<Tensor> mask{};
  /// [batch]: how many keys are valid. What lies past them has no effect.
  std::optional<Tensor> kv_lengths{};
};

/// Scaled dot-product attention over [batch, heads, length, head size]. k and v have a divisor of
/// q's heads. A query that sees no key gives zeros. Throws `ValueError` for a window without
/// `causal` or below 1.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options = {});

}  // namespace nn
}  // namespace plait
