#pragma once

#include <numbers>

#include "basics.hpp"

/// A setting that must be a positive number. It may be missing if there is a fallback.
template <class T = int64_t>
T positive(const json& settings, const std::string& key, double fallback = 0) {
  const json value = settings.value(key, json());
  const double number = value.is_number() ? value.get<double>() : value.is_null() ? fallback : 0;
  if (number > 0 && number < 1e12 && static_cast<T>(number) > 0) return static_cast<T>(number);
  fail("the model's ", key, " is ", value, ", but must be a positive number");
}

/// The sizes and habits of a model, from the settings of `config.json`.
struct Config {
  json settings;
  int64_t layers = positive(settings, "num_hidden_layers");
  int64_t width = positive(settings, "hidden_size");
  int64_t heads = positive(settings, "num_attention_heads");
  int64_t kv_heads = positive(settings, "num_key_value_heads", heads);
  int64_t head_size = positive(settings, "head_dim", 1.0 * width / heads);
  int64_t hidden = positive(settings, "intermediate_size");
  int64_t vocabulary = positive(settings, "vocab_size");
  int64_t context = positive(settings, "max_position_embeddings");
  double eps = positive<double>(settings, "rms_norm_eps");
  /// Whether the embeddings also give the logits.
  bool is_tied = settings.value("tie_word_embeddings", false);
  /// Qwen3 normalizes each head of its queries and keys.
  bool has_head_norms = settings["model_type"] == "qwen3";
  /// gpt-oss has experts, biases, attention sinks, and a window in every other layer.
  bool is_gpt_oss = settings["model_type"] == "gpt_oss";
  int64_t experts = is_gpt_oss ? positive(settings, "num_local_experts") : 0;
  int64_t active_experts = is_gpt_oss ? positive(settings, "num_experts_per_tok") : 0;
  int64_t window = is_gpt_oss ? positive(settings, "sliding_window") : 0;
  double swiglu_limit = positive<double>(settings, "swiglu_limit", 7);
};

/// For contexts longer than it first trained on, a model slows RoPE's slow pairs of channels down
/// by a factor. This is how much of that pair i gets, before it is clamped to [0, 1].
inline double slowing(const std::string& type, const json& rope, double pairs, double i) {
  if (type == "default" || type == "none") return 0;
  if (type != "llama3" && type != "yarn") fail("the RoPE scaling ", type, " is not supported");
  const auto get = [&](const char* key, double usual = 0) {
    return positive<double>(rope, key, usual);
  };
  const double turns = get("original_max_position_embeddings") / (2 * std::numbers::pi);
  if (type == "llama3") {
    return (get("high_freq_factor") - turns * std::pow(get("rope_theta"), -i / pairs)) /
           (get("high_freq_factor") - get("low_freq_factor"));
  }
  // YaRN's ramp runs between the pairs that turn so many times in that context.
  const auto pair_with = [&](double n) {
    return pairs * std::log(turns / n) / std::log(get("rope_theta"));
  };
  const double fast = pair_with(get("beta_fast", 32)), slow = pair_with(get("beta_slow", 1));
  const bool truncates = rope.value("truncate", true);
  const double first = std::max(truncates ? std::floor(fast) : fast, 0.0);
  const double last = std::min(truncates ? std::ceil(slow) : slow, 2 * pairs - 1);
  return (i - first) / std::max(last - first, 0.001);
}

inline nn::RopeOptions rope_of(const Config& config, pl::Device device) {
  const json& settings = config.settings;
  json rope{{"rope_theta", positive<double>(settings, "rope_theta", 10000)}};
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    if (settings.value(key, json()).is_object()) rope.update(settings[key]);
  }
  const std::string type = rope.value("rope_type", rope.value("type", "default"));
  const double factor = positive<double>(rope, "factor", 1), pairs = config.head_size / 2.0;
  std::vector<float> frequencies(config.head_size / 2);
  for (int i = 0; i < std::ssize(frequencies); ++i) {
    const double share = std::clamp(slowing(type, rope, pairs, i), 0.0, 1.0);
    // GGUF stores the outcome of Llama 3's rule.
    const double divisor =
        settings.contains("rope_divisors") ? settings["rope_divisors"].at(i).get<double>() : 1;
    frequencies[i] = std::pow(positive<double>(rope, "rope_theta"), -i / pairs) *
                     std::lerp(1, 1 / factor, share) / divisor;
  }
  const double yarn_scale = positive<double>(rope, "attention_factor", 1 + std::log(factor) / 10);
  return {.interleaved = settings.value("rope_interleaved", false),
          .frequencies = pl::asarray(frequencies, {.device = device}),
          .scale = type == "yarn" ? yarn_scale : 1};
}
