#pragma once

#include "engine.hpp"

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
    const Tensor positions = pl::arange(length, there);
    const Tensor scored = positions[pl::slice(length / 2, -1)];
    const Batch batch{.tokens = tokens,
                      .positions = positions,
                      .slots = positions,
                      .page_table = pl::arange(pages, there)[pl::newaxis],
                      .lengths = pl::full({1}, length, there),
                      .starts = pl::asarray({0, length}, there),
                      .wanted = scored};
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
