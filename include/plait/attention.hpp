#pragma once

#include <optional>
#include <string_view>

#include "plait/tensor.hpp"

namespace PLAIT_API plait {
namespace nn {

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
