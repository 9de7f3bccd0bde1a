#pragma once

#include "primitives/primitive.hpp"

namespace plait::detail {

/// The arguments of attention that are not tensors, and which of the optional tensors there are.
struct AttentionForm {
  /// How many of the inputs are operands.
  std::size_t operand_count() const;

  double scale = 1;
  /// The last query lines up with the last valid key.
  bool causal = false;
  /// With `causal`, how many keys a query sees, up to its own; 0 for all.
  std::int64_t window = 0;
  bool has_sinks = false;
  bool has_mask = false;
  bool has_lengths = false;
  /// Whether sequences lie one after another in [tokens, heads, size], not in
  /// [batch, heads, length, size].
  bool is_packed = false;
};

/// The first inputs of both primitives, in their order, without those that the form lacks.
struct AttentionOperands {
  AttentionOperands(const AttentionForm& form, Arrays inputs);

  /// A tensor in either form as [batch, heads, length, size], with a batch of 1 if it is packed.
  Array by_heads(const Array& x) const;

  bool is_packed;
  /// After `by_heads`: any views of one dtype. k and v have a divisor of q's heads.
  Array q, k, v;
  /// [heads], contiguous `float32`.
  const Array* sinks = nullptr;
  /// [batch, heads, queries, keys], any view, `bool` or a float of at most 32 bits.
  const Array* mask = nullptr;
  /// The valid keys of each batch entry. This and the next are contiguous `int64` vectors, whose
  /// values kernels must clamp.
  const Array* lengths = nullptr;
  /// If packed, the first token of each sequence, and then the end.
  const Array* query_starts = nullptr;
  const Array* key_starts = nullptr;
};

/// Attention without storing its scores. Each query's keys are divided among `parts`, of which the
/// first has the sink.
///
/// Outputs, each with a first axis of parts: the result over the part's keys, with q's shape and
/// v's size, in q's dtype for one part and else `float32`; and in `float32`, with a last axis of 1,
/// the logarithm of its denominator. With nothing in the denominator these are 0 and -infinity.
struct Attention final : PrimitiveBase<Attention> {
  Attention(const char* function, const AttentionForm& how, int divided)
      : PrimitiveBase(function), form(how), parts(divided) {}

  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  AttentionForm form;
  int parts;
};

/// The gradients of q, k and v. After the operands, its inputs are the whole result and its
/// gradient, as any views in q's dtype, and the contiguous logarithms of the whole denominators.
struct AttentionGradient final : PrimitiveBase<AttentionGradient> {
  AttentionGradient(const char* function, const AttentionForm& how)
      : PrimitiveBase(function), form(how) {}

  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  AttentionForm form;
};

/// What a back end's kernels can do with some operands, none of which is empty.
struct AttentionSupport {
  /// Into how many parts it would divide the keys, or 0 if it has no kernel.
  int parts = 0;
  bool has_gradient = false;
};

}  // namespace plait::detail
