// Attention as a composition. It stores every score, so its memory is quadratic in the length.

#include <cmath>
#include <limits>

#include "nn/checks.hpp"
#include "nn/softmax.hpp"
#include "ops/formula.hpp"
#include "ops/matmul.hpp"
#include "ops/selection.hpp"
#include "plait/creation.hpp"
#include "plait/nn.hpp"
#include "plait/operators.hpp"

namespace plait::nn {

using detail::fail;
using detail::Formula;
using detail::Rounding;
using detail::Value;

namespace {

constexpr const char* function = "attention";

struct Sizes {
  std::int64_t batch, heads, kv_heads, queries, keys, head_size;

  Shape scores() const { return {batch, heads, queries, keys}; }
  /// The heads of a group become rows of one product, so that k and v are not repeated.
  Shape grouped(std::int64_t columns) const {
    return {batch, kv_heads, heads / kv_heads * queries, columns};
  }
};

Sizes check_operands(const Tensor& q, const Tensor& k, const Tensor& v) {
  const auto fail_shapes = [&](const char* problem) {
    fail<ValueError>(function, problem, ": q is ", q.shape(), ", k is ", k.shape(), " and v is ",
                     v.shape());
  };
  detail::require_floating(q, "q", function);
  if (q.ndim() != 4 || k.ndim() != 4 || v.ndim() != 4) {
    fail_shapes("each must be [batch, heads, length, head size]");
  }
  if (detail::sublist(k.shape(), 0, 3) != detail::sublist(v.shape(), 0, 3)) {
    fail_shapes("k and v differ in batch, heads or length");
  }
  if (q.shape(0) != k.shape(0) || q.shape(3) != k.shape(3)) {
    fail_shapes("q and k differ in batch or head size");
  }
  if (k.shape(1) == 0 || q.shape(1) % k.shape(1) != 0) {
    fail_shapes("the heads of k do not divide those of q");
  }
  return {q.shape(0), q.shape(1), k.shape(1), q.shape(2), k.shape(2), q.shape(3)};
}

void check_options(const AttentionOptions& options, const Sizes& sizes) {
  if (options.window && !options.causal) fail<ValueError>(function, "a window needs causal");
  if (options.window && *options.window < 1) {
    fail<ValueError>(function, "the window is ", *options.window, " but must be at least 1");
  }
  detail::require_shape(options.sinks, {sizes.heads}, "sinks", function);
  detail::require_shape(options.kv_lengths, {sizes.batch}, "kv_lengths", function);
  if (!options.mask) return;
  if (options.mask->dtype() != bool_)
    detail::require_floating(*options.mask, "a mask that is not bool", function);
  if (!detail::broadcasts_to(options.mask->shape(), sizes.scores())) {
    fail<ValueError>(function, "the mask is ", options.mask->shape(),
                     ", which does not broadcast to the scores' ", sizes.scores());
  }
}

/// Which keys each query sees by position alone, or nothing if it sees them all.
std::optional<Tensor> visible_keys(const AttentionOptions& options, const Sizes& sizes,
                                   const detail::Argument& valid_keys, Device device) {
  static const Formula is_valid(function, detail::Op::less);
  static const Formula in_window(function, [](Value key, Value query, Value valid, Value window) {
    const Value age = query + valid - key;
    return (age >= 0) & (age < window);
  });
  // One query sees every valid key, causal or not.
  const bool is_causal = options.causal && (sizes.queries > 1 || options.window);
  if (!is_causal && !options.kv_lengths) return std::nullopt;
  const Tensor keys = arange(sizes.keys, {.device = device});
  if (!is_causal) return is_valid(keys, valid_keys);
  const Tensor from_end =
      arange(-sizes.queries, 0, 1, {.device = device}).reshape({sizes.queries, 1});
  return in_window(keys, from_end, valid_keys,
                   options.window.value_or(std::numeric_limits<std::int64_t>::max()));
}

Value masked_score(Value product, Value scale, Value visible, Value mask) {
  constexpr double hidden = -std::numeric_limits<double>::infinity();
  Value score = product * scale;
  if (!mask.is_weak()) {
    score =
        mask.dtype() == bool_ ? where(mask, score, hidden) : score + convert(mask, score.dtype());
  }
  return visible.is_weak() ? score : where(visible, score, hidden);
}

}  // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options) {
  static const Formula score(function, masked_score);
  const Sizes sizes = check_operands(q, k, v);
  check_options(options, sizes);

  Tensor keys = k.astype(q.dtype(), {.copy = false});
  Tensor values = v.astype(q.dtype(), {.copy = false});
  std::optional<Tensor> lengths;
  if (options.kv_lengths) {
    lengths = clip(detail::as_indices(*options.kv_lengths, function), 0, sizes.keys)
                  .reshape({sizes.batch, 1, 1, 1});
    // A weight of zero would not hide a NaN past the end.
    const Tensor valid =
        arange(sizes.keys, {.device = q.device()}).reshape({sizes.keys, 1}) < *lengths;
    keys = where(valid, keys, 0);
    values = where(valid, values, 0);
  }
  const std::optional<Tensor> visible =
      visible_keys(options, sizes, detail::or_else(lengths, sizes.keys), q.device());
  std::optional<Tensor> sinks;
  if (options.sinks) sinks = options.sinks->reshape({sizes.heads, 1, 1});

  const Tensor products = multiply_matrices(q.reshape(sizes.grouped(sizes.head_size)), keys.mT(),
                                            Rounding::none, function);
  const double scale =
      options.scale.value_or(1 / std::sqrt(std::max<std::int64_t>(sizes.head_size, 1)));
  const Tensor scores = score(products.reshape(sizes.scores()), scale,
                              detail::or_else(visible, true), detail::or_else(options.mask, true));
  const Tensor weights = detail::attention_weights(scores, sinks, q.dtype());
  return multiply_matrices(weights.reshape(sizes.grouped(sizes.keys)), values,
                           Rounding::to_operands, function)
      .reshape({sizes.batch, sizes.heads, sizes.queries, v.shape(3)});
}

}  // namespace plait::nn
