#include "random/blocks.hpp"

#include <numbers>

#include "ir/builder.hpp"

namespace plait::detail {
namespace {

std::array<Value, 2> halves(const Value& word) {
  // Numbers come as signed, since their dtype would otherwise depend on their value.
  const Value bits = convert(word.is_weak() ? convert(word, int64) : word, uint64);
  return {convert(bits, uint32), convert(bits >> 32, uint32)};
}

Block own_counter(const Value& counter, const Value& stream) {
  return split_words(counter.builder().index() + counter, stream);
}

void mix(Value& sum, Value& rotated, int count) {
  sum = sum + rotated;
  rotated = (rotated << count | rotated >> (32 - count)) ^ sum;
}

}  // namespace

Block philox(const Value& key, const Value& counter, const Value& stream) {
  constexpr std::array<std::uint32_t, 2> multipliers{0xD2511F53, 0xCD9E8D57};
  constexpr std::array<std::uint32_t, 2> key_steps{0x9E3779B9, 0xBB67AE85};
  Block x = own_counter(counter, stream);
  auto k = halves(key);
  for (int round = 0; round < 10; ++round) {
    x = {multiply_high(x[2], multipliers[1]) ^ x[1] ^ k[0], x[2] * multipliers[1],
         multiply_high(x[0], multipliers[0]) ^ x[3] ^ k[1], x[0] * multipliers[0]};
    k = {k[0] + key_steps[0], k[1] + key_steps[1]};
  }
  return x;
}

Block threefry(const Value& key_low, const Value& key_high, const Value& counter,
               const Value& stream) {
  constexpr std::array rotations{10, 26, 11, 21, 13, 27, 23, 5, 6, 20, 17, 11, 25, 10, 18, 20};
  const Block k = split_words(key_low, key_high);
  const std::array keys{k[0], k[1], k[2], k[3], k[0] ^ k[1] ^ k[2] ^ k[3] ^ 0x1BD11BDA};
  Block x = own_counter(counter, stream);
  const auto add_key = [&](int turn) {
    for (int i = 0; i < 3; ++i) x[i] = x[i] + keys[(turn + i) % 5];
    x[3] = x[3] + (keys[(turn + 3) % 5] + turn);
  };
  for (int round = 0; round < 20; ++round) {
    if (round % 4 == 0) add_key(round / 4);
    mix(x[0], x[round % 2 == 0 ? 1 : 3], rotations[round % 8 * 2]);
    mix(x[2], x[round % 2 == 0 ? 3 : 1], rotations[round % 8 * 2 + 1]);
  }
  add_key(5);
  return x;
}

Block split_words(const Value& first, const Value& second) {
  const auto [a, b] = halves(first);
  const auto [c, d] = halves(second);
  return {a, b, c, d};
}

Value join_words(const Value& high, const Value& low) {
  return convert(high, uint64) << 32 | convert(low, uint64);
}

Values unit_uniforms(const Block& block, DType dtype) {
  Values uniforms;
  if (dtype == float64) {
    for (int i = 0; i < 4; i += 2) {
      uniforms.push_back(convert(join_words(block[i], block[i + 1]) >> 11, float64) * 0x1p-53);
    }
  } else {
    for (const Value& word : block) uniforms.push_back(convert(word >> 8, float32) * 0x1p-24);
  }
  return uniforms;
}

Values open_uniforms(const Block& block, DType dtype) {
  if (dtype == float64)
    return unit_uniforms({block[0], block[1] | 1 << 11, block[2], block[3] | 1 << 11}, dtype);
  Values uniforms;
  for (const Value& word : block) {
    uniforms.push_back(minimum(convert(word | 1, float32) * 0x1p-32, 1 - 0x1p-24));
  }
  return uniforms;
}

std::array<Value, 2> normal_pair(const Value& first, const Value& second) {
  const Value radius = sqrt(log(1 - first) * -2);
  if (first.dtype() == float64) {
    const Value angle = (second - 0.5) * (2 * std::numbers::pi);
    return {radius * cos(angle), radius * sin(angle)};
  }
  // Half the angle is within a right angle of 0, where Taylor's series need no reduction.
  const Value half = (second - 0.5) * std::numbers::pi;
  const auto series = [square = half * half](std::initializer_list<double> coefficients) {
    Value sum;
    for (const double next : coefficients) sum = sum.defined() ? mul_add(sum, square, next) : next;
    return sum;
  };
  const Value sine =
      half * series({-1 / 39916800.0, 1 / 362880.0, -1 / 5040.0, 1 / 120.0, -1 / 6.0, 1});
  const Value cosine =
      series({1 / 479001600.0, -1 / 3628800.0, 1 / 40320.0, -1 / 720.0, 1 / 24.0, -0.5, 1});
  const Value height = radius * sine * 2;
  return {radius - height * sine, height * cosine};
}

}  // namespace plait::detail
