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
class Gpt {
 public:
  /// Throws `std::invalid_argument` if a weight is missing or has the wrong shape. The format is
  /// that of the blocks' matrices; the embeddings, which are also the head, stay as they are.
  Gpt(const GptConfig& config, const plait::io::NamedTensors& weights,
      WeightFormat format = WeightFormat::plain);
  /// A new network, drawn from the default generator.
  static Gpt random(const GptConfig& config, plait::Device device);

  /// The weights by name, without the matrices that were compressed.
  const plait::io::NamedTensors& weights() const { return weights_; }
  /// The memory of all weights, compressed or not.
  std::int64_t weight_bytes() const;

  /// For token ids [batch, length], the logits [batch, length, vocabulary] of each next token.
  plait::Tensor logits(const plait::Tensor& ids) const { return head(hidden_states(ids, nullptr)); }

  /// The `count` tokens that follow `tokens`, each chosen from its logits [vocabulary] by `choose`.
  std::vector<std::int64_t> generate(
      std::vector<std::int64_t> tokens, std::int64_t count,
      const std::function<plait::Tensor(const plait::Tensor&)>& choose) const;

 private:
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
  plait::Tensor norm(const plait::Tensor& x, const std::string& name) const;
  plait::Tensor dense(const plait::Tensor& x, const std::string& name,
                      const plait::nn::LinearOptions& options = {}) const;

  GptConfig config_;
  plait::io::NamedTensors weights_;
  std::map<std::string, Dense> layers_;
};
