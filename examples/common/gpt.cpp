#include "gpt.hpp"

#include <cmath>
#include <sstream>
#include <stdexcept>

namespace pl = plait;
using pl::slice;
using pl::Tensor;

namespace {

std::string block_name(std::int64_t layer) { return "h." + std::to_string(layer) + '.'; }

std::map<std::string, pl::Shape> weight_shapes(const GptConfig& config) {
  const std::int64_t width = config.width;
  std::map<std::string, pl::Shape> shapes{{"wte.weight", {config.vocabulary, width}},
                                          {"wpe.weight", {config.context, width}}};
  const auto add = [&](const std::string& name, const pl::Shape& shape) {
    shapes[name + ".weight"] = shape;
    shapes[name + ".bias"] = {shape.back()};
  };
  add("ln_f", {width});
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    const std::string block = block_name(layer);
    add(block + "ln_1", {width});
    add(block + "attn.c_attn", {width, 3 * width});
    add(block + "attn.c_proj", {width, width});
    add(block + "ln_2", {width});
    add(block + "mlp.c_fc", {width, 4 * width});
    add(block + "mlp.c_proj", {4 * width, width});
  }
  return shapes;
}

}  // namespace

Gpt::Gpt(const GptConfig& config, const pl::io::NamedTensors& weights, WeightFormat format)
    : config_(config) {
  if (config.heads < 1 || config.width % config.heads != 0) {
    throw std::invalid_argument("the number of heads must divide the width");
  }
  for (const auto& [name, shape] : weight_shapes(config)) {
    // A checkpoint saved with its language-model head has a prefix.
    const auto found = weights.find(weights.contains(name) ? name : "transformer." + name);
    if (found == weights.end() || found->second.shape() != shape) {
      std::ostringstream message;
      message << "the checkpoint has no " << name << " of the shape " << shape;
      throw std::invalid_argument(message.str());
    }
    weights_.emplace(name, found->second);
  }
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    for (const char* part : {"attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"}) {
      const std::string name = block_name(layer) + part;
      const Dense made(weights_.at(name + ".weight"), weights_.at(name + ".bias"), format);
      if (made.compressed_bytes() > 0) weights_.erase(name + ".weight");
      layers_.emplace(name, made);
    }
  }
}

std::int64_t Gpt::weight_bytes() const {
  std::int64_t bytes = 0;
  for (const auto& [name, weight] : weights_) bytes += weight.nbytes();
  for (const auto& [name, layer] : layers_) bytes += layer.compressed_bytes();
  return bytes;
}

Gpt Gpt::random(const GptConfig& config, pl::Device device) {
  pl::io::NamedTensors weights;
  for (const auto& [name, shape] : weight_shapes(config)) {
    // Each block adds twice to the residual stream, whose variance should not grow with depth.
    const double deviation =
        name.ends_with("c_proj.weight") ? 0.02 / std::sqrt(2 * config.layers) : 0.02;
    weights[name] = shape.size() == 2
                        ? pl::random::normal(0, deviation, {.shape = shape, .device = device})
                        : pl::full(shape, name.ends_with("bias") ? 0.0 : 1.0, {.device = device});
  }
  return {config, weights};
}

Tensor Gpt::norm(const Tensor& x, const std::string& name) const {
  return pl::nn::layer_norm(x, weights_.at(name + ".weight"), weights_.at(name + ".bias"),
                            {.eps = config_.norm_eps});
}

Tensor Gpt::dense(const Tensor& x, const std::string& name,
                  const pl::nn::LinearOptions& options) const {
  return layers_.at(name)(x, options);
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
  Tensor x = pl::nn::embedding(ids, weights_.at("wte.weight")) +
             pl::narrow(weights_.at("wpe.weight"), 0, start, ids.shape(1));
  for (std::int64_t layer = 0; layer < config_.layers; ++layer) {
    const std::string block = block_name(layer);
    const Tensor qkv = dense(norm(x, block + "ln_1"), block + "attn.c_attn");
    x = dense(self_attention(qkv, layer, cache), block + "attn.c_proj", {.residual = x});
    const Tensor wide =
        dense(norm(x, block + "ln_2"), block + "mlp.c_fc", {.activation = "gelu_tanh"});
    x = dense(wide, block + "mlp.c_proj", {.residual = x});
  }
  if (cache != nullptr) cache->length += ids.shape(1);
  return x;
}

Tensor Gpt::head(const Tensor& hidden) const {
  return pl::nn::linear(norm(hidden, "ln_f"), weights_.at("wte.weight"));
}

std::vector<std::int64_t> Gpt::generate(std::vector<std::int64_t> tokens, std::int64_t count,
                                        const std::function<Tensor(const Tensor&)>& choose) const {
  if (tokens.empty()) throw std::invalid_argument("the prompt needs at least one token");
  const auto scope = pl::no_grad();
  const Tensor& table = weights_.at("wte.weight");
  const pl::Shape shape{config_.layers, 1, config_.heads, config_.context,
                        config_.width / config_.heads};
  const pl::TensorOptions like_weights{table.dtype(), table.device()};
  Cache cache{pl::empty(shape, like_weights), pl::empty(shape, like_weights)};

  std::int64_t unread = std::min(std::ssize(tokens), config_.context);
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
