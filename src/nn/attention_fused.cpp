// Attention through a back end's FlashAttention kernels, and the merge of their splits.

#include <algorithm>
#include <limits>

#include "nn/attention_paths.hpp"
#include "nn/scoring.hpp"
#include "ops/kit/formula.hpp"
#include "plait/index.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/reduction.hpp"
#include "primitives/backend.hpp"
#include "transforms/fused.hpp"

namespace plait::detail {
namespace {

/// The operands as the primitives take them.
Tensors for_kernels(const AttentionForm& form, Tensors operands) {
  if (Tensor* mask = find_operand(form, operands, AttentionOperand::mask))
    *mask = broadcast_to(*mask, scores_shape(operands));
  return operands;
}

/// Casts k and v to q's dtype.
void unify_dtypes(Tensors& operands) {
  for (Tensor& x : std::span(operands).subspan(1, 2))
    x = x.astype(operands[0].dtype(), {.copy = false});
}

/// The back end's kernels for attention and for its gradient.
std::pair<KernelSupport, KernelSupport> kernels_for(const AttentionForm& form,
                                                    const Tensors& operands) {
  const DType dtype = operands[0].dtype();
  if (dtype != float32 && dtype != float16 && dtype != bfloat16) return {};
  if (operands[1].dtype() == float64 || operands[2].dtype() == float64) return {};
  if (std::ranges::any_of(operands, [](const Tensor& x) { return x.size() == 0; })) return {};
  const Tensors inputs = for_kernels(form, operands);
  SmallVector<const Array*, 8> arrays;
  for (const Tensor& x : inputs) arrays.push_back(&array_of(x));
  Backend& backend = Backend::of(operands[0].device());
  const KernelSupport forward = backend.supports(Attention(function_of(form), form), arrays);
  // Decoding records no gradient, and should not pay for planning one.
  if (!forward || form.is_paged() || !is_tracked(inputs_of(operands))) return {forward, {}};
  const Array k{arrays[1]->layout(), dtype, nullptr};
  const Array v{arrays[2]->layout(), dtype, nullptr};
  arrays[1] = &k;
  arrays[2] = &v;
  return {forward, backend.supports(AttentionGradient(function_of(form), form), arrays)};
}

/// The two columns of `Attention`'s second output.
struct RowStatistics {
  explicit RowStatistics(const Tensor& both)
      : max(narrow(both, -1, 0, 1)), sum(narrow(both, -1, 1, 1)) {}

  Tensor max;
  Tensor sum;
};

/// A row sum about the max `own`, made relative to `reference`. Both may be -infinity.
Value rebased_sum(Value sum, Value own, Value reference) {
  return sum * exp(where(own == reference, 0, own - reference));
}

/// The whole result from those of the splits. Comparing the splits in pairs needs no maximum to
/// guard against overflow, which saves a kernel: a ratio that overflows only makes a weight 0.
Tensor merge_splits(const Tensor& results, const RowStatistics& splits, DType dtype) {
  static const Formula ratio("attention", [](Value other_sum, Value other, Value sum, Value own) {
    return rebased_sum(other_sum / sum, other, own);
  });
  static const Formula weighted("attention", Op::divide);
  const Tensor whole_over_split =
      ratio.bind(expand_dims(splits.sum, 1), expand_dims(splits.max, 1), splits.sum, splits.max)
          .reduce(Combine::add, AxisSet(0, results.ndim() + 1, ""), false);
  return weighted.bind(results, whole_over_split)
      .reduce(Combine::add, AxisSet(0, results.ndim(), ""), false, dtype);
}

/// The statistics of whole rows from those of the splits.
Tensor merge_statistics(const Tensor& statistics) {
  static const Formula term("attention", rebased_sum);
  if (statistics.shape(0) == 1) return statistics[0];
  const RowStatistics splits(statistics);
  const Tensor top = max(splits.max, {.axis = 0});
  const Tensor total = term.bind(splits.sum, splits.max, top)
                           .reduce(Combine::add, AxisSet(0, statistics.ndim(), ""), false);
  return concat({top, total}, {.axis = -1});
}

/// The result, and each split's statistics.
Tensors attend(const AttentionForm& form, int splits, const Tensors& operands) {
  Tensors outputs(2);
  dispatch(Attention(function_of(form), form, splits), no_rules,
           inputs_of(for_kernels(form, operands)), outputs);
  if (form.score.may_index_out_of_range) require_indices_in_range(RowStatistics(outputs[1]).max);
  outputs[0] = splits == 1
                   ? outputs[0][0]
                   : merge_splits(outputs[0], RowStatistics(outputs[1]), operands[0].dtype());
  return outputs;
}

/// A sink is a key whose value is zero, so of its score's gradient only the row's mean remains.
Tensor sinks_gradient(const Tensor& sinks, const RowStatistics& rows, const Tensor& result,
                      const Tensor& cotangent) {
  static const Formula term("attention", [](Value sink, Value top, Value total, Value y, Value dy) {
    constexpr double absent = -std::numeric_limits<double>::infinity();
    return -where(sink == absent, 0, exp(sink - top) / total) * widen(y) * widen(dy);
  });
  const int rank = result.ndim();
  const AxisSet all_but_heads(rank == 4 ? Dims{0, 2, 3} : Dims{0, 2}, rank, "");
  return term
      .bind(sinks.reshape(joined(sinks.shape(), Shape(rank - 2, 1))), rows.max, rows.sum, result,
            cotangent)
      .reduce(Combine::add, all_but_heads, false);
}

bool is_wanted(const AttentionForm& form, const Flags& wanted, AttentionOperand operand) {
  return form.operands.has(operand) && wanted[form.operands.index(operand)];
}

Tensors gradients_of(const AttentionForm& form, const Tensors& operands, const Tensors& outputs,
                     const Tensor& cotangent, const Flags& wanted) {
  const Tensor& result = outputs[0];
  const Tensor statistics = merge_statistics(outputs[1]);
  Tensors gradients(operands.size());
  if (wanted[0] || wanted[1] || wanted[2]) {
    Tensors inputs = for_kernels(form, operands);
    unify_dtypes(inputs);
    inputs.insert(inputs.end() - std::ssize(form.score.offsets), {result, cotangent, statistics});
    dispatch(AttentionGradient(function_of(form), form), no_rules, inputs_of(inputs),
             std::span(gradients).first(3));
    for (const int i : {1, 2}) {
      gradients[i] =
          wanted[i] ? gradients[i].astype(operands[i].dtype(), {.copy = false}) : Tensor();
    }
  }
  if (is_wanted(form, wanted, AttentionOperand::sinks)) {
    const std::size_t sinks = form.operands.index(AttentionOperand::sinks);
    gradients[sinks] =
        sinks_gradient(operands[sinks], RowStatistics(statistics), result, cotangent);
  }
  return gradients;
}

std::int64_t queries_in_band(const AttentionForm& form, const Tensors& operands) {
  constexpr std::int64_t least_queries = 64;
  // A score program keeps several tensors of the scores' size.
  std::int64_t scores = form.score ? 1 << 18 : 1 << 24;
  // Each band also pays for a gradient of each table's size.
  for (const Tensor& table : std::span(operands).last(form.score.offsets.size()))
    scores = std::max(scores, table.size());
  const Tensor& q = operands[0];
  const Tensor* page_table = find_operand(form, operands, AttentionOperand::page_table);
  const std::int64_t keys = key_capacity(form, operands) *
                            (form.is_packed && page_table != nullptr ? page_table->shape(0) : 1);
  const std::int64_t rows_of_query = q.size() / q.shape(-1) / q.shape(query_axis(form));
  return std::max(scores / (rows_of_query * keys), least_queries);
}

/// The composition for one band, without the last keys if the shapes show that it sees none of
/// them.
Tensor attend_band(const AttentionForm& form, Tensors operands, QueryBand band) {
  if (form.causal && !form.is_packed && !form.operands.has(AttentionOperand::lengths)) {
    const std::int64_t unseen = band.all - band.first - operands[0].shape(2) - form.ahead;
    const std::int64_t seen = operands[1].shape(2) - unseen;
    if (unseen > 0 && seen > 0) {
      for (Tensor& x : std::span(operands).subspan(1, 2)) x = narrow(x, 2, 0, seen);
      if (Tensor* mask = find_operand(form, operands, AttentionOperand::mask))
        *mask = narrow(*mask, 3, 0, seen);
      // Dropping as many queries from the end keeps every position.
      band.all -= unseen;
    }
  }
  return composed_attention(form, operands, band);
}

/// Without a kernel, as for pages and a score program's tables, the composition is differentiated
/// for a band of queries at a time, so that memory stays linear in the length.
Tensors gradients_by_bands(const AttentionForm& form, const Tensors& operands,
                           const Tensor& cotangent, const Flags& wanted) {
  const int axis = query_axis(form);
  const std::int64_t queries = operands[0].shape(axis);
  const std::int64_t band = queries_in_band(form, operands);
  // All gradients but q's are sums over the bands, and must not be rounded on the way.
  Tensors whole = for_kernels(form, operands);
  for (Tensor& x : std::span(whole).first(form.is_paged() ? 1 : 3))
    x = x.astype(float32, {.copy = false});
  std::vector<std::size_t> varying{0};
  Tensors primals{whole[0]};
  for (std::size_t i = 1; i < whole.size(); ++i) {
    if (!wanted[i]) continue;
    varying.push_back(i);
    primals.push_back(whole[i].astype(compute_type(whole[i].dtype()), {.copy = false}));
  }

  Tensors query_parts;
  Tensors gradients(operands.size());
  for (std::int64_t first = 0; first < queries; first += band) {
    const auto of_band = [&](const Tensor& x) {
      return narrow(x, axis, first, std::min(band, queries - first));
    };
    const auto of_varying = [&](const Tensors& given) {
      Tensors inputs = whole;
      for (std::size_t i = 0; i < given.size(); ++i) inputs[varying[i]] = given[i];
      if (Tensor* mask = find_operand(form, inputs, AttentionOperand::mask)) *mask = of_band(*mask);
      return Tensors{attend_band(form, std::move(inputs), {first, queries})};
    };
    primals[0] = of_band(whole[0]);
    const Tensors parts =
        vjp(of_varying, primals).pullback({of_band(cotangent).astype(float32, {.copy = false})});
    query_parts.push_back(parts[0]);
    for (std::size_t i = 1; i < parts.size(); ++i)
      gradients[varying[i]] = first == 0 ? parts[i] : gradients[varying[i]] + parts[i];
  }
  gradients[0] = concat(query_parts, {.axis = axis});
  for (const std::size_t i : varying)
    gradients[i] = gradients[i].astype(operands[i].dtype(), {.copy = false});
  return gradients;
}

}  // namespace

Tensor fused_attention(const AttentionForm& form, Tensors operands) {
  auto kernels = kernels_for(form, operands);
  const DType dtype = operands[0].dtype();
  if (!kernels.first && !form.is_paged() &&
      (operands[1].dtype() != dtype || operands[2].dtype() != dtype)) {
    unify_dtypes(operands);
    kernels = kernels_for(form, operands);
  }
  const auto [forward, backward] = kernels;
  if (!forward) return composed_attention(form, operands);
  const Fused operation{
      .function = function_of(form),
      .composition =
          [form](const Tensors& inputs) { return Tensors{composed_attention(form, inputs)}; },
      .forward = [form, splits = forward.splits](
                     const Tensors& inputs) { return attend(form, splits, inputs); },
      .backward =
          [form, has_kernel = backward.has_kernel](const Tensors& inputs, const Tensors& outputs,
                                                   const Tensors& cotangents, const Flags& wanted) {
            if (is_wanted(form, wanted, AttentionOperand::mask)) return Tensors();
            const auto tables = wanted.end() - std::ssize(form.score.offsets);
            if (!has_kernel || std::find(tables, wanted.end(), true) != wanted.end())
              return gradients_by_bands(form, inputs, cotangents[0], wanted);
            return gradients_of(form, inputs, outputs, cotangents[0], wanted);
          },
      .saved = backward.has_kernel ? Fused::Saved::all : Fused::Saved::nothing,
  };
  return operation(operands)[0];
}

}  // namespace plait::detail
