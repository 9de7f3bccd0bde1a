#pragma once

// The random engines whose steps depend on each other. Counter-based ones are formulas instead.

#include <array>
#include <bit>

#include "primitives/primitive.hpp"

namespace plait::detail {

enum class Recurrence : std::uint8_t { pcg64, xoshiro256 };

/// For PCG, its state and then its increment, each with the low word first.
using EngineState = std::array<std::uint64_t, 4>;

__extension__ using Uint128 = unsigned __int128;

inline constexpr Uint128 to_uint128(std::uint64_t low, std::uint64_t high) {
  return Uint128{high} << 64 | low;
}

inline constexpr Uint128 pcg64_multiplier = to_uint128(0x4385DF649FCCF645, 0x2360ED051FC65DA4);

/// O'Neill's PCG XSL RR 128/64.
inline std::uint64_t next_pcg64(EngineState& s) {
  const Uint128 next = to_uint128(s[0], s[1]) * pcg64_multiplier + to_uint128(s[2], s[3]);
  s[0] = static_cast<std::uint64_t>(next);
  s[1] = static_cast<std::uint64_t>(next >> 64);
  return std::rotr(s[0] ^ s[1], static_cast<int>(s[1] >> 58));
}

/// Blackman and Vigna's xoshiro256**.
inline std::uint64_t next_xoshiro256(EngineState& s) {
  const std::uint64_t word = std::rotl(s[1] * 5, 7) * 9;
  s = {s[0] ^ s[1] ^ s[3], s[0] ^ s[1] ^ s[2], s[0] ^ s[2] ^ s[1] << 17,
       std::rotl(s[1] ^ s[3], 45)};
  return word;
}

/// Many steps as one. For PCG, the factors of its state and of its increment. For xoshiro, a
/// polynomial over GF(2), whose term of degree i adds the state that is i steps ahead.
using Jump = std::array<std::uint64_t, 4>;

/// The jump of 2^`level` steps, for a level below 64.
const Jump& jump_of(Recurrence recurrence, int level);
/// The state `steps` later, in logarithmic time.
EngineState advanced(Recurrence recurrence, EngineState state, std::uint64_t steps);

/// The `count` outputs that follow `state`, as a `uint64` vector. It has no inputs.
struct Generate final : PrimitiveBase<Generate> {
  Generate(const char* function, Recurrence engine, const EngineState& start, std::int64_t words,
           Device place)
      : PrimitiveBase(function), recurrence(engine), state(start), count(words), device(place) {}

  const char* name() const override { return "Generate"; }
  bool operator==(const Generate&) const = default;
  std::optional<Device> target_device() const override { return device; }
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  Recurrence recurrence;
  EngineState state;
  std::int64_t count;
  Device device;
};

}  // namespace plait::detail
