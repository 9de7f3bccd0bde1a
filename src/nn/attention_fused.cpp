// Attention through a back end's kernels.

#include <limits>

#include "nn/attention_paths.hpp"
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
  if (form.has_mask) {
    operands[mask_index(form)] = broadcast_to(operands[mask_index(form)], scores_shape(operands));
  }
  return operands;
}

AttentionSupport support_for(const AttentionForm& form, const Tensors& operands) {
  const DType dtype = operands[0].dtype();
  if (dtype != float32 && dtype != float16 && dtype != bfloat16) return {};
  if (std::ranges::any_of(operands, [](const Tensor& x) { return x.size() == 0; })) return {};
  const Tensors inputs = for_kernels(form, operands);
  SmallVector<const Array*, 8> arrays;
  for (const Tensor& x : inputs) arrays.push_back(&array_of(x));
  return Backend::of(operands[0].device()).supports(form, arrays);
}

/// The whole result from those of the parts. Comparing the parts in pairs needs no maximum to guard
/// against overflow, which saves a kernel: a ratio that overflows only makes a weight 0.
Tensor merge_parts(const Tensor& results, const Tensor& log_denominators, DType dtype) {
  static const Formula ratio("attention", [](Value other, Value own) {
    return exp(where(other == own, 0, other - own));  // Both may be -infinity.
  });
  static const Formula weighted("attention", Op::divide);
  const Tensor whole_over_part =
      ratio.bind(expand_dims(log_denominators, 1), log_denominators)
          .reduce(Combine::add, AxisSet(0, results.ndim() + 1, ""), false);
  return weighted.bind(results, whole_over_part)
      .reduce(Combine::add, AxisSet(0, results.ndim(), ""), false, dtype);
}

/// The result, and the logarithms of each part's denominators.
Tensors attend(const AttentionForm& form, int parts, const Tensors& operands) {
  Tensors outputs(2);
  dispatch(Attention(function_of(form), form, parts), no_rules,
           inputs_of(for_kernels(form, operands)), outputs);
  outputs[0] =
      parts == 1 ? outputs[0][0] : merge_parts(outputs[0], outputs[1], operands[0].dtype());
  return outputs;
}

/// A sink is a key whose value is zero, so of its score's gradient only the row's mean remains.
Tensor sinks_gradient(const Tensor& sinks, const Tensor& log_denominators, const Tensor& result,
                      const Tensor& cotangent) {
  static const Formula term("attention", [](Value sink, Value log_denominator, Value y, Value dy) {
    constexpr double absent = -std::numeric_limits<double>::infinity();
    return -where(sink == absent, 0, exp(sink - log_denominator)) * widen(y) * widen(dy);
  });
  const int rank = result.ndim();
  const AxisSet all_but_heads(rank == 4 ? Dims{0, 2, 3} : Dims{0, 2}, rank, "");
  return term
      .bind(sinks.reshape(joined(sinks.shape(), Shape(rank - 2, 1))), log_denominators, result,
            cotangent)
      .reduce(Combine::add, all_but_heads, false);
}

Tensors gradients_of(const AttentionForm& form, const Tensors& operands, const Tensors& outputs,
                     const Tensor& cotangent, const Flags& wanted) {
  const Tensor& result = outputs[0];
  const Tensor log_denominators =
      outputs[1].shape(0) == 1 ? outputs[1][0] : logsumexp(outputs[1], {.axis = 0});
  Tensors gradients(operands.size());
  if (wanted[0] || wanted[1] || wanted[2]) {
    Tensors inputs = for_kernels(form, operands);
    inputs.insert(inputs.end(), {result, cotangent, log_denominators});
    dispatch(AttentionGradient(function_of(form), form), no_rules, inputs_of(inputs),
             std::span(gradients).first(3));
  }
  if (form.has_sinks && wanted[sinks_index]) {
    gradients[sinks_index] =
        sinks_gradient(operands[sinks_index], log_denominators, result, cotangent);
  }
  return gradients;
}

/// Without a kernel, the composition is differentiated for a band of queries at a time, so that
/// memory stays linear in the length.
Tensors gradients_by_bands(const AttentionForm& form, const Tensors& operands,
                           const Tensor& cotangent) {
  constexpr std::int64_t scores_in_band = 1 << 24;
  const int axis = query_axis(form);
  const Tensor& q = operands[0];
  const std::int64_t queries = q.shape(axis);
  const std::int64_t scores_of_query = q.size() / q.shape(-1) / queries * operands[1].shape(axis);
  const std::int64_t band = std::max<std::int64_t>(scores_in_band / scores_of_query, 64);
  const Tensors whole = for_kernels(form, operands);
  // Those of k, v and the sinks are sums over the bands, and must not be rounded on the way.
  Tensors primals(whole.begin(), whole.begin() + static_cast<std::ptrdiff_t>(mask_index(form)));
  for (Tensor& x : primals) x = x.astype(float32, {.copy = false});
  const Tensor wide_q = primals[0];
  Tensors query_parts;
  Tensors gradients(operands.size());
  for (std::int64_t first = 0; first < queries; first += band) {
    const auto of_band = [&](const Tensor& x) {
      return narrow(x, axis, first, std::min(band, queries - first));
    };
    const auto attend_band = [&](Tensors inputs) {
      inputs.insert(inputs.end(), whole.begin() + std::ssize(inputs), whole.end());
      if (form.has_mask) inputs[mask_index(form)] = of_band(inputs[mask_index(form)]);
      return Tensors{composed_attention(form, inputs, QueryBand{first, queries})};
    };
    primals[0] = of_band(wide_q);
    const Tensors parts =
        vjp(attend_band, primals).pullback({of_band(cotangent).astype(float32, {.copy = false})});
    query_parts.push_back(parts[0]);
    for (std::size_t i = 1; i < parts.size(); ++i)
      gradients[i] = first == 0 ? parts[i] : gradients[i] + parts[i];
  }
  gradients[0] = concat(query_parts, {.axis = axis});
  for (std::size_t i = 0; i < primals.size(); ++i)
    gradients[i] = gradients[i].astype(operands[i].dtype(), {.copy = false});
  return gradients;
}

}  // namespace

Tensor fused_attention(const AttentionForm& form, const Tensors& operands) {
  const AttentionSupport support = support_for(form, operands);
  if (support.parts == 0) return composed_attention(form, operands);
  const Fused operation{
      .function = function_of(form),
      .composition =
          [form](const Tensors& inputs) { return Tensors{composed_attention(form, inputs)}; },
      .forward = [form,
                  support](const Tensors& inputs) { return attend(form, support.parts, inputs); },
      .backward =
          [form, support](const Tensors& inputs, const Tensors& outputs, const Tensors& cotangents,
                          const Flags& wanted) {
            if (form.has_mask && wanted[mask_index(form)]) return Tensors();
            if (!support.has_gradient) return gradients_by_bands(form, inputs, cotangents[0]);
            return gradients_of(form, inputs, outputs, cotangents[0], wanted);
          },
      .saves_outputs = support.has_gradient,
  };
  return operation(operands)[0];
}

}  // namespace plait::detail
