#pragma once

#include <optional>
#include <string_view>

#include "plait/normalization.hpp"
#include "plait/packed.hpp"

// Losses, as in PyTorch, but with classes along the last axis. `cross_entropy` is in
// `normalization.hpp`. Each is in at least `float32`. They throw `TypeError` unless x is floating
// and the rest real, and `ValueError` for an unknown reduction or unless targets and weights
// broadcast to x's own shape, so that [n, 1] against [n] is no silent mistake.
#pragma GCC visibility push(default)
namespace plait {
namespace nn {

/// Options of `mse_loss` and `l1_loss`.
struct LossOptions {
  /// `"mean"`, `"sum"` or `"none"`.
  std::string_view reduction = "mean";
};

/// (x - target)², reduced. Throws `ValueError` unless the target broadcasts to x's shape.
Tensor mse_loss(const Tensor& x, const Tensor& target, LossOptions options = {});
/// |x - target|, reduced. Throws as `mse_loss` does.
Tensor l1_loss(const Tensor& x, const Tensor& target, LossOptions options = {});

/// Options of `huber_loss`.
struct HuberOptions {
  std::string_view reduction = "mean";
  double delta = 1;
};

/// Half the square of x - target up to `delta`, and from there on its tangent. Throws as `mse_loss`
/// does, and `ValueError` unless `delta` is positive.
Tensor huber_loss(const Tensor& x, const Tensor& target, HuberOptions options = {});

/// Options of `binary_cross_entropy_with_logits`.
struct BinaryCrossEntropyOptions {
  /// Multiplies each loss.
  std::optional<Tensor> weight{};
  std::string_view reduction = "mean";
  /// Multiplies the term of the positive class.
  std::optional<Tensor> pos_weight{};
};

/// -target log(sigmoid(logits)) - (1 - target) log(sigmoid(-logits)), reduced. Throws as
/// `mse_loss` does.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options = {});

/// Options of `kl_div`.
struct KlDivOptions {
  /// Also `"batchmean"`, the sum over the size of the first axis, which is the mean divergence.
  std::string_view reduction = "mean";
  /// Whether the target holds logarithms, as x does.
  bool log_target = false;
};

/// target * (log(target) - x) for log-probabilities x, or 0 where the target is, reduced. Throws as
/// `mse_loss` does.
Tensor kl_div(const Tensor& x, const Tensor& target, KlDivOptions options = {});

/// Options of `nll_loss`, which mean what those of `cross_entropy` do.
struct NllOptions {
  std::int64_t ignore_index = -100;
  std::string_view reduction = "mean";
  std::optional<Tensor> weight{};
};

/// Minus the element of log-probabilities x [..., classes] that each of the integer targets [...]
/// names, reduced. Throws as `cross_entropy` does.
Tensor nll_loss(const Tensor& x, const Tensor& targets, const NllOptions& options = {});

/// Options of `linear_cross_entropy`; those that `cross_entropy` has too mean the same.
struct LinearCrossEntropyOptions {
  std::optional<Tensor> bias{};
  std::int64_t ignore_index = -100;
  std::string_view reduction = "mean";
  double label_smoothing = 0;
  /// How many rows' logits exist at once. By default an eighth of the rows, and no more than 2²⁷
  /// logits, unless those would be fewer than the weight's elements.
  std::optional<std::int64_t> chunk_size{};
};

/// `cross_entropy(linear(x, weight, bias), targets)` for integer targets, a chunk of rows at a
/// time, so that the logits are never all held. For a mean or a sum, this call also finds the
/// gradients, and nothing is computed twice. Forward mode and second derivatives do hold the
/// logits. Throws as those two functions do, and `ValueError` for a `chunk_size` below 1.
Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& targets,
                            const LinearCrossEntropyOptions& options = {});
/// As above.
Tensor linear_cross_entropy(const Tensor& x, const PackedWeight& weight, const Tensor& targets,
                            const LinearCrossEntropyOptions& options = {});

}  // namespace nn
}  // namespace plait
#pragma GCC visibility pop
