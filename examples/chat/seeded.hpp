#pragma once

#include "checkpoint.hpp"

/// Makes tensors of plausible numbers, quickly and on the device.
struct RandomTensors {
  pl::Device device;
  pl::random::Generator random{0};
  std::map<std::string_view, Tensor> pools{};

  Tensor operator()(const std::string& name, pl::Shape shape, pl::DType dtype) {
    const double mean = name.ends_with("norm.weight") ? 1 : 0;
    if (!is_block(dtype)) return pl::random::normal(mean, 0.02, {shape, dtype, device, random});
    // Encoding billions of numbers is slow, so a few blocks are encoded, and then drawn from.
    const pl::Shape few{1 << 16};
    Tensor& pool = pools[dtype.name()];
    if (!pool.defined()) {
      const Tensor numbers = pl::random::normal(0, 0.02, {.shape = few, .generator = random});
      pool = pl::to_blocks(numbers.astype(dtype)).to_device(device);
    }
    shape.back() /= few[0] / pool.shape(0);
    const Tensor picks = pl::random::integers(0, pool.shape(0), {shape, {}, device, random});
    return pl::from_blocks(pool[picks], dtype);
  }
};

/// A model of a named shape with random weights and no tokenizer, or nothing.
inline std::optional<Checkpoint> open_seeded(const std::string& shape_name, pl::Device device) {
  // moe-128 is gpt-oss's design in the sizes of Qwen3-30B-A3B.
  const json shapes = json::parse(R"({
    "smollm2":     ["llama",   30,  576,  9, 3,  64,  1536,  49152, true,    0, 0],
    "llama-1b":    ["llama",   16, 2048, 32, 8,  64,  8192, 128256, true,    0, 0],
    "llama-8b":    ["llama",   32, 4096, 32, 8, 128, 14336, 128256, false,   0, 0],
    "qwen3-4b":    ["qwen3",   36, 2560, 32, 8, 128,  9728, 151936, true,    0, 0],
    "gpt-oss-20b": ["gpt_oss", 24, 2880, 64, 8,  64,  2880, 201088, false,  32, 4],
    "moe-128":     ["gpt_oss", 48, 2048, 32, 4, 128,   768, 151936, false, 128, 8]})");
  if (!shapes.contains(shape_name)) return std::nullopt;
  Checkpoint model{json::parse(R"({
    "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "sliding_window": 128})")};
  const json keys = json::parse(R"([
    "model_type", "num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads",
    "head_dim", "intermediate_size", "vocab_size", "tie_word_embeddings", "num_local_experts",
    "num_experts_per_tok"])");
  for (std::size_t i = 0; i < keys.size(); ++i)
    model.config[std::string(keys[i])] = shapes[shape_name][i];
  model.make_up = RandomTensors{device};
  return model;
}
