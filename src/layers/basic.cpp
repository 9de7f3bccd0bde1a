// `Linear`, `Embedding`, `Dropout` and `Sequential`.

#include <atomic>

#include "layers/parameters.hpp"
#include "ops/kit/formula.hpp"
#include "plait/autograd.hpp"
#include "plait/index.hpp"
#include "plait/layers.hpp"
#include "plait/manipulation.hpp"

namespace plait::nn {

using detail::ParameterMaker;
using detail::require_at_least;
using detail::Value;

Linear::Linear(std::int64_t in_features, std::int64_t out_features,
               const LinearLayerOptions& options) {
  require_at_least(in_features, 0, "in_features", "Linear");
  require_at_least(out_features, 0, "out_features", "Linear");
  const ParameterMaker make(options, "Linear");
  weight = make.uniform({out_features, in_features}, in_features);
  if (options.bias) bias = make.uniform({out_features}, in_features);
}

Tensor Linear::operator()(const Tensor& x, const LinearOptions& options) const {
  return packed ? linear(x, *packed, bias, options) : linear(x, weight, bias, options);
}

void Linear::visit(const Visitor& v) {
  v("weight", weight, packed);
  v("bias", bias);
}

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
                     const EmbeddingLayerOptions& options)
    : padding_idx_(options.padding_idx) {
  require_at_least(num_embeddings, 0, "num_embeddings", "Embedding");
  require_at_least(embedding_dim, 0, "embedding_dim", "Embedding");
  weight =
      init::normal(ParameterMaker(options, "Embedding").unset({num_embeddings, embedding_dim}));
  if (!padding_idx_) return;
  if (*padding_idx_ < -num_embeddings || *padding_idx_ >= num_embeddings) {
    detail::fail<IndexError>("Embedding", "padding_idx is ", *padding_idx_, ", for ",
                             num_embeddings, " rows");
  }
  if (*padding_idx_ < 0) *padding_idx_ += num_embeddings;
  init::zeros(weight.detach()[*padding_idx_]);
}

Tensor Embedding::operator()(const Tensor& ids, const EmbeddingOptions& options) const {
  static const detail::Formula spared("Embedding", [](Value row, Value id, Value one, Value other) {
    const Value wide = convert(id, int64);
    return where((wide == one) | (wide == other), stop_gradient(row), row);
  });
  if (packed) return embedding(ids, *packed, options);
  Tensor rows = embedding(ids, weight, options);
  if (!padding_idx_ || !rows.requires_grad()) return rows;
  return spared(rows, expand_dims(ids, -1), *padding_idx_, *padding_idx_ - weight.shape(0));
}

void Embedding::visit(const Visitor& v) {
  v("weight", weight, packed);
  v("padding_idx", padding_idx_);
}

Dropout::Dropout(double p) : p_(p) { detail::require_probability(p, "p", "Dropout"); }

std::int64_t Sequential::Step::new_identity() {
  static std::atomic<std::int64_t> count = 0;
  return ++count;
}

Tensor Sequential::operator()(const Tensor& x) const {
  Tensor y = x;
  for (const Step& step : steps_) y = step.call_(y);
  return y;
}

void Sequential::visit(const Visitor& v) {
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    Step& step = steps_[i];
    if (step.layer_in_ != nullptr) {
      v(std::to_string(i), *step.layer_in_(step.call_));
    } else {
      v(std::to_string(i), step.identity_);
    }
  }
}

}  // namespace plait::nn
