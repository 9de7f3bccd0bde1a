#pragma once

#include "primitives/operand_set.hpp"
#include "primitives/score_program.hpp"

namespace plait::detail {

/// The inputs of attention and of its gradient, in their order. `AttentionOperands` describes them.
/// The tables of the score program come last, after all of these.
enum class AttentionOperand : std::uint8_t {
  q,
  k,
  v,
  sinks,
  mask,
  lengths,
  query_starts,
  key_starts,
  page_table,
  k_scales,
  v_scales,
  result,
  cotangent,
  statistics,
};

/// The arguments of attention that are not tensors, and which of the optional tensors there are.
struct AttentionForm {
  bool operator==(const AttentionForm&) const = default;

  bool is_paged() const { return operands.has(AttentionOperand::page_table); }
  /// What an `IndexError` names when a length is below 0 or above the number of keys.
  const char* lengths_name() const {
    return is_paged() ? "attention_paged's kv_lengths" : "attention's kv_lengths";
  }

  double scale = 1;
  /// Multiplies the result. It is 1 unless the keys are paged.
  double value_scale = 1;
  /// Whether a query sees no key past its *diagonal*: the key `ahead` places after its position.
  /// The last query's position is that of the last valid key.
  bool causal = false;
  /// At most the number of queries. The diagonal may lie past the last valid key.
  std::int64_t ahead = 0;
  /// With `causal`, how many places a query sees, up to its diagonal; 0 for all. It is below the
  /// number of keys plus `ahead`.
  std::int64_t window = 0;
  /// Whether the sequences of q lie one after another in [tokens, heads, size], not in
  /// [batch, heads, length, size]. Those of k and v do too, unless they are paged.
  bool is_packed = false;
  ScoreProgram score{};
  OperandSet<AttentionOperand> operands{AttentionOperand::q, AttentionOperand::k,
                                        AttentionOperand::v};
};

/// The inputs of both primitives by name. Those that a call lacks are null.
struct AttentionOperands {
  AttentionOperands(const AttentionForm& form, Arrays inputs);

  /// A tensor in either form as [batch, heads, length, size], with a batch of 1 if it is packed.
  Array by_heads(const Array& x) const;

  bool is_packed;
  /// After `by_heads`: any views. k and v may have fewer heads than q, each of which a group of q's
  /// shares (grouped-query attention, GQA). If paged, they are [pages, heads, page size, size].
  /// For `Attention`, each of the two may also be a narrower float than q, and if paged any float
  /// of at most 32 bits or `int8`.
  Array q, k, v;
  /// [heads], contiguous `float32`.
  const Array* sinks = nullptr;
  /// [batch, heads, queries, keys], any view, `bool` or a float of at most 32 bits.
  const Array* mask = nullptr;
  /// The valid keys of each sequence. This and the next two are contiguous vectors of `int64`, or
  /// if paged also of `int32`, whose values kernels must clamp. `Attention` reports a length that
  /// is out of range.
  const Array* lengths = nullptr;
  /// If packed, the first token of each sequence, and then the end. Paged keys have no starts, and
  /// there `Attention` reports query starts that do not rise from 0 to the number of tokens.
  const Array* query_starts = nullptr;
  const Array* key_starts = nullptr;
  /// [sequences, most pages], any view of `int32` or `int64`, and always with `lengths`. Key j of
  /// sequence s is row j % page size of page `page_table[s, j / page size]`. `Attention` reports a
  /// page that it needs and that is out of range, and reads none. Pages have no
  /// `AttentionGradient`.
  const Array* page_table = nullptr;
  /// For pages, what multiplies each K/V head's keys and values: `float32` vectors of any stride.
  const Array* k_scales = nullptr;
  const Array* v_scales = nullptr;
  /// For the gradient: the whole result and its cotangent, as any views in q's dtype, and the
  /// contiguous statistics of each query's whole row.
  const Array* result = nullptr;
  const Array* cotangent = nullptr;
  const Array* statistics = nullptr;
  /// One for each of the score program's `offsets`.
  Arrays tables;
};

// What `fail_index` is told of a wrong page number, and of wrong query starts beside pages.
inline constexpr const char* page_table_name = "attention_paged's page_table";
inline constexpr const char* paged_starts_message =
    "attention_paged: cu_seqlens_q must start at 0, never decrease, and end at the number of "
    "tokens";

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
  /// `forward` is the form of the `Attention`, to which this adds its own three operands and the
  /// score's derivative.
  AttentionGradient(const char* function, const AttentionForm& forward);

  const char* name() const override { return "AttentionGradient"; }
  bool operator==(const AttentionGradient&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  AttentionForm form;
};

}  // namespace plait::detail
