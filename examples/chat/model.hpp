#pragma once

#include "weights.hpp"

/// How many tokens' keys and values a page of the cache holds.
inline constexpr int64_t page_size = 64;

/// One layer's part of the cache, [pages, page size, K/V heads, head size].
struct Pages {
  Tensor keys, values;
};

/// The new tokens of some sequences, one sequence after another.
struct Batch {
  /// Each token, its place in its sequence, and its place in the cache: page * page size + offset.
  Tensor tokens, positions, slots;
  /// Each sequence's pages, and its length with the new tokens.
  Tensor page_table, lengths;
  /// Each sequence's first token and then their number, and the tokens whose logits are wanted.
  /// Neither is needed if each sequence has one token.
  std::optional<Tensor> starts{}, wanted{};
};

/// Llama, Qwen3 or gpt-oss.
class Model {
 public:
  const Config config;
  const pl::Device device;
  const pl::DType dtype;

  explicit Model(const Loader& loader)
      : config(loader.config), device(loader.device), dtype(loader.activations) {
    const pl::Shape table{config.vocabulary, config.width};
    embeddings_ = loader.linear({{"model.embed_tokens", table}});
    head_ = config.is_tied ? embeddings_ : loader.linear({{"lm_head", table}});
    final_norm_ = loader.tensor("model.norm.weight", {config.width});
    for (int64_t i = 0; i < config.layers; ++i) layers_.push_back(load_layer(loader, i));
    rope_ = rope_of(config, device);
    pl::empty_cache(device);
  }

  /// Adds the batch's tokens to the cache, and returns logits [wanted tokens, vocabulary]. With an
  /// empty cache, as in training, the batch holds whole sequences.
  Tensor operator()(const Batch& batch, const std::vector<Pages>& cache) const {
    Tensor x = nn::embedding(batch.tokens, embeddings_.products[0].weight, {.dtype = dtype});
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      x = add_attention(x, layers_[i], batch, cache.empty() ? nullptr : &cache[i]);
      x = config.is_gpt_oss ? add_experts(x, layers_[i]) : add_mlp(x, layers_[i]);
    }
    return head_(norm(batch.wanted ? x[*batch.wanted] : x, final_norm_));
  }

  std::vector<Pages> make_cache(int64_t pages, pl::DType page_dtype) const {
    const pl::Shape shape{pages, page_size, config.kv_heads, config.head_size};
    std::vector<Pages> cache(layers_.size());
    for (Pages& layer : cache)
      layer = {pl::empty(shape, {page_dtype, device}), pl::empty(shape, {page_dtype, device})};
    return cache;
  }

  /// What a decoding step must read of the weights and the cache, if experts are chosen evenly.
  double bytes_read(int64_t sequences, int64_t keys, pl::DType page_dtype) const {
    const double spared = config.is_gpt_oss ? 1 - 1.0 * config.active_experts / config.experts : 0;
    const int64_t key_bytes = 2 * config.kv_heads * config.head_size * page_dtype.itemsize();
    double bytes = head_.bytes;
    for (const Layer& layer : layers_) {
      bytes += layer.qkv.bytes + layer.attention_out.bytes + layer.router.bytes +
               (layer.gate_up.bytes + layer.down.bytes) * (1 - std::pow(spared, sequences)) +
               sequences * key_bytes * (layer.window ? std::min(keys, config.window) : keys);
    }
    return bytes;
  }

 private:
  struct Layer {
    Tensor attention_norm, query_norm, key_norm, mlp_norm;
    std::optional<Tensor> sinks;
    std::optional<nn::Window> window;
    Linear qkv, attention_out, router, gate_up, down;
  };

  Tensor norm(const Tensor& x, const Tensor& weight) const {
    return nn::rms_norm(x, weight, {.eps = config.eps});
  }

  Tensor add_attention(const Tensor& x, const Layer& layer, const Batch& batch,
                       const Pages* pages) const {
    pl::Tensors qkv = layer.qkv.each(norm(x, layer.attention_norm));
    for (Tensor& y : qkv) y = y.reshape({x.shape(0), -1, config.head_size});
    const auto rotated = [&](const Tensor& y, const Tensor& weight) {
      return nn::rope(config.has_head_norms ? norm(y, weight) : y, batch.positions, rope_);
    };
    const Tensor q = rotated(qkv[0], layer.query_norm);
    const Tensor k = rotated(qkv[1], layer.key_norm);
    if (pages == nullptr) {
      const Tensor mixed =
          nn::attention_varlen(q, k, qkv[2], *batch.starts, *batch.starts,
                               {.causal = true, .window = layer.window, .sinks = layer.sinks});
      return layer.attention_out(mixed.flatten(1), x);
    }
    pages->keys.flatten(0, 1).set(batch.slots, k);
    pages->values.flatten(0, 1).set(batch.slots, qkv[2]);
    const Tensor mixed = nn::attention_paged(
        q, pages->keys, pages->values, batch.page_table, batch.lengths,
        {.cu_seqlens_q = batch.starts, .window = layer.window, .sinks = layer.sinks});
    return layer.attention_out(mixed.flatten(1), x);
  }

  Tensor add_mlp(const Tensor& x, const Layer& layer) const {
    const pl::Tensors gate_up = layer.gate_up.each(norm(x, layer.mlp_norm));
    return layer.down(nn::gated(gate_up[0], gate_up[1]), x);
  }

  Tensor add_experts(const Tensor& x, const Layer& layer) const {
    const Tensor normed = norm(x, layer.mlp_norm);
    const auto [scores, chosen] = pl::topk(layer.router(normed), config.active_experts);
    const pl::Tensors gate_up = layer.gate_up.each(normed, chosen);
    const Tensor hidden =
        nn::clamped_swiglu(gate_up[0], gate_up[1], {.limit = config.swiglu_limit});
    const Tensor shares = pl::expand_dims(nn::softmax(scores), -1);
    return x + pl::sum(layer.down.each(hidden, chosen)[0] * shares, {.axis = 1});
  }

  Layer load_layer(const Loader& loader, int64_t index) const {
    const std::string prefix = "model.layers." + std::to_string(index) + '.';
    std::string attention = prefix + "self_attn.", mlp = prefix + "mlp.";
    const int64_t width = config.width, queries = config.heads * config.head_size;
    const pl::Shape keys{config.kv_heads * config.head_size, width};
    pl::Shape up{config.hidden, width}, down{width, config.hidden};
    Layer layer;
    layer.attention_norm = loader.tensor(prefix + "input_layernorm.weight", {width});
    layer.qkv = loader.linear({{attention + "q_proj", {queries, width}},
                               {attention + "k_proj", keys},
                               {attention + "v_proj", keys}});
    layer.attention_out = loader.linear({{attention + "o_proj", {width, queries}}});
    if (config.has_head_norms) {
      layer.query_norm = loader.tensor(attention + "q_norm.weight", {config.head_size});
      layer.key_norm = loader.tensor(attention + "k_norm.weight", {config.head_size});
    }
    if (config.is_gpt_oss) {
      if (index % 2 == 0) layer.window = config.window;
      layer.sinks = loader.tensor(attention + "sinks", {config.heads}).astype(pl::float32);
      layer.router = loader.linear({{mlp + "router", {config.experts, width}}});
      mlp += "experts.";
      up = {config.experts, config.hidden, width};
      down = {config.experts, width, config.hidden};
    }
    layer.mlp_norm = loader.tensor(prefix + "post_attention_layernorm.weight", {width});
    layer.gate_up = loader.linear({{mlp + "gate_proj", up}, {mlp + "up_proj", up}});
    layer.down = loader.linear({{mlp + "down_proj", down}});
    return layer;
  }

  Linear embeddings_, head_;
  Tensor final_norm_;
  std::vector<Layer> layers_;
  nn::RopeOptions rope_;
};
