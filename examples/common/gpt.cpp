#include "gpt.hpp"

#include <cmath>
#include <stdexcept>

namespace pl = plait;
using pl::slice;
using pl::Tensor;

namespace {

constexpr double deviation = 0.02;

/// Each block adds twice to the residual stream, whose variance should not grow with depth.
double output_deviation(const GptConfig& config) {
  return deviation / std::sqrt(2 * config.layers);
}

pl::nn::LayerNorm new_norm(const GptConfig& config, pl::Device device) {
  return pl::nn::LayerNorm(config.width, {.eps = config.norm_eps, .device = device});
}

}  // namespace

Gpt::Block::Block(const GptConfig& config, pl::Device device)
    : attention_norm(new_norm(config, device)),
      mlp_norm(new_norm(config, device)),
      to_heads(config.width, 3 * config.width, deviation, device),
      from_heads(config.width, config.width, output_deviation(config), device),
      widen(config.width, 4 * config.width, deviation, device),
      narrow(4 * config.width, config.width, output_deviation(config), device) {}

void Gpt::Block::visit(const pl::nn::Visitor& v) {
  v("ln_1", attention_norm), v("attn.c_attn", to_heads), v("attn.c_proj", from_heads);
  v("ln_2", mlp_norm), v("mlp.c_fc", widen), v("mlp.c_proj", narrow);
}

Gpt::Gpt(const GptConfig& config, pl::Device device)
    : config_(config),
      tokens_(config.vocabulary, config.width, {.device = device}),
      positions_(config.context, config.width, {.device = device}),
      final_norm_(new_norm(config, device)) {
  if (config.heads < 1 || config.width % config.heads != 0) {
    throw std::invalid_argument("the number of heads must divide the width");
  }
  for (const Tensor& table : {tokens_.weight, positions_.weight})
    pl::nn::init::normal(table, {.std = deviation});
  while (std::ssize(blocks_) < config.layers) blocks_.emplace_back(config, device);
}

void Gpt::visit(const pl::nn::Visitor& v) {
  v("wte", tokens_), v("wpe", positions_), v("h", blocks_), v("ln_f", final_norm_);
}

void Gpt::use(WeightFormat format) {
  for (Block& block : blocks_) {
    for (Dense* layer : {&block.to_heads, &block.from_heads, &block.widen, &block.narrow})
      layer->use(format);
  }
}

std::int64_t Gpt::weight_bytes() const {
  std::int64_t bytes = 0;
  for (const auto& [name, weight] : state_dict()) bytes += weight.nbytes();
  for (const Block& block : blocks_) {
    for (const Dense* layer : {&block.to_heads, &block.from_heads, &block.widen, &block.narrow})
      bytes += layer->pruned_bytes();
  }
  return bytes;
}

Tensor Gpt::self_attention(const Tensor& qkv, std::int64_t layer, const Cache* cache) const {
  const std::int64_t batch = qkv.shape(0);
  const std::int64_t length = qkv.shape(1);
  const Tensor heads =
      pl::permute_dims(qkv.reshape({batch, length, 3, config_.heads, -1}), {2, 0, 3, 1, 4});
  Tensor keys = heads[1];
  Tensor values = heads[2];
  if (cache != nullptr) {
    const auto extended = [&](const Tensor& past, const Tensor& recent) {
      past.set({layer, slice(), slice(), slice(cache->length, cache->length + length)}, recent);
      return past[{layer, slice(), slice(), slice(0, cache->length + length)}];
    };
    keys = extended(cache->keys, keys);
    values = extended(cache->values, values);
  }
  const Tensor mixed = pl::nn::attention(heads[0], keys, values, {.causal = true});
  return mixed.transpose(1, 2).reshape({batch, length, config_.width});
}

Tensor Gpt::hidden_states(const Tensor& ids, Cache* cache) const {
  const std::int64_t start = cache != nullptr ? cache->length : 0;
  if (start + ids.shape(1) > config_.context) {
    throw std::invalid_argument("the model takes at most " + std::to_string(config_.context) +
                                " tokens");
  }
  Tensor x = tokens_(ids) + pl::narrow(positions_.weight, 0, start, ids.shape(1));
  for (std::int64_t layer = 0; layer < config_.layers; ++layer) {
    const Block& block = blocks_[layer];
    const Tensor qkv = block.to_heads(block.attention_norm(x), {});
    x = block.from_heads(self_attention(qkv, layer, cache), {.residual = x});
    x = block.narrow(block.widen(block.mlp_norm(x), {.activation = "gelu_tanh"}), {.residual = x});
  }
  if (cache != nullptr) cache->length += ids.shape(1);
  return x;
}

Tensor Gpt::head(const Tensor& hidden) const {
  return pl::nn::linear(final_norm_(hidden), tokens_.weight);
}

std::vector<std::int64_t> Gpt::generate(std::vector<std::int64_t> tokens, std::int64_t count,
                                        const std::function<Tensor(const Tensor&)>& choose) const {
  if (tokens.empty()) throw std::invalid_argument("the prompt needs at least one token");
  const auto scope = pl::no_grad();
  const Tensor& table = tokens_.weight;
  const pl::Shape shape{config_.layers, 1, config_.heads, config_.context,
                        config_.width / config_.heads};
  const pl::TensorOptions like_weights{table.dtype(), table.device()};
  Cache cache{pl::empty(shape, like_weights), pl::empty(shape, like_weights)};

  std::int64_t unread = std::min<std::int64_t>(std::ssize(tokens), config_.context);
  for (std::int64_t i = 0; i < count; ++i) {
    if (cache.length == config_.context) {
      // Positions are absolute, so a full context starts again from its later half.
      cache.length = 0;
      unread = (config_.context + 1) / 2;
    }
    const Tensor ids = pl::asarray(std::span(tokens).last(unread), {.device = table.device()});
    const Tensor hidden = hidden_states(ids[pl::newaxis], &cache);
    tokens.push_back(choose(head(hidden[{0, -1}])).item<std::int64_t>());
    unread = 1;
  }
  return {tokens.end() - count, tokens.end()};
}
