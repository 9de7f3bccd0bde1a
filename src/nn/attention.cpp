// Checks attention's arguments, and brings them into the form that both of its paths take.

#include "plait/attention.hpp"

#include <bit>
#include <cmath>

#include "nn/attention_paths.hpp"
#include "nn/checks.hpp"
#include "nn/scoring.hpp"
#include "ops/indexing/selection.hpp"
#include "plait/manipulation.hpp"

namespace plait::nn {

using detail::AttentionForm;
using detail::AttentionOperand;
using detail::fail;

namespace {

/// The axis of heads is the same in every layout, once pages are transposed.
constexpr int heads_axis = 1;
constexpr std::int64_t least_page_size = 16;
constexpr std::int64_t largest_page_size = 256;

void check_operands(const char* function, const Tensor& q, const Tensor& k, const Tensor& v,
                    int query_rank, bool is_paged) {
  const auto fail_shapes = [&](const char* problem) {
    fail<ValueError>(function, problem, ": q is ", q.shape(), ", k is ", k.shape(), " and v is ",
                     v.shape());
  };
  detail::require_floating(q, "q", function);
  for (const auto& [x, name] : {std::pair(&k, "k"), std::pair(&v, "v")}) {
    if (is_paged && !x->dtype().is_floating() && x->dtype() != int8)
      fail<TypeError>(function, name, "_pages must be floating-point or int8, not ", x->dtype());
    if (!is_paged) detail::require_floating(*x, name, function);
  }
  const int key_rank = is_paged ? 4 : query_rank;
  if (q.ndim() != query_rank || k.ndim() != key_rank || v.ndim() != key_rank) {
    fail_shapes(is_paged ? "q must be [tokens, heads, head size], and pages [pages, page size, "
                           "heads, head size]"
                : query_rank == 3 ? "each must be [tokens, heads, head size]"
                                  : "each must be [batch, heads, length, head size]");
  }
  if (detail::sublist(k.shape(), 0, -1) != detail::sublist(v.shape(), 0, -1)) {
    fail_shapes("k and v may differ only in head size");
  }
  if (query_rank == 4 && q.shape(0) != k.shape(0)) fail_shapes("q and k differ in batch");
  if (q.shape().back() != k.shape().back()) fail_shapes("q and k differ in head size");
  const std::int64_t kv_heads = k.shape(is_paged ? 2 : heads_axis);
  if (kv_heads == 0 || q.shape(heads_axis) % kv_heads != 0) {
    fail_shapes("the heads of k do not divide those of q");
  }
}

/// The options that all three functions have.
template <class Options>
AttentionVarlenOptions common_options(const Options& all) {
  return {all.scale,        all.causal,  all.window, all.sinks,    all.softcap,
          all.alibi_slopes, all.dropout, all.score,  all.generator};
}

/// x if it is narrower than `dtype`, since kernels widen it as they read, and else x as `dtype`.
Tensor at_most_as_wide(const Tensor& x, DType dtype) {
  return x.dtype().itemsize() < dtype.itemsize() ? x : x.astype(dtype, {.copy = false});
}

/// One call, with the operands that it has so far.
class AttentionCall {
 public:
  AttentionCall(const char* function, Tensors qkv, bool is_packed)
      : function_(function), form_{.is_packed = is_packed}, operands_(std::move(qkv)) {}

  void add_mask(const Tensor& mask) {
    if (mask.dtype() != bool_) detail::require_floating(mask, "a mask that is not bool", function_);
    const Shape scores = detail::scores_shape(operands_);
    if (!detail::broadcasts_to(mask.shape(), scores)) {
      fail<ValueError>(function_, "the mask is ", mask.shape(),
                       ", which does not broadcast to the scores' ", scores);
    }
    add(AttentionOperand::mask, mask.dtype() == float64 ? widened(mask) : mask);
  }

  /// Add a page table first: beside one, kernels also read `int32`, which saves a cast.
  Tensor add_positions(AttentionOperand operand, const Tensor& positions, const char* name) {
    if (!positions.dtype().is_integer())
      fail<TypeError>(function_, name, " must be integers, not ", positions.dtype());
    const bool is_table = operand == AttentionOperand::page_table;
    const bool stays = positions.dtype() == int32 && (is_table || form_.is_paged());
    const Tensor indices = stays ? positions : detail::as_indices(positions, function_);
    return add(operand, is_table ? indices : contiguous(indices));
  }

  /// Returns the scale if it is a number, and otherwise 1.
  double add_scales(AttentionOperand operand, const std::variant<double, Tensor>& scale,
                    const char* name) {
    const auto* scales = std::get_if<Tensor>(&scale);
    if (scales == nullptr) return std::get<double>(scale);
    detail::require_floating(*scales, name, function_);
    const Shape each{operands_[1].shape(heads_axis)};
    if (scales->size() != 1 && scales->shape() != each) {
      fail<ValueError>(function_, name, " is ", scales->shape(),
                       " but must have one element, or one for each K/V head: ", each);
    }
    add(operand, broadcast_to(widened(*scales).flatten(), each));
    return 1;
  }

  /// The two numbers multiply the keys and the values.
  Tensor run(const AttentionVarlenOptions& options, std::int64_t sequences, double key_scale = 1,
             double value_scale = 1) && {
    const Tensor q = operands_[0];
    const detail::ScoreExtents extents{sequences, q.shape(heads_axis), q.shape(query_axis(form_)),
                                       key_capacity(form_, operands_)};
    const std::int64_t size = std::max<std::int64_t>(q.shape().back(), 1);
    form_.scale = options.scale.value_or(1 / std::sqrt(size)) * key_scale;
    form_.value_scale = value_scale;
    form_.causal = options.causal;
    if (options.window) set_window(*options.window, extents.queries, extents.keys);
    // A diagonal that hides nothing is none.
    const bool is_general = form_.is_paged() || form_.ahead > 0;
    if (is_general && form_.window == 0 && form_.ahead >= extents.queries - 1) {
      form_.causal = false;
      form_.ahead = 0;
    }
    detail::require_shape(options.sinks, {extents.heads}, "sinks", function_);
    if (options.sinks) add(AttentionOperand::sinks, contiguous(widened(*options.sinks)));
    detail::Scoring scoring = scoring_of(options, q, extents, function_);
    form_.score = std::move(scoring.program);
    operands_.insert(operands_.end(), scoring.tables.begin(), scoring.tables.end());
    return fused_attention(form_, std::move(operands_));
  }

 private:
  Tensor add(AttentionOperand operand, const Tensor& x) {
    form_.operands.add(operand);
    const auto index = static_cast<std::ptrdiff_t>(form_.operands.index(operand));
    operands_.insert(operands_.begin() + index, x);
    return x;
  }

  Tensor widened(const Tensor& x) const {
    return x.astype(detail::compute_type(operands_[0].dtype()), {.copy = false});
  }

  /// Sides that hide nothing are dropped, so that kernels never meet a huge one.
  void set_window(const Window& window, std::int64_t queries, std::int64_t keys) {
    if (!window.after && !form_.causal)
      fail<ValueError>(function_, "a window needs causal, or two sides: (before, after)");
    if (!window.after && window.before < 0)
      fail<ValueError>(function_, "the window must be at least 1");
    const std::int64_t after = window.after.value_or(0);
    if (window.before < 0 || after < 0) {
      fail<ValueError>(function_, "the window is (", window.before, ", ", after,
                       ") but neither side may be negative");
    }
    form_.ahead = form_.causal ? 0 : std::min(after, std::max<std::int64_t>(queries - 1, 0));
    form_.causal = true;
    if (window.before < keys - 1) form_.window = window.before + 1 + form_.ahead;
  }

  const char* function_;
  AttentionForm form_;
  Tensors operands_;
};

void check_pages(const Tensor& q, const Tensor& pages, const Tensor& table, const Tensor& lengths,
                 const std::optional<Tensor>& starts, const char* function) {
  const std::int64_t size = pages.shape(1);
  if (size < least_page_size || size > largest_page_size ||
      !std::has_single_bit(static_cast<std::uint64_t>(size))) {
    fail<ValueError>(function, "the page size is ", size, " but must be a power of two from ",
                     least_page_size, " to ", largest_page_size);
  }
  if (table.ndim() != 2) {
    fail<ValueError>(function, "page_table is ", table.shape(),
                     " but must be [sequences, most pages]");
  }
  const std::int64_t sequences = table.shape(0);
  detail::require_shape(lengths, {sequences}, "kv_lengths", function);
  detail::require_shape(starts, {sequences + 1}, "cu_seqlens_q", function);
  if (!starts && q.shape(0) != sequences) {
    fail<ValueError>(function, "q has ", q.shape(0), " tokens and page_table ", sequences,
                     " sequences; without cu_seqlens_q each sequence has one query");
  }
}

}  // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options) {
  constexpr const char* function = "attention";
  check_operands(function, q, k, v, 4, false);
  AttentionCall call(function, {q, at_most_as_wide(k, q.dtype()), at_most_as_wide(v, q.dtype())},
                     false);
  if (options.mask) call.add_mask(*options.mask);
  if (options.kv_lengths) {
    detail::require_shape(options.kv_lengths, {q.shape(0)}, "kv_lengths", function);
    call.add_positions(AttentionOperand::lengths, *options.kv_lengths, "kv_lengths");
  }
  return std::move(call).run(common_options(options), q.shape(0));
}

Tensor attention_varlen(const Tensor& q, const Tensor& k, const Tensor& v,
                        const Tensor& cu_seqlens_q, const Tensor& cu_seqlens_k,
                        const AttentionVarlenOptions& options) {
  constexpr const char* function = "attention_varlen";
  check_operands(function, q, k, v, 3, false);
  AttentionCall call(function, {q, at_most_as_wide(k, q.dtype()), at_most_as_wide(v, q.dtype())},
                     true);
  if (cu_seqlens_q.ndim() != 1 || cu_seqlens_q.size() == 0 ||
      cu_seqlens_k.shape() != cu_seqlens_q.shape()) {
    fail<ValueError>(function, "cu_seqlens_q is ", cu_seqlens_q.shape(), " and cu_seqlens_k is ",
                     cu_seqlens_k.shape(), ", but both must be [sequences + 1]");
  }
  const Tensor query_starts =
      call.add_positions(AttentionOperand::query_starts, cu_seqlens_q, "cu_seqlens_q");
  const Tensor key_starts =
      call.add_positions(AttentionOperand::key_starts, cu_seqlens_k, "cu_seqlens_k");
  detail::check_starts(
      query_starts, q.shape(0), key_starts, k.shape(0),
      "attention_varlen: cu_seqlens_q and cu_seqlens_k must start at 0, never decrease, and end at "
      "the number of tokens of q and of k");
  return std::move(call).run(options, cu_seqlens_q.size() - 1);
}

Tensor attention_paged(const Tensor& q, const Tensor& k_pages, const Tensor& v_pages,
                       const Tensor& page_table, const Tensor& kv_lengths,
                       const AttentionPagedOptions& options) {
  constexpr const char* function = "attention_paged";
  const std::optional<Tensor>& starts = options.cu_seqlens_q;
  check_operands(function, q, k_pages, v_pages, 3, true);
  check_pages(q, k_pages, page_table, kv_lengths, starts, function);
  // With one query each, the sequences are an ordinary batch.
  AttentionCall call(
      function,
      {starts ? q : expand_dims(q, 2), transpose(k_pages, 1, 2), transpose(v_pages, 1, 2)},
      starts.has_value());
  call.add_positions(AttentionOperand::page_table, page_table, "page_table");
  call.add_positions(AttentionOperand::lengths, kv_lengths, "kv_lengths");
  if (starts) call.add_positions(AttentionOperand::query_starts, *starts, "cu_seqlens_q");
  const double key_scale =
      call.add_scales(AttentionOperand::k_scales, options.k_scale.value_or(1.0), "k_scale");
  const double value_scale =
      call.add_scales(AttentionOperand::v_scales, options.v_scale.value_or(1.0), "v_scale");
  const Tensor result =
      std::move(call).run(common_options(options), page_table.shape(0), key_scale, value_scale);
  return starts ? result : result.reshape({q.shape(0), q.shape(1), v_pages.shape(3)});
}

}  // namespace plait::nn
