#pragma once

#include <optional>
#include <string_view>

#include "plait/indexing.hpp"

// Softmax, cross-entropy and the norms, under the rules of `nn.hpp`. The norms scale each row
// by a power of two and correct its mean, so huge, tiny and constant data lose no accuracy.

#pragma GCC visibility push(default)
namespace plait {
namespace nn {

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

/// The softmax along the last axis of logits [batch, heads, queries, keys] plus `mask`, where
/// exp(sink) of each head joins the denominators. A row with nothing visible gives zeros. Throws
/// `ValueError` unless `sinks` is [heads] and the mask broadcasts to the logits.
Tensor softmax_with_sinks(const Tensor& logits, const Tensor& sinks,
                          const std::optional<Tensor>& mask = {});

/// Options of `cross_entropy`.
struct CrossEntropyOptions {
  /// Rows with this target add nothing to the loss or its gradient.
  std::int64_t ignore_index = -100;
  /// `"mean"` over the rows not ignored, `"sum"` or `"none"`.
  std::string_view reduction = "mean";
  /// The share of each target that is spread evenly over all classes.
  double label_smoothing = 0;
  /// One for each class. With integer targets, the mean divides by the sum of their weights.
  std::optional<Tensor> weight{};
};

/// The loss of logits [..., classes] against integer targets [...] or probabilities [..., classes],
/// in at least `float32`. Throws `IndexError` for a target that is no class, and `ValueError` for
/// shapes that do not fit, an unknown reduction, or a smoothing outside [0, 1].
Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options = {});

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

/// What `add_rms_norm` and `add_layer_norm` return. Both have x's dtype.
struct NormedSum {
  Tensor normed;
  Tensor sum;
};

/// The `rms_norm` of x + residual, and that sum, which is rounded only where it is returned. The
/// gradient reads the returned sum and keeps neither addend, so it is not finite in a row whose sum
/// overflows x's dtype. Throws `ValueError` unless the residual has x's shape.
NormedSum add_rms_norm(const Tensor& x, const Tensor& residual,
                       const std::optional<Tensor>& weight = {}, NormOptions options = {});
/// The `layer_norm` of x + residual, and that sum, which is rounded only where it is returned.
/// Throws `ValueError` unless the residual has x's shape.
NormedSum add_layer_norm(const Tensor& x, const Tensor& residual,
                         const std::optional<Tensor>& weight = {},
                         const std::optional<Tensor>& bias = {}, NormOptions options = {});

/// Options of `normalize`.
struct NormalizeOptions {
  double p = 2;
  Axes axis = 1;
  /// The least that x is divided by.
  double eps = 1e-12;
};

/// x over its p-norm along the axis, by default the second, as in PyTorch. Throws `IndexError` if
/// there is no such axis.
Tensor normalize(const Tensor& x, const NormalizeOptions& options = {});

/// Options of `cosine_similarity`.
struct CosineOptions {
  int axis = 1;
  /// The least that either vector's length counts as.
  double eps = 1e-8;
};

/// The cosine of the angle between x1 and x2 along the axis, by default the second, after
/// broadcasting. Throws `IndexError` if there is no such axis.
Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, CosineOptions options = {});

/// x [batch, channels, ...] with mean 0 and variance 1 in each sample's group of channels, times
/// each channel's weight, plus its bias. Throws `ValueError` unless `num_groups` divides the
/// channels.
Tensor group_norm(const Tensor& x, std::int64_t num_groups,
                  const std::optional<Tensor>& weight = {}, const std::optional<Tensor>& bias = {},
                  NormOptions options = {});

/// Options of `instance_norm`.
struct InstanceNormOptions {
  /// Whether x's own statistics are used, and update the running ones.
  bool use_input_stats = true;
  /// The share of x's statistics in the updated running ones.
  double momentum = 0.1;
  double eps = 1e-5;
};

/// x [batch, channels, ...] with mean 0 and variance 1 in each sample's channel, times the
/// channel's weight, plus its bias. Running statistics move, in place, towards the samples' average
/// mean and unbiased variance. Throws `ValueError` if they are needed and missing, or if a variance
/// would be taken of one element.
Tensor instance_norm(const Tensor& x, const std::optional<Tensor>& running_mean = {},
                     const std::optional<Tensor>& running_var = {},
                     const std::optional<Tensor>& weight = {},
                     const std::optional<Tensor>& bias = {}, InstanceNormOptions options = {});

/// Options of `batch_norm`.
struct BatchNormOptions {
  /// Whether x's own statistics are used, and update the running ones.
  bool training = false;
  /// The share of x's statistics in the updated running ones.
  double momentum = 0.1;
  double eps = 1e-5;
};

/// x [batch, channels, ...] less each channel's mean, over its standard deviation, times its
/// weight, plus its bias. In training, running statistics move, in place, towards the batch's mean
/// and unbiased variance. Throws `ValueError` if they are needed and missing, or if a variance
/// would be taken of one element.
Tensor batch_norm(const Tensor& x, const std::optional<Tensor>& running_mean,
                  const std::optional<Tensor>& running_var,
                  const std::optional<Tensor>& weight = {}, const std::optional<Tensor>& bias = {},
                  BatchNormOptions options = {});

}  // namespace nn
}  // namespace plait
#pragma GCC visibility pop
