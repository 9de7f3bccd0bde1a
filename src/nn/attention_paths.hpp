#pragma once

// The two ways to compute attention. Both take checked operands in the order of
// `AttentionOperand`, except that the mask is not yet broadcast and the sinks have q's compute
// type.

#include "plait/autograd.hpp"
#include "primitives/attention.hpp"

namespace plait::detail {

/// The public function that errors name.
inline const char* function_of(const AttentionForm& form) {
  return form.is_packed ? "attention_varlen" : "attention";
}

/// The axis of q and of the result that queries lie along.
inline int query_axis(const AttentionForm& form) { return form.is_packed ? 0 : 2; }

/// One of the operands, or null if the form lacks it.
template <class List>
auto* find_operand(const AttentionForm& form, List& operands, AttentionOperand name) {
  return form.operands.has(name) ? &operands[form.operands.index(name)] : nullptr;
}

/// [batch, heads, queries, keys], of operands that are not packed.
inline Shape scores_shape(const Tensors& operands) {
  Shape scores = operands[0].shape();
  scores.back() = operands[1].shape(2);
  return scores;
}

/// Where the queries that q and the mask hold lie among all of them.
struct QueryBand {
  std::int64_t first;
  std::int64_t all;
};

/// From other functions, for every dtype and derivative. It stores every score, so its memory is
/// quadratic in the length.
Tensor composed_attention(const AttentionForm& form, const Tensors& operands,
                          std::optional<QueryBand> band = {});

/// With the back end's kernels where it has them, and else as `composed_attention`.
Tensor fused_attention(const AttentionForm& form, const Tensors& operands);

}  // namespace plait::detail
