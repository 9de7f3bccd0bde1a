#pragma once

// The two ways to compute attention. Both take checked operands in the order of
// `AttentionOperand`, and then the score program's tables. The mask is not yet broadcast, the sinks
// and scales have q's compute type, and k and v may have any dtype.

#include "plait/autograd.hpp"
#include "primitives/attention.hpp"

namespace plait::detail {

/// The public function that errors name.
inline const char* function_of(const AttentionForm& form) {
  return form.is_paged() ? "attention_paged" : form.is_packed ? "attention_varlen" : "attention";
}

/// The axis of q and of the result that queries lie along.
inline int query_axis(const AttentionForm& form) { return form.is_packed ? 0 : 2; }

/// One of the operands, or null if the form lacks it.
template <class List>
auto* find_operand(const AttentionForm& form, List& operands, AttentionOperand name) {
  return form.operands.has(name) ? &operands[form.operands.index(name)] : nullptr;
}

/// The most keys that one sequence can have.
inline std::int64_t key_capacity(const AttentionForm& form, const Tensors& operands) {
  const Tensor* table = find_operand(form, operands, AttentionOperand::page_table);
  return table != nullptr ? table->shape(1) * operands[1].shape(2)
                          : operands[1].shape(query_axis(form));
}

/// [batch, heads, queries, keys], of operands that are neither packed nor paged.
inline Shape scores_shape(const Tensors& operands) {
  Shape scores = operands[0].shape();
  scores.back() = operands[1].shape(2);
  return scores;
}

/// Throws `ValueError` with `message`, on a GPU at the next read, unless both vectors rise from 0
/// to their counts.
void check_starts(const Tensor& query_starts, std::int64_t queries, const Tensor& key_starts,
                  std::int64_t keys, const char* message);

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
Tensor fused_attention(const AttentionForm& form, Tensors operands);

}  // namespace plait::detail
