#pragma once

#include <optional>
#include <string_view>

#include "plait/indexing.hpp"

// Softmax, cross-entropy and the norms, under the rules of `nn.hpp`.

namespace PLAIT_API plait {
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

}  // namespace nn
}  // namespace plait
