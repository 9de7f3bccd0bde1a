#include "random/generator.hpp"

#include <map>
#include <random>

#include "plait/creation.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace detail {
namespace {

/// The default generators, which all start from the latest seed.
struct Defaults {
  static Defaults& instance() {
    static auto& defaults = *new Defaults();
    return defaults;
  }

  std::mutex mutex;
  std::uint64_t seed = std::uint64_t{std::random_device()()} << 32 | std::random_device()();
  std::map<std::string, random::Generator> by_device;
};

void restart(const random::Generator& generator, std::uint64_t key, std::uint64_t counter) {
  GeneratorState& state = GeneratorState::of(generator);
  const std::scoped_lock lock(state.mutex);
  state.key = key;
  state.counter = counter;
}

}  // namespace

// Salmon, Moraes, Dror and Shaw, "Parallel Random Numbers: As Easy as 1, 2, 3" (2011).
std::array<Value, 4> random_words(const Value& key, const Value& counter) {
  constexpr std::array<std::uint32_t, 2> multipliers{0xD2511F53, 0xCD9E8D57};
  constexpr std::array<std::uint32_t, 2> key_steps{0x9E3779B9, 0xBB67AE85};
  const auto halves = [](const Value& x) {
    return std::array{convert(x, uint32), convert(x >> 32, uint32)};
  };

  const auto position = halves(convert(key.builder().index() + counter, uint64));
  const Value zero = constant_like(position[0], 0);
  std::array x{position[0], position[1], zero, zero};
  auto k = halves(convert(convert(key, int64), uint64));
  for (int round = 0; round < 10; ++round) {
    x = {multiply_high(x[2], multipliers[1]) ^ x[1] ^ k[0], x[2] * multipliers[1],
         multiply_high(x[0], multipliers[0]) ^ x[3] ^ k[1], x[0] * multipliers[0]};
    k = {k[0] + key_steps[0], k[1] + key_steps[1]};
  }
  return x;
}

Tensor draw(const Formula& formula, const Draw& request,
            std::initializer_list<Argument> parameters) {
  GeneratorState& state = GeneratorState::of(request.generator);
  std::unique_lock lock(state.mutex);
  // Passed as signed, since a number's dtype would otherwise depend on its value.
  std::vector<Argument> arguments{static_cast<std::int64_t>(state.key),
                                  static_cast<std::int64_t>(state.counter)};
  arguments.insert(arguments.end(), parameters);
  MapCall call = formula.bind_all(arguments);
  check_shape(request.shape, call.map.function());
  const std::int64_t count = element_count(request.shape);
  const std::int64_t slabs = std::ssize(call.map.program->outputs);
  // Slabs stay aligned for vector stores.
  const std::int64_t blocks = round_up(ceil_div(count, slabs), 16);
  state.counter += blocks;
  lock.unlock();

  const Tensor drawn =
      allocate({slabs, blocks}, request.dtype, request.device, call.map.function());
  call.over({blocks}, request.device).run_into(unstack(drawn));
  return narrow(drawn.flatten(), 0, 0, count).reshape(request.shape).detach();
}

}  // namespace detail

namespace random {

Generator::Generator(std::uint64_t seed) : state_(std::make_shared<detail::GeneratorState>()) {
  state_->key = seed;
}

Tensor Generator::state() const {
  const std::scoped_lock lock(state_->mutex);
  return asarray(std::array{state_->key, state_->counter});
}

void Generator::set_state(const Tensor& state) const {
  if (state.dtype() != uint64 || state.shape() != Shape{2}) {
    detail::fail<ValueError>("Generator", "a state is uint64 [2], not ", state.dtype(), ' ',
                             state.shape());
  }
  const auto words = state.to_vector<std::uint64_t>();
  detail::restart(*this, words[0], words[1]);
}

Generator default_generator(Device device) {
  auto& defaults = detail::Defaults::instance();
  const std::scoped_lock lock(defaults.mutex);
  return defaults.by_device.try_emplace(device.name(), defaults.seed).first->second;
}

void seed(std::uint64_t seed) {
  auto& defaults = detail::Defaults::instance();
  const std::scoped_lock lock(defaults.mutex);
  defaults.seed = seed;
  for (const auto& [name, generator] : defaults.by_device) detail::restart(generator, seed, 0);
}

}  // namespace random
}  // namespace plait
