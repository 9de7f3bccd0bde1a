// Attention composed of matrix products and a softmax, which stores every score.

#include <limits>

#include "nn/attention_paths.hpp"
#include "nn/softmax.hpp"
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

/// x [batch, heads, queries, n] times y [batch, K/V heads, n, m]. The heads of a group become rows
/// of one product, so that y is not repeated.
Tensor multiply_grouped(const Tensor& x, const Tensor& y, Rounding rounding) {
  const Shape grouped{x.shape(0), y.shape(1), x.shape(1) / y.shape(1) * x.shape(2), x.shape(3)};
  return multiply_matrices(x.reshape(grouped), y, rounding, attention_name)
      .reshape({x.shape(0), x.shape(1), x.shape(2), y.shape(3)});
}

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

Value masked_score(Value product, Value scale, Value visible, Value mask) {
  Value score = product * scale;
  if (!mask.is_weak()) {
    score =
        mask.dtype() == bool_ ? where(mask, score, hidden) : score + convert(mask, score.dtype());
  }
  return visible.is_weak() ? score : where(visible, score, hidden);
}

Tensor weights_of(const AttentionForm& form, const Tensors& operands, const Tensor& products,
                  const Argument& visible, const Argument& mask) {
  static const Formula score(attention_name, masked_score);
  std::optional<Tensor> sinks;
  if (const Tensor* given = find_operand(form, operands, AttentionOperand::sinks))
    sinks = given->reshape({products.shape(1), 1, 1});
  return attention_weights(score(products, form.scale, visible, mask), sinks, operands[0].dtype());
}

Tensor batched(const AttentionForm& form, const Tensors& operands, QueryBand band) {
  const Tensor& q = operands[0];
  Tensor k = operands[1];
  Tensor v = operands[2];
  const std::int64_t queries = q.shape(2);
  // One query sees every valid key, causal or not.
  const bool is_causal = form.causal && (band.all > 1 || form.window > 0);
  const TensorOptions on_device{.device = q.device()};
  const Tensor* given_lengths = find_operand(form, operands, AttentionOperand::lengths);
  const Tensor* given_mask = find_operand(form, operands, AttentionOperand::mask);
  const Tensor keys =
      is_causal || given_lengths != nullptr ? arange(k.shape(2), on_device) : Tensor();

  std::optional<Tensor> lengths;
  std::optional<Tensor> visible;
  if (given_lengths != nullptr) {
    lengths = clip(*given_lengths, 0, k.shape(2)).reshape({q.shape(0), 1, 1, 1});
    visible = keys < *lengths;
    // A weight of zero would not hide a NaN past the end.
    k = where(visible->mT(), k, 0);
    v = where(visible->mT(), v, 0);
  }
  if (is_causal) {
    const std::int64_t from_end = band.first - band.all;
    visible = causal_mask(form, keys,
                          arange(from_end, from_end + queries, 1, on_device).reshape({queries, 1}),
                          or_else(lengths, k.shape(2)));
  }
  const Argument mask = given_mask != nullptr ? Argument(*given_mask) : Argument(true);
  const Tensor weights = weights_of(form, operands, multiply_grouped(q, k.mT(), Rounding::none),
                                    or_else(visible, true), mask);
  return multiply_grouped(weights, v, Rounding::to_operands);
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

/// A packed operand as [1, heads, tokens, size], in two parts that keep its NaNs and infinities out
/// of the matrix products, where a weight of zero would carry them into other sequences.
struct Quarantined {
  explicit Quarantined(const Tensor& packed) {
    static const Formula finite_part(attention_name,
                                     [](Value x) { return where(isnan(x) | isinf(x), 0, x); });
    static const Formula nan_unless_finite(
        attention_name, [](Value x) { return widen(where(isnan(x) | isinf(x), x, 0)) * 0; });
    const Tensor x = expand_dims(transpose(packed, 0, 1), 0);
    finite = finite_part(x);
    taint = nan_unless_finite.bind(x).reduce(Combine::add, AxisSet(3, 4, attention_name), true);
  }

  Tensor finite;
  /// For each head and token, NaN if something was taken out, and else 0.
  Tensor taint;
};

/// All tokens as one sequence under a mask, whose size is known without reading the lengths.
Tensor packed(const AttentionForm& form, const Tensors& operands, QueryBand band) {
  // The gradient that comes back to a NaN is NaN, and must stay out of the products too.
  static const Formula sealed(attention_name, [](Value x) {
    return where(isnan(x), std::numeric_limits<double>::quiet_NaN(), x);
  });
  const Quarantined q(operands[0]);
  const Quarantined k(operands[1]);
  const Quarantined v(operands[2]);
  const Tensor visible = packed_mask(form, operands, band.first);
  const std::int64_t group = q.finite.shape(1) / k.finite.shape(1);
  const Tensor key_taint = repeat(k.taint + v.taint, group, {.axis = 1}).mT();
  const Tensor products = multiply_grouped(q.finite, k.finite.mT(), Rounding::none);
  const Tensor weights = weights_of(form, operands, products + q.taint, visible, key_taint);
  const Tensor result =
      multiply_grouped(where(visible, weights, 0), v.finite, Rounding::to_operands);
  return sealed(transpose(result[0], 0, 1));
}

}  // namespace

Tensor composed_attention(const AttentionForm& form, const Tensors& operands,
                          std::optional<QueryBand> band) {
  const QueryBand whole{0, operands[0].shape(query_axis(form))};
  return (form.is_packed ? packed : batched)(form, operands, band.value_or(whole));
}

}  // namespace plait::detail
