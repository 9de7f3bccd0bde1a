#pragma once

#include "engine.hpp"

inline Tokens random_tokens(const Model& model, int64_t count) {
  return pl::random::integers(0, model.config.vocabulary, {.shape = {{count}}}).to_vector<Token>();
}

/// Times a prompt of this length, up to its first new token.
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
