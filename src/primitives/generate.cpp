#include "primitives/generate.hpp"

#include "primitives/backend.hpp"

namespace plait::detail {
namespace {

using Jumps = std::array<Jump, 64>;

/// The characteristic polynomial of xoshiro256's step, without its term of degree 256.
constexpr Jump xoshiro256_polynomial{0x9D116F2BB0F0F001, 0x0280002BCEFD1A5E, 0x04B4EDCF26259F85,
                                     0x0003C03C3F3ECB19};

Jump to_words(Uint128 first, Uint128 second) {
  return {static_cast<std::uint64_t>(first), static_cast<std::uint64_t>(first >> 64),
          static_cast<std::uint64_t>(second), static_cast<std::uint64_t>(second >> 64)};
}

/// A polynomial in the linear map `step`, applied to x.
template <class Step>
EngineState evaluate(const Jump& polynomial, EngineState x, Step step) {
  EngineState total{};
  for (int degree = 0; degree < 256; ++degree, step(x)) {
    const std::uint64_t mask = -(polynomial[degree / 64] >> degree % 64 & 1);
    for (int i = 0; i < 4; ++i) total[i] ^= x[i] & mask;
  }
  return total;
}

void raise_degree(Jump& polynomial) {
  const std::uint64_t overflow = -(polynomial[3] >> 63);
  for (int i = 3; i >= 0; --i) {
    const std::uint64_t carry = i > 0 ? polynomial[i - 1] >> 63 : 0;
    polynomial[i] = (polynomial[i] << 1 | carry) ^ (xoshiro256_polynomial[i] & overflow);
  }
}

Jump doubled(Recurrence recurrence, const Jump& jump) {
  if (recurrence == Recurrence::xoshiro256) return evaluate(jump, jump, raise_degree);
  const Uint128 factor = to_uint128(jump[0], jump[1]);
  return to_words(factor * factor, (factor + 1) * to_uint128(jump[2], jump[3]));
}

Jumps all_jumps(Recurrence recurrence, const Jump& one_step) {
  Jumps jumps{one_step};
  for (std::size_t i = 1; i < jumps.size(); ++i) jumps[i] = doubled(recurrence, jumps[i - 1]);
  return jumps;
}

EngineState jumped(Recurrence recurrence, const EngineState& state, const Jump& jump) {
  if (recurrence == Recurrence::xoshiro256) {
    return evaluate(jump, state, [](EngineState& x) { next_xoshiro256(x); });
  }
  const Uint128 increment = to_uint128(state[2], state[3]);
  return to_words(to_uint128(state[0], state[1]) * to_uint128(jump[0], jump[1]) +
                      increment * to_uint128(jump[2], jump[3]),
                  increment);
}

}  // namespace

const Jump& jump_of(Recurrence recurrence, int level) {
  static const Jumps pcg64 = all_jumps(Recurrence::pcg64, to_words(pcg64_multiplier, 1));
  static const Jumps xoshiro256 = all_jumps(Recurrence::xoshiro256, {2, 0, 0, 0});
  return (recurrence == Recurrence::pcg64 ? pcg64 : xoshiro256)[level];
}

EngineState advanced(Recurrence recurrence, EngineState state, std::uint64_t steps) {
  for (; steps != 0; steps &= steps - 1) {
    state = jumped(recurrence, state, jump_of(recurrence, std::countr_zero(steps)));
  }
  return state;
}

void Generate::infer(Arrays /*inputs*/, std::size_t /*which*/, Array& output) const {
  output.shape = {count};
  output.dtype = uint64;
}

void Generate::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.generate(*this, inputs, outputs);
}

}  // namespace plait::detail
