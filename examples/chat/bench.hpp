#pragma once

#include "engine.hpp"

/// Times a model as requests meet it: through an engine, with every token read by the host.
struct Bench {
  const Model& model;
  EngineOptions options;
  /// The bytes a second that the device's memory serves, or 0 if that is not known.
  double read_rate;
  /// Unless it is empty, how the names of Chrome traces begin.
  std::string profile;

  /// Times a prompt of this length, up to its first new token.
  void time_prompt(int64_t length) const {
    Engine engine(model, with_room(1, length + 1));
    const auto read = [&] {
      engine.submit({random_tokens(length), 1});
      while (engine.step()) continue;
    };
    // The first two compile.
    const double best = std::min({timed(read), timed(read), timed(read), timed(read)});
    std::printf("prompt of %jd: %.1f tokens a second\n", length, length / best);
    trace("prompt", read);
  }

  /// Times `steps` steps of a full batch, whose sequences start with `keys` tokens each.
  void time_decoding(int64_t keys, int64_t steps) const {
    // Early requests decode while the later prompts are read, and a few steps compile.
    const int64_t batch = options.batch, warm_up = 4;
    const int64_t answer = batch * (keys / 512 + 4) + warm_up + steps + 3;
    Engine engine(model, with_room(batch, keys + answer));
    std::vector<int64_t> counts(batch);
    for (int64_t& count : counts)
      engine.submit({random_tokens(keys), answer, [&](Token) { ++count; }});
    while (counts.back() < warm_up && engine.step()) continue;
    const double seconds = timed([&] {
      for (int64_t i = 0; i < steps; ++i) engine.step();
    });
    const double speed = batch * steps / seconds;
    const double rate =
        model.bytes_read(batch, keys + steps / 2, options.cache_dtype) * steps / seconds;
    std::printf("decoding %jd from %jd keys: %.1f tokens a second, reading %.4g GB/s\n", batch,
                keys, speed, rate / 1e9);
    if (read_rate > 0)
      std::printf("that is %.1f%% of the floor, %.1f\n", 100 * rate / read_rate,
                  speed * read_rate / rate);
    trace("decoding", [&] { engine.step(); });
  }

 private:
  EngineOptions with_room(int64_t sequences, int64_t length) const {
    EngineOptions roomy = options;
    roomy.cache = sequences * (length + page_size);
    roomy.context = std::max(options.context, length);
    return roomy;
  }

  Tokens random_tokens(int64_t count) const {
    return pl::random::integers(0, model.config.vocabulary, {.shape = {{count}}})
        .to_vector<Token>();
  }

  double timed(const std::function<void()>& work) const {
    pl::synchronize(model.device);
    const double start = now();
    work();
    pl::synchronize(model.device);
    return now() - start;
  }

  void trace(const std::string& name, const std::function<void()>& work) const {
    if (profile.empty()) return;
    const auto scope = pl::profile(profile + '-' + name + ".json");
    work();
  }
};
