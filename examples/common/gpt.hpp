#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "dense.hpp"
#include "plait/plait.hpp"

/// The sizes of a GPT-2 network.
struct GptConfig {
  std::int64_t vocabulary;
  std::int64_t context;
  std::int64_t width;
  std::int64_t layers;
  std::int64_t heads;
  double norm_eps = 1e-5;
};

/// GPT-2. Its weights have the names and shapes of the published checkpoints, whose matrices are
/// [in, out].
class Gpt : public plait::nn::Module {
 public:
  /// A new network, drawn from the device's default generator.
  Gpt(const GptConfig& config, plait::Device device);
  void visit(const plait::nn::Visitor& v) override;

  /// Gives the blocks' matrices a format. The embeddings, which are also the head, stay as they
  /// are.
  void use(WeightFormat format);
  /// The memory of all weights, compressed or not.
  std::int64_t weight_bytes() const;

  /// For token ids [batch, length], the logits [batch, length, vocabulary] of each next token.
  plait::Tensor logits(const plait::Tensor& ids) const { return head(hidden_states(ids, nullptr)); }

  /// The `count` tokens that follow `tokens`, each chosen from its logits [vocabulary] by `choose`.
  std::vector<std::int64_t> generate(
      std::vector<std::int64_t> tokens, std::int64_t count,
      const std::function<plait::Tensor(const plait::Tensor&)>& choose) const;

 private:
  struct Block : plait::nn::Module {
    Block(const GptConfig& config, plait::Device device);
    void visit(const plait::nn::Visitor& v) override;

    plait::nn::LayerNorm attention_norm, mlp_norm;
    Dense to_heads, from_heads, widen, narrow;
  };

  /// The keys and values of the tokens so far, [layers, batch, heads, context, head size].
  struct Cache {
    plait::Tensor keys;
    plait::Tensor values;
    std::int64_t length = 0;
  };

  /// With a KV cache, `ids` are the tokens after the cached ones, and are added to the cache.
  plait::Tensor hidden_states(const plait::Tensor& ids, Cache* cache) const;
  plait::Tensor self_attention(const plait::Tensor& qkv, std::int64_t layer,
                               const Cache* cache) const;
  plait::Tensor head(const plait::Tensor& hidden) const;

  GptConfig config_;
  plait::nn::Embedding tokens_, positions_;
  std::vector<Block> blocks_;
  plait::nn::LayerNorm final_norm_;
};
