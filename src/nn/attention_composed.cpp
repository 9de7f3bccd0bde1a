// Attention composed of matrix products and a softmax, which stores every score.

#include <limits>

#include "nn/attention_paths.hpp"
#include "nn/softmax.hpp"
#include "nn/visible_products.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/kit/formula.hpp"
#include "ops/products/matmul.hpp"
#include "plait/creation.hpp"
#include "plait/index.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/sorting.hpp"

namespace plait::detail {
namespace {

constexpr const char* attention_name = "attention";
constexpr double hidden = -std::numeric_limits<double>::infinity();

/// Which of `keys` the causal mask and the window leave to the query at `from_end` < 0, when the
/// last query's own key is the one before `key_end`.
Tensor causal_mask(const AttentionForm& form, const Tensor& keys, const Tensor& from_end,
                   const Argument& key_end) {
  static const Formula in_window(attention_name,
                                 [](Value key, Value query, Value end, Value window) {
                                   const Value age = query + end - key;
                                   return (age >= 0) & (age < window);
                                 });
  return in_window(keys, from_end, key_end,
                   form.window > 0 ? form.window : std::numeric_limits<std::int64_t>::max());
}

Value masked_score(Value product, Value scale, Value visible, Value bias) {
  const Value score =
      bias.is_weak() ? product * scale : product * scale + convert(bias, product.dtype());
  return visible.is_weak() ? score : where(visible, score, hidden);
}

/// Attention of q, k and v as [batch, heads, length, size], under the operands' mask and sinks.
/// `visible` says what positions leave to each query.
Tensor attend_visible(const AttentionForm& form, const Tensors& operands,
                      std::optional<Tensor> visible) {
  static const Formula score(attention_name, masked_score);
  const Tensor& q = operands[0];
  const Tensor& k = operands[1];
  const Tensor& v = operands[2];
  std::optional<Tensor> bias;
  if (const Tensor* mask = find_operand(form, operands, AttentionOperand::mask)) {
    if (mask->dtype() != bool_) bias = *mask;
    const Tensor kept =
        bias ? bias->astype(compute_type(q.dtype()), {.copy = false}) != hidden : *mask;
    visible = visible ? *visible & kept : kept;
  }
  std::optional<Tensor> sinks;
  if (const Tensor* given = find_operand(form, operands, AttentionOperand::sinks))
    sinks = given->reshape({q.shape(1), 1, 1});

  // The heads of a group become rows of one product, so that k and v are not repeated.
  const auto grouped = [&](const Tensor& x) {
    return x.reshape({q.shape(0), k.shape(1), q.shape(1) / k.shape(1) * q.shape(2), x.shape(3)});
  };
  const auto by_heads = [&](const Tensor& x) {
    return x.reshape({q.shape(0), q.shape(1), q.shape(2), x.shape(3)});
  };
  const Tensor pairs = visible ? grouped(broadcast_to(*visible, scores_shape(operands))) : Tensor();
  const Tensor products =
      visible ? visible_dots(grouped(q), k, pairs)
              : multiply_matrices(grouped(q), k.mT(), Rounding::none, attention_name);
  const Tensor weights = grouped(attention_weights(
      score(by_heads(products), form.scale, or_else(visible, true), or_else(bias, 0)), sinks,
      q.dtype()));
  return by_heads(visible ? visible_sums(weights, v, pairs).astype(q.dtype(), {.copy = false})
                          : multiply_matrices(weights, v, Rounding::to_operands, attention_name));
}

/// The lengths, looked up among the valid ones, so that a wrong one is reported as the kernels do,
/// without waiting for a GPU.
Tensor checked_lengths(const Tensor& lengths, std::int64_t keys) {
  const Tensor shorter = arange(std::max<std::int64_t>(keys, 1), {.device = lengths.device()});
  const Tensor is_full = lengths == keys;
  IndexedSelection picks =
      select_on_axis(shorter, where(is_full, 0, lengths), 0, attention_lengths_name);
  picks.selection.from_end = false;
  return where(is_full, keys, gather(shorter, picks));
}

Tensor batched(const AttentionForm& form, const Tensors& operands, QueryBand band) {
  const Tensor& q = operands[0];
  const std::int64_t queries = q.shape(2);
  const std::int64_t key_count = operands[1].shape(2);
  // One query sees every valid key, causal or not.
  const bool is_causal = form.causal && (band.all > 1 || form.window > 0);
  const TensorOptions on_device{.device = q.device()};
  const Tensor* given_lengths = find_operand(form, operands, AttentionOperand::lengths);
  const Tensor keys =
      is_causal || given_lengths != nullptr ? arange(key_count, on_device) : Tensor();

  std::optional<Tensor> lengths;
  std::optional<Tensor> visible;
  if (given_lengths != nullptr) {
    lengths = checked_lengths(*given_lengths, key_count).reshape({q.shape(0), 1, 1, 1});
    visible = keys < *lengths;
  }
  if (is_causal) {
    const std::int64_t from_end = band.first - band.all;
    visible = causal_mask(form, keys,
                          arange(from_end, from_end + queries, 1, on_device).reshape({queries, 1}),
                          or_else(lengths, key_count));
  }
  return attend_visible(form, operands, visible);
}

/// For packed sequences, which keys each query sees: [queries, keys].
Tensor packed_mask(const AttentionForm& form, const Tensors& operands, std::int64_t first) {
  const Tensor query_ends =
      (*find_operand(form, operands, AttentionOperand::query_starts))[slice(1)];
  const Tensor& key_starts = *find_operand(form, operands, AttentionOperand::key_starts);
  const TensorOptions on_device{.device = key_starts.device()};
  const Tensor queries = arange(first, first + operands[0].shape(0), 1, on_device);
  const Tensor keys = arange(operands[1].shape(0), on_device);
  const Tensor sequence = searchsorted(query_ends, queries, {.side = "right"});
  const auto of_sequence = [&](const Tensor& x) { return expand_dims(take(x, sequence), 1); };
  const Tensor key_end = of_sequence(key_starts[slice(1)]);
  const Tensor from_end = expand_dims(queries, 1) - of_sequence(query_ends);
  return (keys >= of_sequence(key_starts)) &
         (form.causal ? causal_mask(form, keys, from_end, key_end) : keys < key_end);
}

/// All tokens as one sequence under a mask, whose size is known without reading the lengths.
Tensor packed(const AttentionForm& form, const Tensors& operands, QueryBand band) {
  Tensors by_heads = operands;
  for (Tensor& x : std::span(by_heads).first(3)) x = expand_dims(transpose(x, 0, 1), 0);
  return transpose(attend_visible(form, by_heads, packed_mask(form, operands, band.first))[0], 0,
                   1);
}

}  // namespace

Tensor composed_attention(const AttentionForm& form, const Tensors& operands,
                          std::optional<QueryBand> band) {
  const QueryBand whole{0, operands[0].shape(query_axis(form))};
  return (form.is_packed ? packed : batched)(form, operands, band.value_or(whole));
}

}  // namespace plait::detail
