#pragma once

#include <optional>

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
  /// Boolean (false hides) or additive (-infinity hides); broadcasts to [batch, heads, queries,
  /// keys].
  std::optional<Tensor> mask{};
  /// [batch]: how many keys are valid. What lies past them has no effect.
  std::optional<Tensor> kv_lengths{};
};

/// Scaled dot-product attention over [batch, heads, length, head size]. k and v have a divisor of
/// q's heads. A hidden key has no effect on a query, nor the query on its gradients, even if one
/// holds NaN. A query that sees no key gives zeros. Throws `ValueError` for shapes that do not fit
/// together, and for a window without `causal` or below 1. Throws `IndexError` for a length below 0
/// or above the number of keys, which a GPU does at the next read.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options = {});

/// Options of `attention_varlen`, which apply to each sequence as in `attention`.
struct AttentionVarlenOptions {
  /// Multiplies the scores but not the sinks; by default 1 / sqrt(head size).
  std::optional<double> scale{};
  /// Hide later keys; a sequence's last query lines up with its last key.
  bool causal = false;
  /// With `causal`, keep only this many keys, which end at the query's own.
  std::optional<std::int64_t> window{};
  /// [heads]: exp(sink) joins the denominator of each of the head's rows.
  std::optional<Tensor> sinks{};
};

/// Attention within each of the sequences that lie one after another in [tokens, heads, head size].
/// The integer vectors `cu_seqlens_q` and `cu_seqlens_k` hold each sequence's first token, and then
/// the number of tokens. Throws as `attention` does, and `ValueError` unless they rise from 0 to
/// that number, which a GPU reports as it does an index out of range.
Tensor attention_varlen(const Tensor& q, const Tensor& k, const Tensor& v,
                        const Tensor& cu_seqlens_q, const Tensor& cu_seqlens_k,
                        const AttentionVarlenOptions& options = {});

}  // namespace nn
}  // namespace plait
