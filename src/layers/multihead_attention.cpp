#include "dispatch/tensor.hpp"
#include "layers/parameters.hpp"
#include "plait/layers.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/products.hpp"

namespace plait::nn {

using detail::fail;

namespace {

constexpr const char* multihead_name = "MultiheadAttention";

/// Two masks as `attention` takes them, as one.
Tensor both_masks(const std::optional<Tensor>& first, const Tensor& second) {
  if (!first) return second;
  if (first->dtype() == bool_ && second.dtype() == bool_) return *first & second;
  if (first->dtype() == bool_) return where(*first, second, -INFINITY);
  return second.dtype() == bool_ ? where(second, *first, -INFINITY) : *first + second;
}

/// The options' masks as `attention` takes them, for scores of this shape.
std::optional<Tensor> mask_for(const AttendOptions& options, const Shape& scores, bool is_batched) {
  const auto [batch, heads, queries, keys] = std::array{scores[0], scores[1], scores[2], scores[3]};
  const auto showing = [](const Tensor& x) { return x.dtype() == bool_ ? ~x : x; };
  std::optional<Tensor> mask;
  if (const std::optional<Tensor>& given = options.attn_mask) {
    const Shape shared{queries, keys};
    const Shape each{batch * heads, queries, keys};
    if (given->shape() != shared && given->shape() != each) {
      fail<ValueError>(multihead_name, "attn_mask is ", given->shape(), " but must be ", shared,
                       " or ", each);
    }
    mask = showing(given->ndim() == 2 ? *given : given->reshape(scores));
  }
  if (const std::optional<Tensor>& given = options.key_padding_mask) {
    const Shape expected = is_batched ? Shape{batch, keys} : Shape{keys};
    if (given->shape() != expected) {
      fail<ValueError>(multihead_name, "key_padding_mask is ", given->shape(), " but must be ",
                       expected);
    }
    mask = both_masks(mask, showing(given->reshape({batch, 1, 1, keys})));
  }
  return mask;
}

/// The softmax of the scores, with zeros for a query that sees no key.
Tensor attention_weights(const Tensor& q, const Tensor& k, std::optional<Tensor> mask) {
  const Tensor scores = matmul(q * (1 / std::sqrt(static_cast<double>(q.shape(-1)))), k.mT());
  if (!mask) return softmax(scores);
  if (mask->dtype() == bool_) mask = where(*mask, zeros({}, {q.dtype(), q.device()}), -INFINITY);
  return softmax_with_sinks(scores, full({q.shape(1)}, -INFINITY, {q.dtype(), q.device()}), mask);
}

}  // namespace

MultiheadAttention::MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                                       const MultiheadAttentionOptions& options)
    : num_heads_(num_heads),
      dropout_(options.dropout),
      add_zero_attn_(options.add_zero_attn),
      batch_first_(options.batch_first) {
  if (embed_dim < 1 || num_heads < 1 || embed_dim % num_heads != 0)
    fail<ValueError>(multihead_name, num_heads, " heads do not divide a width of ", embed_dim);
  detail::require_probability(dropout_, "dropout", multihead_name);
  const detail::ParameterMaker make(options, multihead_name);
  const auto matrix = [&](std::int64_t out, std::int64_t in) {
    return init::xavier_uniform(make.unset({out, in}));
  };
  const std::int64_t kdim = options.kdim.value_or(embed_dim);
  const std::int64_t vdim = options.vdim.value_or(embed_dim);
  if (kdim == embed_dim && vdim == embed_dim) {
    in_proj_weight = matrix(3 * embed_dim, embed_dim);
  } else {
    q_proj_weight = matrix(embed_dim, embed_dim);
    k_proj_weight = matrix(embed_dim, kdim);
    v_proj_weight = matrix(embed_dim, vdim);
  }
  out_proj = Linear(embed_dim, embed_dim, {options.bias, options.device, options.dtype});
  if (options.bias) {
    in_proj_bias = make.constant({3 * embed_dim}, 0);
    init::zeros(*out_proj.bias);
  }
  if (options.add_bias_kv) {
    bias_k = init::xavier_normal(make.unset({1, 1, embed_dim}));
    bias_v = init::xavier_normal(make.unset({1, 1, embed_dim}));
  }
}

std::vector<Tensor> MultiheadAttention::project(const std::vector<Tensor>& inputs) const {
  const auto is_query = [&](const Tensor& x) {
    return &detail::impl_of(x) == &detail::impl_of(inputs[0]);
  };
  if (in_proj_weight && std::ranges::all_of(inputs, is_query))
    return split(linear(inputs[0], *in_proj_weight, in_proj_bias), 3, {-1});
  if (!in_proj_weight && !(q_proj_weight && k_proj_weight && v_proj_weight))
    fail<ValueError>(multihead_name, "the layer lacks the weights of its projections");
  const std::vector<Tensor> weights =
      in_proj_weight ? split(*in_proj_weight, 3)
                     : std::vector{*q_proj_weight, *k_proj_weight, *v_proj_weight};
  const std::vector<Tensor> biases = in_proj_bias ? split(*in_proj_bias, 3) : std::vector<Tensor>();
  std::vector<Tensor> projected;
  projected.reserve(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    projected.push_back(
        linear(inputs[i], weights[i], in_proj_bias ? std::optional(biases[i]) : std::nullopt));
  }
  return projected;
}

Attended MultiheadAttention::attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttendOptions& options) const {
  const bool is_batched = query.ndim() == 3;
  if ((!is_batched && query.ndim() != 2) || key.ndim() != query.ndim() ||
      value.ndim() != query.ndim() || num_heads_ < 1) {
    fail<ValueError>(multihead_name, "query, key and value are ", query.shape(), ", ", key.shape(),
                     " and ", value.shape(), ", but all need 3 axes, or all 2");
  }
  const auto as_heads = [&](const Tensor& x) {
    const Tensor rows = !is_batched ? expand_dims(x, 0) : batch_first_ ? x : x.transpose(0, 1);
    return rows.reshape({rows.shape(0), rows.shape(1), num_heads_, rows.shape(2) / num_heads_})
        .transpose(1, 2);
  };
  const std::vector<Tensor> projected = project({query, key, value});
  auto [q, k, v] =
      std::array{as_heads(projected[0]), as_heads(projected[1]), as_heads(projected[2])};
  const std::int64_t keys = k.shape(2);
  std::optional<Tensor> mask =
      mask_for(options, {q.shape(0), num_heads_, q.shape(2), keys}, is_batched);

  const auto append = [&](Tensor& x, const Tensor& row) {
    const Tensor heads = row.astype(x.dtype()).reshape({num_heads_, 1, x.shape(3)});
    x = concat({x, broadcast_to(heads, {x.shape(0), num_heads_, 1, x.shape(3)})}, {2});
  };
  for (const auto& [x, learned] : {std::pair(&k, &bias_k), {&v, &bias_v}}) {
    if (*learned) append(*x, **learned);
    if (add_zero_attn_) append(*x, zeros({projected[0].shape(-1)}, {.device = x->device()}));
  }
  const std::int64_t appended = k.shape(2) - keys;
  bool causal = options.is_causal && !options.attn_mask;
  if (causal && (appended > 0 || options.need_weights)) {
    mask =
        both_masks(mask, tril(ones({q.shape(2), keys}, {bool_, q.device()}), {keys - q.shape(2)}));
    causal = false;
  }
  if (mask && appended > 0) {
    Shape shape = mask->shape();
    shape.back() = appended;
    mask = concat({*mask, full(shape, mask->dtype() == bool_, {mask->dtype(), q.device()})}, {-1});
  }

  const double p = dropout_ > 0 && training() ? dropout_ : 0;
  const Tensor mixed =
      attention(q, k, v, {.causal = causal, .mask = mask, .dropout = p}).transpose(1, 2).flatten(2);
  Attended result{!is_batched    ? squeeze(mixed, 0)
                  : batch_first_ ? mixed
                                 : mixed.transpose(0, 1),
                  {}};
  if (options.need_weights) {
    Tensor weights = attention_weights(q, k, mask);
    if (options.average_attn_weights) weights = weights.mean({.axis = 1});
    result.weights = is_batched ? weights : squeeze(weights, 0);
  }
  return result;
}

Attended MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                        const AttendOptions& options) const {
  Attended result = attend(query, key, value, options);
  result.output = out_proj(result.output);
  return result;
}

void MultiheadAttention::visit(const Visitor& v) {
  v("in_proj_weight", in_proj_weight);
  v("q_proj_weight", q_proj_weight);
  v("k_proj_weight", k_proj_weight);
  v("v_proj_weight", v_proj_weight);
  v("in_proj_bias", in_proj_bias);
  v("bias_k", bias_k);
  v("bias_v", bias_v);
  v("out_proj", out_proj);
  v("num_heads", num_heads_);
  v("dropout", dropout_);
  v("add_zero_attn", add_zero_attn_);
  v("batch_first", batch_first_);
}

}  // namespace plait::nn
