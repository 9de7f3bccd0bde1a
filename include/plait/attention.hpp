#pragma once

#include <functional>
#include <optional>
#include <variant>

#include "plait/random.hpp"

#pragma GCC visibility push(default)
namespace plait {
namespace nn {

/// The keys that a query sees around its own position.
struct Window {
  /// With `causal`, this many keys, which end at the query's own.
  Window(std::int64_t keys) : before(keys > 0 ? keys - 1 : -1) {}
  /// The query's own key, and this many on each side of it.
  Window(std::int64_t keys_before, std::int64_t keys_after)
      : before(keys_before), after(keys_after) {}

  /// How many earlier keys a query sees.
  std::int64_t before;
  /// How many later keys it sees, if the window has two sides.
  std::optional<std::int64_t> after;
};

/// Changes one scaled score. The other arguments are `int32` indices; `query` and `key` count from
/// the start of their sequence. It must be element-wise, and may index tensors that it captures,
/// which get gradients. A result of -infinity hides the key.
using ScoreFunction =
    std::function<Tensor(const Tensor& score, const Tensor& batch, const Tensor& head,
                         const Tensor& query, const Tensor& key)>;

/// Options of `attention`. A score passes through `scale`, `softcap`, `alibi_slopes`, `score` and
/// the masks, in that order.
struct AttentionOptions {
  /// Multiplies the scores but not the sinks; by default 1 / sqrt(head size).
  std::optional<double> scale{};
  /// Hide later keys. A query's position is such that the last lines up with the last valid key.
  bool causal = false;
  /// With `causal`, a number of keys that end at the query's own; or a pair (before, after).
  std::optional<Window> window{};
  /// [heads]: exp(sink) joins the denominator of each of the head's rows.
  std::optional<Tensor> sinks{};
  /// Boolean (false hides) or additive (-infinity hides); broadcasts to [batch, heads, queries,
  /// keys].
  std::optional<Tensor> mask{};
  /// [batch]: how many keys are valid. What lies past them has no effect.
  std::optional<Tensor> kv_lengths{};
  /// Replaces each score with softcap * tanh(score / softcap).
  std::optional<double> softcap{};
  /// [heads] or [batch, heads]: adds -slope * |key - the query's position|.
  std::optional<Tensor> alibi_slopes{};
  /// The probability that a weight is dropped after the softmax. The others are scaled up.
  double dropout = 0;
  /// An element-wise f(score, batch, head, query, key), which may index tensors that it captures.
  ScoreFunction score{};
  /// For `dropout`; by default the device's.
  std::optional<random::Generator> generator{};
};

/// Scaled dot-product attention over [batch, heads, length, head size]. k and v have a divisor of
/// q's heads, and are read in place if their dtype is narrower than q's. A hidden key has no effect
/// on a query, nor the query on its gradients, even if one holds NaN. A query that sees no key
/// gives zeros. Throws `ValueError` for shapes that do not fit together, for options out of range,
/// for a one-sided window without `causal`, and for a `score` that is not element-wise. Throws
/// `IndexError` for a length below 0 or above the number of keys, and if `score` indexes out of
/// range for a visible key; a GPU does so at the next read.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options = {});

/// Options of `attention_varlen`, which apply to each sequence as in `attention`.
struct AttentionVarlenOptions {
  /// Multiplies the scores but not the sinks; by default 1 / sqrt(head size).
  std::optional<double> scale{};
  /// Hide later keys; a sequence's last query lines up with its last key.
  bool causal = false;
  /// With `causal`, a number of keys that end at the query's own; or a pair (before, after).
  std::optional<Window> window{};
  /// [heads]: exp(sink) joins the denominator of each of the head's rows.
  std::optional<Tensor> sinks{};
  /// Replaces each score with softcap * tanh(score / softcap).
  std::optional<double> softcap{};
  /// [heads] or [sequences, heads]: adds -slope * |key - the query's position|.
  std::optional<Tensor> alibi_slopes{};
  /// The probability that a weight is dropped after the softmax. The others are scaled up.
  double dropout = 0;
  /// An element-wise f(score, sequence, head, query, key), which may index tensors it captures.
  ScoreFunction score{};
  /// For `dropout`; by default the device's.
  std::optional<random::Generator> generator{};
};

/// Attention within each of the sequences that lie one after another in [tokens, heads, head size].
/// The integer vectors `cu_seqlens_q` and `cu_seqlens_k` hold each sequence's first token, and then
/// the number of tokens. Throws as `attention` does, and `ValueError` unless they rise from 0 to
/// that number, which a GPU reports as it does an index out of range.
Tensor attention_varlen(const Tensor& q, const Tensor& k, const Tensor& v,
                        const Tensor& cu_seqlens_q, const Tensor& cu_seqlens_k,
                        const AttentionVarlenOptions& options = {});

/// Options of `attention_paged`, which apply to each sequence as in `attention`.
struct AttentionPagedOptions {
  /// [sequences + 1]: each sequence's first token in q, and then the number of tokens. Without it,
  /// each sequence has one query.
  std::optional<Tensor> cu_seqlens_q{};
  /// Hide later keys; a sequence's last query lines up with its last key.
  bool causal = true;
  /// Multiplies the stored keys: a number, or a tensor with one element or one for each K/V head.
  std::optional<std::variant<double, Tensor>> k_scale{};
  /// Multiplies the stored values, likewise.
  std::optional<std::variant<double, Tensor>> v_scale{};
  /// Multiplies the scores but not the sinks; by default 1 / sqrt(head size).
  std::optional<double> scale{};
  /// With `causal`, a number of keys that end at the query's own; or a pair (before, after).
  std::optional<Window> window{};
  /// [heads]: exp(sink) joins the denominator of each of the head's rows.
  std::optional<Tensor> sinks{};
  /// Replaces each score with softcap * tanh(score / softcap).
  std::optional<double> softcap{};
  /// [heads] or [sequences, heads]: adds -slope * |key - the query's position|.
  std::optional<Tensor> alibi_slopes{};
  /// The probability that a weight is dropped after the softmax. The others are scaled up.
  double dropout = 0;
  /// An element-wise f(score, sequence, head, query, key), which may index tensors it captures.
  ScoreFunction score{};
  /// For `dropout`; by default the device's.
  std::optional<random::Generator> generator{};
};

/// Attention of q [tokens, heads, head size] over a cache in pages, [pages, page size, K/V heads,
/// head size], which is read in place. Pages hold floats, FP8 among them, or `int8`, and their size
/// is a power of two from 16 to 256. Row s of `page_table` lists the pages of sequence s in order,
/// and `kv_lengths[s]` counts its keys, with those of its queries. What lies past a length, in a
/// page or in the table, has no effect. Throws as `attention_varlen` does, and `IndexError` for a
/// page number or a length out of range, which a GPU does at the next read.
Tensor attention_paged(const Tensor& q, const Tensor& k_pages, const Tensor& v_pages,
                       const Tensor& page_table, const Tensor& kv_lengths,
                       const AttentionPagedOptions& options = {});

}  // namespace nn
}  // namespace plait
#pragma GCC visibility pop
