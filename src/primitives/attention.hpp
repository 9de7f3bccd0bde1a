#pragma once

#include "primitives/operand_set.hpp"
#include "primitives/primitive.hpp"

namespace plait::detail {

/// The inputs of attention and of its gradient, in their order. `AttentionOperands` describes them.
enum class AttentionOperand : std::uint8_t {
  q,
  k,
  v,
  sinks,
  mask,
  lengths,
  query_starts,
  key_starts,
  result,
  cotangent,
  statistics,
};

/// The arguments of attention that are not tensors, and which of the optional tensors there are.
struct AttentionForm {
  bool operator==(const AttentionForm&) const = default;

  double scale = 1;
  /// The last query lines up with the last valid key.
  bool causal = false;
  /// With `causal`, how many keys a query sees, up to its own; 0 for all.
  std::int64_t window = 0;
  /// Whether sequences lie one after another in [tokens, heads, size], not in
  /// [batch, heads, length, size].
  bool is_packed = false;
  OperandSet<AttentionOperand> operands{AttentionOperand::q, AttentionOperand::k,
                                        AttentionOperand::v};
};

/// The inputs of both primitives by name. Those that a call lacks are null.
struct AttentionOperands {
  AttentionOperands(const AttentionForm& form, Arrays inputs);

  /// A tensor in either form as [batch, heads, length, size], with a batch of 1 if it is packed.
  Array by_heads(const Array& x) const;

  bool is_packed;
  /// After `by_heads`: any views of one dtype. k and v may have fewer heads than q, each of
  /// which a group of q's shares (grouped-query attention, GQA).
  Array q, k, v;
  /// [heads], contiguous `float32`.
  const Array* sinks = nullptr;
  /// [batch, heads, queries, keys], any view, `bool` or a float of at most 32 bits.
  const Array* mask = nullptr;
  /// The valid keys of each batch entry. This and the next are contiguous `int64` vectors, whose
  /// values kernels must clamp. `Attention` also reports a length that is out of range.
  const Array* lengths = nullptr;
  /// If packed, the first token of each sequence, and then the end.
  const Array* query_starts = nullptr;
  const Array* key_starts = nullptr;
  /// For the gradient: the whole result and its cotangent, as any views in q's dtype, and the
  /// contiguous statistics of each query's whole row.
  const Array* result = nullptr;
  const Array* cotangent = nullptr;
  const Array* statistics = nullptr;
};

/// What an `IndexError` names when a length is below 0 or above the number of keys.
inline constexpr const char* attention_lengths_name = "attention's kv_lengths";

/// Attention without storing its scores, as in FlashAttention. Each query's keys are divided among
/// `splits` (split-K, as in Flash-Decoding), of which the first has the sink. A key whose score is
/// -infinity is hidden, and nothing passes between it and that query, not even NaN.
///
/// It has two outputs, each with a first axis of splits. The result over a split's keys has q's
/// shape and v's size, in q's dtype for one split and otherwise in `float32`. The softmax's
/// statistics are `float32`, with a last axis of 2: the row max, and the row sum of exp(score -
/// max). They stay apart because a large max would swallow the sum in a log-sum-exp. A split with
/// no key gives a result of 0, a max of -infinity and a sum of 1.
struct Attention final : PrimitiveBase<Attention> {
  Attention(const char* function, const AttentionForm& how, int divided = 1)
      : PrimitiveBase(function), form(how), splits(divided) {}

  const char* name() const override { return "Attention"; }
  bool operator==(const Attention&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  AttentionForm form;
  int splits;
};

/// The gradients of q, k and v, for which it computes the scores again.
struct AttentionGradient final : PrimitiveBase<AttentionGradient> {
  /// `forward` is the form of the `Attention`, to which this adds its own three operands.
  AttentionGradient(const char* function, const AttentionForm& forward);

  const char* name() const override { return "AttentionGradient"; }
  bool operator==(const AttentionGradient&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  AttentionForm form;
};

}  // namespace plait::detail
