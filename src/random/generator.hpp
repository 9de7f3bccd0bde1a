#pragma once

#include <mutex>

#include "dispatch/host_input.hpp"
#include "plait/random.hpp"
#include "primitives/generate.hpp"

namespace plait::detail {

enum class Engine : std::uint8_t { philox, threefry, pcg64, xoshiro256 };

struct GeneratorState : std::enable_shared_from_this<GeneratorState> {
  static GeneratorState& of(const random::Generator& generator) { return *generator.state_; }

  /// Moves past `count` words of 64 bits, and returns the state before. Counter-based engines move
  /// by whole blocks of two.
  EngineState reserve(std::int64_t count);
  /// `reserve`, which in a trace is left to each replay, for work on `device`.
  HostInput take(std::int64_t count, Device device);
  /// The next `count` words of 64 bits, computed on `device`.
  Tensor next_words(std::int64_t count, Device device, const char* function);

  Engine engine = Engine::philox;
  std::mutex mutex;
  /// For a counter-based engine: its key, in one word or two, then its counter's two halves.
  EngineState words{};
  /// Whether the words were set since it was made.
  bool is_restarted = false;
  /// The first `ExampleScope` whose examples share it. One that an example makes is its own.
  std::uint64_t first_scope = 0;
};

}  // namespace plait::detail
