#pragma once

#include <optional>
#include <utility>

#include "plait/random.hpp"

#pragma GCC visibility push(default)
namespace plait {
namespace nn {

/// A number for all rows, or a tensor that broadcasts to one for each row.
struct RowSetting {
  RowSetting(double value) : number(value) {}
  RowSetting(Tensor values) : tensor(std::move(values)) {}

  std::optional<Tensor> tensor;
  /// Used if there is no tensor.
  double number = 0;
};

/// Options of `sample`, which apply in this order.
struct SampleOptions {
  /// Divides the logits. 0 is greedy: it picks the first of the largest.
  RowSetting temperature = 1;
  /// Keep this many of the likeliest tokens, or all if there are fewer.
  std::optional<RowSetting> top_k{};
  /// Of those, keep the fewest likeliest that have this share of their probability, one at least.
  std::optional<RowSetting> top_p{};
  /// Of those, keep the ones with at least this fraction of the likeliest one's probability.
  std::optional<RowSetting> min_p{};
  /// By default, that of the logits' device.
  std::optional<random::Generator> generator{};
};

/// For logits [..., tokens], an `int64` token drawn from the softmax of each row's kept logits. One
/// that ties with a kept logit is kept too, and one of -infinity is never drawn. Nothing is read
/// on the host. A `temperature` of the number 0 makes this `argmax`, and draws nothing.
///
/// Throws `TypeError` unless the logits are floating and a tensor of `top_k` has integers. Throws
/// `ValueError` if there is no token, if the temperature is negative or not finite, `top_k` below
/// 1, or `top_p` or `min_p` outside [0, 1], and if a row to draw from has a NaN or only -infinity.
/// A GPU reports such elements of tensors at the next read.
Tensor sample(const Tensor& logits, const SampleOptions& options = {});

}  // namespace nn
}  // namespace plait
#pragma GCC visibility pop
