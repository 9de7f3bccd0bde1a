// Attention composed of matrix products and a softmax, which stores every score.

#include <limits>

#include "nn/attention_paths.hpp"
#include "nn/scoring.hpp"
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

/// Where each pair of a query and a key lies, as `ScoreProgram::Input` defines it. Each tensor
/// broadcasts to [batch, heads, queries, keys].
struct PairCoordinates {
  Tensor sequence, query, key, position;
};

/// Which pairs the causal mask and the window leave.
Tensor causal_mask(const AttentionForm& form, const Tensor& key, const Tensor& position) {
  static const Formula in_window(attention_name,
                                 [](Value other, Value own, Value ahead, Value window) {
                                   const Value age = own + ahead - other;
                                   return (age >= 0) & (age < window);
                                 });
  return in_window(key, position, form.ahead,
                   form.window > 0 ? form.window : std::numeric_limits<std::int64_t>::max());
}

Value masked_score(Value product, Value scale, Value visible, Value bias) {
  const Value score =
      bias.is_weak() ? product * scale : product * scale + convert(bias, product.dtype());
  return visible.is_weak() ? score : where(visible, score, hidden);
}

/// Attention of q, k and v as [batch, heads, length, size], under the operands' mask and sinks.
class StoredScores {
 public:
  /// `visible` says what positions leave to each query. Only a score program needs `pairs`.
  StoredScores(const AttentionForm& form, const Tensors& operands, const PairCoordinates& pairs,
               std::optional<Tensor> visible)
      : form_(form), operands_(operands), pairs_(pairs), visible_(std::move(visible)) {
    if (const Tensor* mask = find_operand(form, operands, AttentionOperand::mask)) {
      if (mask->dtype() != bool_) bias_ = *mask;
      keep(bias_ ? bias_->astype(compute_type(q().dtype()), {.copy = false}) != hidden : *mask);
    }
    // The products must know what the program hides, so it first runs only to tell that.
    if (form.score.may_hide) {
      const auto scope = no_grad();
      keep(programmed(products())[ScoreProgram::score_output] != hidden);
    }
  }

  Tensor attend() const {
    const Tensor& v = operands_[2];
    const Tensor weights = grouped(this->weights());
    return by_heads(
        visible_ ? visible_sums(weights, v, grouped_pairs()).astype(q().dtype(), {.copy = false})
                 : multiply_matrices(weights, v, Rounding::to_operands, attention_name));
  }

 private:
  const Tensor& q() const { return operands_[0]; }
  void keep(const Tensor& kept) { visible_ = visible_ ? *visible_ & kept : kept; }

  /// The heads of a group become rows of one product, so that k and v are not repeated.
  Tensor grouped(const Tensor& x) const {
    const std::int64_t groups = operands_[1].shape(1);
    return x.reshape({q().shape(0), groups, q().shape(1) / groups * q().shape(2), x.shape(3)});
  }
  Tensor by_heads(const Tensor& x) const {
    return x.reshape({q().shape(0), q().shape(1), q().shape(2), x.shape(3)});
  }
  Tensor grouped_pairs() const { return grouped(broadcast_to(*visible_, scores_shape(operands_))); }

  Tensor products() const {
    const Tensor& k = operands_[1];
    return by_heads(visible_
                        ? visible_dots(grouped(q()), k, grouped_pairs())
                        : multiply_matrices(grouped(q()), k.mT(), Rounding::none, attention_name));
  }

  Tensors programmed(const Tensor& products) const {
    const std::int64_t heads = q().shape(1);
    const Tensor head = arange(heads, {.device = q().device()}).reshape({heads, 1, 1});
    Tensors inputs{products * form_.scale};
    for (const Tensor& x : {pairs_.sequence, head, pairs_.query, pairs_.key, pairs_.position})
      inputs.push_back(x.astype(int32));
    return run_score_program(form_.score, inputs,
                             std::span(operands_).last(form_.score.offsets.size()), visible_);
  }

  Tensor weights() const {
    static const Formula masked(attention_name, masked_score);
    static const Formula dropped(attention_name, [](Value weight, Value factor, Value like) {
      return cast(weight * factor, like.dtype());
    });
    const ScoreProgram& program = form_.score;
    const Tensors outputs = program ? programmed(products()) : Tensors{products()};
    const Tensor scores = masked
                              .bind(outputs[ScoreProgram::score_output], program ? 1 : form_.scale,
                                    or_else(visible_, true), or_else(bias_, 0))
                              .over(scores_shape(operands_), q().device())
                              .run();
    if (program.may_index_out_of_range) require_indices_in_range(scores);
    std::optional<Tensor> sinks;
    if (const Tensor* given = find_operand(form_, operands_, AttentionOperand::sinks))
      sinks = given->reshape({q().shape(1), 1, 1});
    if (!program.has_dropout) return attention_weights(scores, sinks, q().dtype());
    return dropped(attention_weights(scores, sinks, scores.dtype()),
                   outputs[ScoreProgram::dropout_output], q().dtype());
  }

  const AttentionForm& form_;
  const Tensors& operands_;
  const PairCoordinates& pairs_;
  std::optional<Tensor> visible_;
  std::optional<Tensor> bias_;
};

/// `take` along the first axis, where a negative index is out of range too.
Tensor take_unwrapped(const Tensor& x, const Tensor& indices, const char* name) {
  IndexedSelection picks = select_on_axis(x, indices, 0, name);
  picks.selection.from_end = false;
  return gather(x, picks);
}

/// The lengths, looked up among the valid ones, so that a wrong one is reported as the kernels do,
/// without waiting for a GPU.
Tensor checked_lengths(const Tensor& lengths, std::int64_t keys, const char* name) {
  const Tensor shorter = arange(std::max<std::int64_t>(keys, 1), {.device = lengths.device()});
  const Tensor is_full = lengths == keys;
  return where(is_full, keys, take_unwrapped(shorter, where(is_full, 0, lengths), name));
}

Tensor batched(const AttentionForm& form, const Tensors& operands,
               const std::optional<Tensor>& lengths, QueryBand band) {
  const Tensor& q = operands[0];
  const std::int64_t batch = q.shape(0);
  const std::int64_t queries = q.shape(2);
  const std::int64_t keys = operands[1].shape(2);
  // One query sees every valid key, causal or not.
  const bool is_causal = form.causal && (band.all > 1 || form.window > 0);
  const TensorOptions on_device{.device = q.device()};

  PairCoordinates pairs;
  std::optional<Tensor> visible;
  if (is_causal || lengths || form.score) pairs.key = arange(keys, on_device);
  if (lengths) visible = pairs.key < lengths->reshape({batch, 1, 1, 1});
  if (is_causal || form.score) {
    pairs.query = arange(band.first, band.first + queries, 1, on_device).reshape({queries, 1});
    pairs.position = lengths ? pairs.query + (lengths->reshape({batch, 1, 1, 1}) - band.all)
                             : pairs.query + (keys - band.all);
  }
  if (is_causal) {
    const Tensor in_window = causal_mask(form, pairs.key, pairs.position);
    visible = visible && form.ahead > 0 ? *visible & in_window : in_window;
  }
  if (form.score) pairs.sequence = arange(batch, on_device).reshape({batch, 1, 1, 1});
  return StoredScores(form, operands, pairs, visible).attend();
}

/// All tokens as one sequence under a mask, whose size is known without reading the lengths. k and
/// v are [1, heads, tokens, size].
Tensor packed(const AttentionForm& form, Tensors operands, const Tensor& key_starts,
              const Tensor& key_counts, QueryBand band) {
  const Tensor& query_starts = *find_operand(form, operands, AttentionOperand::query_starts);
  const Tensor query_ends = query_starts[slice(1)].astype(int64, {.copy = false});
  const TensorOptions on_device{.device = query_starts.device()};
  const Tensor tokens = arange(band.first, band.first + operands[0].shape(0), 1, on_device);
  const Tensor token = expand_dims(tokens, 1);

  PairCoordinates pairs;
  pairs.sequence = expand_dims(searchsorted(query_ends, tokens, {.side = "right"}), 1);
  const Tensor keys = take(key_counts, pairs.sequence);
  pairs.query = token - take(query_starts, pairs.sequence);
  pairs.key = arange(operands[1].shape(2), on_device) - take(key_starts, pairs.sequence);
  pairs.position = token - take(query_ends, pairs.sequence) + keys;
  Tensor visible = (pairs.key >= 0) & (pairs.key < keys);
  if (form.causal) visible = visible & causal_mask(form, pairs.key, pairs.position);
  operands[0] = expand_dims(transpose(operands[0], 0, 1), 0);
  return transpose(StoredScores(form, operands, pairs, visible).attend()[0], 0, 1);
}

/// The page table, with page 0 in place of those that no query sees.
Tensor needed_pages(const AttentionForm& form, const Tensors& operands, const Tensor& lengths) {
  const Tensor& table = *find_operand(form, operands, AttentionOperand::page_table);
  const std::int64_t page_size = operands[1].shape(2);
  const Tensor first_keys = arange(table.shape(1), {.device = table.device()}) * page_size;
  Tensor is_needed = first_keys < expand_dims(lengths, 1);
  Tensor first_position = lengths - 1;
  if (const Tensor* starts = find_operand(form, operands, AttentionOperand::query_starts)) {
    const Tensor queries = (*starts)[slice(1)] - (*starts)[slice(0, -1)];
    is_needed = is_needed & expand_dims(queries > 0, 1);
    first_position = lengths - queries;
  }
  if (form.window > 0) {
    const Tensor first_seen = first_position + (form.ahead - form.window + 1);
    is_needed = is_needed & (first_keys + page_size > expand_dims(first_seen, 1));
  }
  return where(is_needed, table, 0);
}

/// x times its scales, whose gradient is kept from the NaN that may lie past a length.
Tensor scaled_rows(const Tensor& x, const Tensor& scales) {
  static const Formula formula(attention_name, [](Value element, Value scale) {
    return element * where(isnan(element) | isinf(element), stop_gradient(scale), scale);
  });
  return formula(x, scales);
}

/// Copies each sequence's pages together, and computes in the compute type so that their scales
/// round nothing.
Tensor paged(const AttentionForm& form, Tensors operands, QueryBand band) {
  using enum AttentionOperand;
  const DType dtype = operands[0].dtype();
  const DType wide = compute_type(dtype);
  const std::int64_t capacity = key_capacity(form, operands);
  if (const Tensor* starts = find_operand(form, operands, query_starts))
    check_starts(*starts, band.all, *starts, band.all, paged_starts_message);
  const Tensor counts = checked_lengths(find_operand(form, operands, lengths)->astype(int64),
                                        capacity, form.lengths_name());
  const Tensor table = needed_pages(form, operands, counts);
  const std::int64_t sequences = table.shape(0);
  const auto unpaged = [&](const Tensor& pages, AttentionOperand scales_name, double scale) {
    const std::int64_t heads = pages.shape(1);
    Tensor x = take_unwrapped(pages, table, page_table_name).astype(wide, {.copy = false});
    if (const Tensor* scales = find_operand(form, operands, scales_name))
      x = scaled_rows(x, scales->reshape({heads, 1, 1}));
    if (scale != 1) x = x * scale;
    if (!form.is_packed)
      return transpose(x, 1, 2).reshape({sequences, heads, capacity, x.shape(4)});
    return moveaxis(x, 2, 0).reshape({1, heads, sequences * capacity, x.shape(4)});
  };
  operands[0] = operands[0].astype(wide, {.copy = false});
  operands[1] = unpaged(operands[1], k_scales, 1);
  operands[2] = unpaged(operands[2], v_scales, form.value_scale);
  const Tensor attended =
      form.is_packed
          ? packed(form, operands, arange(sequences, {.device = table.device()}) * capacity, counts,
                   band)
          : batched(form, operands, counts, band);
  return attended.astype(dtype, {.copy = false});
}

}  // namespace

void check_starts(const Tensor& query_starts, std::int64_t queries, const Tensor& key_starts,
                  std::int64_t keys, const char* message) {
  // Both vectors are checked at once, since a check costs a GPU several launches.
  static const Formula both_rise(
      attention_name,
      [](Value first_q, Value before_q, Value after_q, Value last_q, Value count_q, Value first_k,
         Value before_k, Value after_k, Value last_k, Value count_k) {
        return (first_q == 0) & (before_q <= after_q) & (last_q == count_q) & (first_k == 0) &
               (before_k <= after_k) & (last_k == count_k);
      });
  // Without sequences, the only element is paired with itself.
  const std::int64_t pairs = std::max<std::int64_t>(query_starts.size() - 1, 1);
  const auto before = [&](const Tensor& starts) { return narrow(starts, 0, 0, pairs); };
  const auto after = [&](const Tensor& starts) { return narrow(starts, 0, -pairs, pairs); };
  require_all(both_rise(query_starts[0], before(query_starts), after(query_starts),
                        query_starts[-1], queries, key_starts[0], before(key_starts),
                        after(key_starts), key_starts[-1], keys),
              message);
}

Tensor composed_attention(const AttentionForm& form, const Tensors& operands,
                          std::optional<QueryBand> band) {
  const QueryBand queries = band.value_or(QueryBand{0, operands[0].shape(query_axis(form))});
  if (form.is_paged()) return paged(form, operands, queries);
  Tensors alike = operands;
  const std::span<Tensor> keys_and_values = std::span(alike).subspan(1, 2);
  for (Tensor& x : keys_and_values) x = x.astype(operands[0].dtype(), {.copy = false});
  if (form.is_packed) {
    for (Tensor& x : keys_and_values) x = expand_dims(transpose(x, 0, 1), 0);
    const Tensor& starts = *find_operand(form, operands, AttentionOperand::key_starts);
    return packed(form, alike, starts, starts[slice(1)] - starts[slice(0, -1)], queries);
  }
  std::optional<Tensor> lengths;
  if (const Tensor* given = find_operand(form, operands, AttentionOperand::lengths))
    lengths = checked_lengths(*given, operands[1].shape(2), form.lengths_name());
  return batched(form, alike, lengths, queries);
}

}  // namespace plait::detail
