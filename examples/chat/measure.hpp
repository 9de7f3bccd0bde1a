#pragma once

// Speed and perplexity.

#include "engine.hpp"

/// A model of a named shape with random weights and no tokenizer, or nothing.
inline std::optional<Checkpoint> open_seeded(const std::string& shape_name, pl::Device device) {
  const json shapes = json::parse(R"({
    "llama-1b":    ["llama",   16, 2048, 32,  64,  8192, 128256, true],
    "llama-8b":    ["llama",   32, 4096, 32, 128, 14336, 128256, false],
    "qwen3-4b":    ["qwen3",   36, 2560, 32, 128,  9728, 151936, true],
    "gpt-oss-20b": ["gpt_oss", 24, 2880, 64,  64,  2880, 201088, false]})");
  if (!shapes.contains(shape_name)) return std::nullopt;
  Checkpoint model{json::parse(R"({
    "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
    "num_local_experts": 32, "num_experts_per_tok": 4, "sliding_window": 128})")};
  for (int i = 0;
       const char* key : {"model_type", "num_hidden_layers", "hidden_size", "num_attention_heads",
                          "head_dim", "intermediate_size", "vocab_size", "tie_word_embeddings"})
    model.config[key] = shapes[shape_name][i++];
  model.make_up = [device, random = pl::random::Generator(0),
                   pools = std::map<std::string_view, Tensor>()](
                      const std::string& name, pl::Shape shape, pl::DType dtype) mutable {
    const double mean = name.ends_with("norm.weight") ? 1 : 0;
    if (!is_block(dtype)) return pl::random::normal(mean, 0.02, {shape, dtype, device, random});
    // Encoding billions of numbers is slow, so a few blocks are encoded, and then drawn from.
    const pl::Shape few{1 << 16};
    Tensor& pool = pools[dtype.name()];
    if (!pool.defined())
      pool = pl::to_blocks(pl::random::normal(0, 0.02, {few, {}, {}, random}).astype(dtype))
                 .to_device(device);
    shape.back() /= few[0] / pool.shape(0);
    return pl::from_blocks(
        pool[pl::random::integers(0, pool.shape(0), {shape, {}, device, random})], dtype);
  };
  return model;
}

inline Tokens random_tokens(const Model& model, int64_t count) {
  return pl::random::integers(0, model.config.vocabulary, {.shape = {{count}}}).to_vector<Token>();
}

inline void time_prompt(const Model& model, EngineOptions options, int64_t length) {
  options.cache = length + 1;
  options.context = std::max(options.context, options.cache);
  Engine engine(model, options);
  double best = INFINITY;
  for (int run = 0; run < 4; ++run) {  // The first two compile.
    engine.submit({random_tokens(model, length), 1});
    const double start = now();
    while (engine.step()) continue;
    best = std::min(best, now() - start);
  }
  std::printf("prompt of %jd: %.1f tokens a second\n", length, length / best);
}

/// Times `steps` steps of a full batch, whose sequences start with `keys` tokens each.
inline void time_decoding(const Model& model, EngineOptions options, int64_t keys, int64_t steps) {
  // Early requests decode while the later prompts are read, and a few steps compile.
  const int64_t warm_up = 4, answer = options.batch * (keys / 512 + 4) + warm_up + steps + 2;
  options.cache = options.batch * (keys + answer + page_size);
  options.context = std::max(options.context, keys + answer);
  Engine engine(model, options);
  std::vector<int64_t> counts(options.batch);
  for (int64_t& count : counts)
    engine.submit({random_tokens(model, keys), answer, [&](Token) { ++count; }});
  while (counts.back() < warm_up && engine.step()) continue;
  pl::synchronize(model.device);
  const double start = now();
  for (int64_t i = 0; i < steps; ++i) engine.step();
  pl::synchronize(model.device);
  std::printf("decoding %jd from %jd keys: %.1f tokens a second\n", options.batch, keys,
              options.batch * steps / (now() - start));
}

/// As llama.cpp does, cuts the text into contexts that each start with `first`, unless that is -1,
/// and scores the second half of each.
inline void print_perplexity(const Model& model, const EngineOptions& options, const Tokens& text,
                             Token first, bool lists_tokens) {
  const int64_t length = options.context, pages = length / page_size + 1;
  if (length < 4 || std::ssize(text) < length)
    fail("the text must fill a --context, of 4 tokens or more");
  const std::vector<Pages> cache = model.make_cache(pages, options.cache_dtype);
  const pl::TensorOptions there{.device = model.device};
  const auto losses = pl::compile([&](const Tensor& tokens) {
    const Tensor positions = pl::arange(length, there),
                 scored = positions[pl::slice(length / 2, -1)];
    const Batch batch{tokens,
                      positions,
                      positions,
                      pl::arange(pages, there)[pl::newaxis],
                      pl::full({1}, length, there),
                      pl::asarray({0, length}, there),
                      scored};
    return nn::cross_entropy(model(batch, cache), tokens[scored + 1], {.reduction = "none"});
  });
  double total = 0, count = 0;
  for (auto start = text.begin(); text.end() - start >= length; start += length) {
    Tokens chunk(start, start + length);
    if (first >= 0) chunk[0] = first;
    for (const double loss : losses(pl::asarray(chunk, there)).to_vector<double>()) {
      if (lists_tokens) std::printf("%.7g\n", -loss);
      total += loss;
      ++count;
    }
  }
  std::printf("perplexity of %.0f tokens: %.4f\n", count, std::exp(total / count));
}
