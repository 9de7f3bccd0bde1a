#include "random/generator.hpp"

#include <map>
#include <random>

#include "dispatch/trace.hpp"
#include "ops/kit/parameter.hpp"
#include "plait/creation.hpp"
#include "plait/index.hpp"
#include "plait/manipulation.hpp"
#include "platform/process.hpp"
#include "random/blocks.hpp"
#include "transforms/vmap/batching.hpp"
#include "transforms/vmap/example_scope.hpp"

namespace plait {
namespace detail {
namespace {

constexpr std::array<std::string_view, 4> engine_names{"philox", "threefry", "pcg64", "xoshiro256"};

std::uint64_t system_seed() {
  std::random_device entropy;
  return std::uint64_t{entropy()} << 32 | entropy();
}

/// The default generators, which all start from the latest seed.
struct Defaults {
  static Defaults& instance() {
    static auto& defaults = *new Defaults();
    return defaults;
  }

  std::mutex mutex;
  std::uint64_t seed = system_seed();
  bool is_seeded = false;
  std::map<std::string, random::Generator> by_device;
};

std::optional<Recurrence> recurrence_of(Engine engine) {
  if (engine == Engine::pcg64) return Recurrence::pcg64;
  if (engine == Engine::xoshiro256) return Recurrence::xoshiro256;
  return std::nullopt;
}

std::int64_t state_size(Engine engine) { return engine == Engine::philox ? 3 : 4; }

/// A seed is a counter-based engine's key. SplitMix64 spreads it over the others' states, so that
/// neighbouring seeds give unrelated streams.
EngineState seeded(Engine engine, std::uint64_t seed) {
  EngineState state{seed};
  if (!recurrence_of(engine)) return state;
  for (std::uint64_t& word : state) {
    word = seed += 0x9E3779B97F4A7C15;
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
    word = (word ^ word >> 27) * 0x94D049BB133111EB;
    word ^= word >> 31;
  }
  if (engine == Engine::pcg64) state[2] |= 1;
  return state;
}

void lock_defaults() {
  Defaults::instance().mutex.lock();
  for (const auto& [name, generator] : Defaults::instance().by_device)
    GeneratorState::of(generator).mutex.lock();
}

void unlock_defaults() {
  for (const auto& [name, generator] : Defaults::instance().by_device)
    GeneratorState::of(generator).mutex.unlock();
  Defaults::instance().mutex.unlock();
}

/// Forked workers would otherwise all draw the same numbers, though nobody asked for that.
void reseed_in_child() {
  if (Defaults& defaults = Defaults::instance(); !defaults.is_seeded) {
    defaults.seed = system_seed();
    for (const auto& [name, generator] : defaults.by_device) {
      GeneratorState& state = GeneratorState::of(generator);
      if (!state.is_restarted) state.words = seeded(state.engine, defaults.seed);
    }
  }
  unlock_defaults();
}

[[maybe_unused]] const bool generator_fork_handlers =
    on_fork(lock_defaults, unlock_defaults, reseed_in_child);

void restart(const random::Generator& generator, const EngineState& words) {
  const auto write = [state = GeneratorState::of(generator).shared_from_this(), words] {
    const std::scoped_lock lock(state->mutex);
    state->words = words;
    state->is_restarted = true;
  };
  Trace::current() != nullptr ? Trace::current()->add_host_write(write) : write();
}

/// A handle to a state that a traced function has made. If no copy of the handle is left when the
/// function is replayed, it was the function's own, and starts anew as it would in each call.
std::shared_ptr<GeneratorState> restarted_by_replays(const std::shared_ptr<GeneratorState>& state) {
  const auto handle = std::make_shared<std::shared_ptr<GeneratorState>>(state);
  const auto restart_own = [state, start = state->words, kept = std::weak_ptr(handle)] {
    const std::scoped_lock lock(state->mutex);
    if (kept.expired()) state->words = start;
  };
  Trace::current()->add_host_write(restart_own);
  return {handle, state.get()};
}

Values as_words(const Block& block) {
  return {join_words(block[1], block[0]), join_words(block[3], block[2])};
}

/// `Generate` from a state that is its input, on the host.
struct GenerateFrom final : PrimitiveBase<GenerateFrom>, Batchable {
  explicit GenerateFrom(const Generate& what) : PrimitiveBase(what.function()), generate(what) {}

  const char* name() const override { return "GenerateFrom"; }
  bool operator==(const GenerateFrom&) const = default;
  std::optional<Device> target_device() const override { return generate.device; }
  void infer(Arrays /*inputs*/, std::size_t which, Array& output) const override {
    generate.infer({}, which, output);
  }
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override {
    Generate started = generate;
    std::copy_n(inputs[0]->data<std::uint64_t>(), started.state.size(), started.state.begin());
    started.run(backend, {}, outputs);
  }
  /// The examples have one state, and take its words one after another.
  Tensors batch(const BatchedCall& call) const override {
    GenerateFrom all = *this;
    all.generate.count *= call.size;
    return call.run(all, {call.stacked(0)[0]});
  }

  Generate generate;
};

}  // namespace

EngineState GeneratorState::reserve(std::int64_t count) {
  const std::scoped_lock lock(mutex);
  const EngineState before = words;
  if (const auto recurrence = recurrence_of(engine)) {
    words = advanced(*recurrence, before, count);
  } else {
    words[state_size(engine) - 2] += ceil_div(count, 2);
  }
  return before;
}

HostInput GeneratorState::take(std::int64_t count, Device device) {
  static const Formula skipped("bits", [](Value word, Value which, Value example, Value blocks) {
    return word + where(word.builder().index() == which, example * blocks, 0);
  });
  const auto source = [&](std::int64_t total) -> HostSource {
    return [self = shared_from_this(), total] { return self->reserve(total); };
  };
  const auto example = ExampleScope::position(first_scope, device);
  if (!example) return read_host_input(source(count), device);
  // Under `vmap`, words are reserved for all the examples, and each counter skips to its own.
  return RecomputeLog::take([&] {
    const std::int64_t blocks = recurrence_of(engine) ? 0 : ceil_div(count, 2);
    const std::int64_t total = example->count * std::max(count, 2 * blocks);
    const Tensor first = Trace::current()->add_host_input(source(total), device);
    return HostInput{.traced = skipped(first, state_size(engine) - 2, example->index, blocks)};
  });
}

Tensor GeneratorState::next_words(std::int64_t count, Device device, const char* function) {
  static const Formula philox_words("bits", [](Value key, Value counter, Value stream) {
    return as_words(philox(key, counter, stream));
  });
  static const Formula threefry_words("bits",
                                      [](Value low, Value high, Value counter, Value stream) {
                                        return as_words(threefry(low, high, counter, stream));
                                      });
  check_shape({count}, function);
  if (const auto recurrence = recurrence_of(engine)) {
    const HostInput start = take(count, Device());
    const Generate generate(function, *recurrence, start.words, count, device);
    return start.traced.defined() ? dispatch(GenerateFrom(generate), no_rules, {&start.traced})
                                  : dispatch(generate, no_rules, {});
  }
  const HostInput start = take(count, device);
  const std::array s{word_of(start, 0), word_of(start, 1), word_of(start, 2), word_of(start, 3)};
  MapCall call = engine == Engine::philox ? philox_words.bind(s[0], s[1], s[2])
                                          : threefry_words.bind(s[0], s[1], s[2], s[3]);
  const Tensor blocks = allocate({ceil_div(count, 2), 2}, uint64, device, function);
  call.over({blocks.shape(0)}, device).run_into(unstack(blocks, {.axis = 1}));
  return narrow(blocks.flatten(), 0, 0, count).detach();
}

}  // namespace detail

namespace random {

using detail::Engine;
using detail::engine_names;
using detail::fail;

Generator::Generator(std::uint64_t seed, GeneratorOptions options)
    : state_(std::make_shared<detail::GeneratorState>()) {
  const auto* name = std::ranges::find(engine_names, options.engine);
  if (name == engine_names.end()) {
    fail<ValueError>("Generator", "the engine is \"", options.engine,
                     "\", not one of philox, threefry, pcg64 and xoshiro256");
  }
  state_->engine = static_cast<Engine>(name - engine_names.begin());
  state_->words = detail::seeded(state_->engine, seed);
  state_->first_scope = detail::ExampleScope::next_number();
  if (detail::Trace::current() != nullptr) state_ = detail::restarted_by_replays(state_);
}

std::string_view Generator::engine() const {
  return engine_names[static_cast<std::size_t>(state_->engine)];
}

Tensor Generator::state() const {
  if (detail::Trace::current() != nullptr) {
    fail<ValueError>("Generator", "cannot read the state while tracing, since replays change it");
  }
  const std::scoped_lock lock(state_->mutex);
  return asarray(std::span(state_->words).first(detail::state_size(state_->engine)));
}

void Generator::set_state(const Tensor& state) const {
  const Shape shape{detail::state_size(state_->engine)};
  if (state.dtype() != uint64 || state.shape() != shape) {
    fail<ValueError>("Generator", "a state of ", engine(), " is uint64 ", shape, ", not ",
                     state.dtype(), ' ', state.shape());
  }
  detail::EngineState words{};
  std::ranges::copy(state.to_vector<std::uint64_t>(), words.begin());
  if (state_->engine == Engine::pcg64 && words[2] % 2 == 0) {
    fail<ValueError>("Generator", "pcg64 needs an odd increment, but its low word is ", words[2]);
  }
  if (state_->engine == Engine::xoshiro256 && words == detail::EngineState{}) {
    fail<ValueError>("Generator", "xoshiro256 never leaves a state of zeros");
  }
  detail::restart(*this, words);
}

Tensor Generator::bits(std::int64_t n, const TensorOptions& options) const {
  const DType dtype =
      options.dtype.value_or(detail::recurrence_of(state_->engine) ? uint64 : uint32);
  if (dtype.kind() != Kind::unsigned_integer) {
    fail<TypeError>("bits", "the dtype is ", dtype, ", not an unsigned integer");
  }
  detail::check_shape({n}, "bits");
  const Tensor words = state_->next_words(detail::ceil_div(n, 8 / dtype.itemsize()),
                                          options.device.value_or(Device()), "bits");
  return narrow(bitcast(words, dtype), 0, 0, n).detach();
}

Generator default_generator(Device device) {
  auto& defaults = detail::Defaults::instance();
  const std::scoped_lock lock(defaults.mutex);
  const auto [entry, is_new] = defaults.by_device.try_emplace(device.name(), defaults.seed);
  if (is_new) detail::GeneratorState::of(entry->second).first_scope = 0;
  return entry->second;
}

void seed(std::uint64_t seed) {
  if (detail::Trace* trace = detail::Trace::current())
    return trace->add_host_write([seed] { random::seed(seed); });
  auto& defaults = detail::Defaults::instance();
  const std::scoped_lock lock(defaults.mutex);
  defaults.seed = seed;
  defaults.is_seeded = true;
  for (const auto& [name, generator] : defaults.by_device) {
    detail::restart(generator, detail::seeded(Engine::philox, seed));
  }
}

}  // namespace random
}  // namespace plait
