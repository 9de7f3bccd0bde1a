// Checks attention's arguments, and brings them into the form that both of its paths take.

#include "plait/attention.hpp"

#include <cmath>

#include "nn/attention_paths.hpp"
#include "nn/checks.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/kit/formula.hpp"
#include "plait/index.hpp"
#include "plait/manipulation.hpp"

namespace plait::nn {

using detail::AttentionForm;
using detail::AttentionOperand;
using detail::fail;
using detail::Formula;
using detail::Value;

namespace {

/// The axis of heads is the same in both layouts.
constexpr int heads_axis = 1;

void check_operands(const AttentionForm& form, const Tensor& q, const Tensor& k, const Tensor& v) {
  const char* function = function_of(form);
  const auto fail_shapes = [&](const char* problem) {
    fail<ValueError>(function, problem, ": q is ", q.shape(), ", k is ", k.shape(), " and v is ",
                     v.shape());
  };
  detail::require_floating(q, "q", function);
  detail::require_floating(k, "k", function);
  detail::require_floating(v, "v", function);
  const int rank = form.is_packed ? 3 : 4;
  if (q.ndim() != rank || k.ndim() != rank || v.ndim() != rank) {
    fail_shapes(form.is_packed ? "each must be [tokens, heads, head size]"
                               : "each must be [batch, heads, length, head size]");
  }
  if (detail::sublist(k.shape(), 0, -1) != detail::sublist(v.shape(), 0, -1)) {
    fail_shapes("k and v may differ only in head size");
  }
  if (!form.is_packed && q.shape(0) != k.shape(0)) fail_shapes("q and k differ in batch");
  if (q.shape().back() != k.shape().back()) fail_shapes("q and k differ in head size");
  if (k.shape(heads_axis) == 0 || q.shape(heads_axis) % k.shape(heads_axis) != 0) {
    fail_shapes("the heads of k do not divide those of q");
  }
}

/// One call, with the operands that it has so far.
struct AttentionCall {
  AttentionCall(const Tensor& q, const Tensor& k, const Tensor& v,
                const AttentionVarlenOptions& options, bool is_packed)
      : form{.causal = options.causal, .is_packed = is_packed} {
    const char* function = function_of(form);
    check_operands(form, q, k, v);
    if (options.window && !options.causal) fail<ValueError>(function, "a window needs causal");
    if (options.window && *options.window < 1) {
      fail<ValueError>(function, "the window is ", *options.window, " but must be at least 1");
    }
    detail::require_shape(options.sinks, {q.shape(heads_axis)}, "sinks", function);

    form.scale = options.scale.value_or(1 / std::sqrt(std::max<std::int64_t>(q.shape().back(), 1)));
    // A window that hides nothing is none, so kernels never meet a huge one.
    if (options.window && *options.window < k.shape(is_packed ? 0 : 2))
      form.window = *options.window;
    operands = {q, k.astype(q.dtype(), {.copy = false}), v.astype(q.dtype(), {.copy = false})};
    if (options.sinks) {
      const DType wide = detail::compute_type(q.dtype());
      add(AttentionOperand::sinks, contiguous(options.sinks->astype(wide, {.copy = false})));
    }
  }

  Tensor add(AttentionOperand operand, const Tensor& x) {
    form.operands.add(operand);
    operands.insert(operands.begin() + static_cast<std::ptrdiff_t>(form.operands.index(operand)),
                    x);
    return x;
  }

  void add_mask(const Tensor& mask) {
    const char* function = function_of(form);
    if (mask.dtype() != bool_) detail::require_floating(mask, "a mask that is not bool", function);
    const Shape scores = detail::scores_shape(operands);
    if (!detail::broadcasts_to(mask.shape(), scores)) {
      fail<ValueError>(function, "the mask is ", mask.shape(),
                       ", which does not broadcast to the scores' ", scores);
    }
    const DType wide = detail::compute_type(operands[0].dtype());
    add(AttentionOperand::mask,
        mask.dtype() == float64 ? mask.astype(wide, {.copy = false}) : mask);
  }

  Tensor add_positions(AttentionOperand operand, const Tensor& positions, const char* name) {
    if (!positions.dtype().is_integer()) {
      fail<TypeError>(function_of(form), name, " must be integers, not ", positions.dtype());
    }
    return add(operand, contiguous(detail::as_indices(positions, function_of(form))));
  }

  AttentionForm form;
  Tensors operands;
};

/// Both vectors are checked at once, since a check costs a GPU several launches.
void check_starts(const Tensor& query_starts, std::int64_t queries, const Tensor& key_starts,
                  std::int64_t keys) {
  static const Formula both_rise(
      "attention_varlen",
      [](Value first_q, Value before_q, Value after_q, Value last_q, Value count_q, Value first_k,
         Value before_k, Value after_k, Value last_k, Value count_k) {
        return (first_q == 0) & (before_q <= after_q) & (last_q == count_q) & (first_k == 0) &
               (before_k <= after_k) & (last_k == count_k);
      });
  // Without sequences, the only element is paired with itself.
  const std::int64_t pairs = std::max<std::int64_t>(query_starts.size() - 1, 1);
  const auto before = [&](const Tensor& starts) { return narrow(starts, 0, 0, pairs); };
  const auto after = [&](const Tensor& starts) { return narrow(starts, 0, -pairs, pairs); };
  detail::require_all(
      both_rise(query_starts[0], before(query_starts), after(query_starts), query_starts[-1],
                queries, key_starts[0], before(key_starts), after(key_starts), key_starts[-1],
                keys),
      "attention_varlen: cu_seqlens_q and cu_seqlens_k must start at 0, never decrease, and end at "
      "the number of tokens of q and of k");
}

}  // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options) {
  AttentionCall call(q, k, v, {options.scale, options.causal, options.window, options.sinks},
                     false);
  if (options.mask) call.add_mask(*options.mask);
  if (options.kv_lengths) {
    detail::require_shape(options.kv_lengths, {q.shape(0)}, "kv_lengths", "attention");
    call.add_positions(AttentionOperand::lengths, *options.kv_lengths, "kv_lengths");
  }
  return fused_attention(call.form, call.operands);
}

Tensor attention_varlen(const Tensor& q, const Tensor& k, const Tensor& v,
                        const Tensor& cu_seqlens_q, const Tensor& cu_seqlens_k,
                        const AttentionVarlenOptions& options) {
  AttentionCall call(q, k, v, options, true);
  if (cu_seqlens_q.ndim() != 1 || cu_seqlens_q.size() == 0 ||
      cu_seqlens_k.shape() != cu_seqlens_q.shape()) {
    fail<ValueError>("attention_varlen", "cu_seqlens_q is ", cu_seqlens_q.shape(),
                     " and cu_seqlens_k is ", cu_seqlens_k.shape(),
                     ", but both must be [sequences + 1]");
  }
  const Tensor query_starts =
      call.add_positions(AttentionOperand::query_starts, cu_seqlens_q, "cu_seqlens_q");
  const Tensor key_starts =
      call.add_positions(AttentionOperand::key_starts, cu_seqlens_k, "cu_seqlens_k");
  check_starts(query_starts, q.shape(0), key_starts, k.shape(0));
  return fused_attention(call.form, call.operands);
}

}  // namespace plait::nn
