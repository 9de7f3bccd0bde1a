// The block formats of GGUF, whose bytes ggml defines in `ggml-common.h`.

#include "core/gguf_types.hpp"

namespace plait::detail {
namespace {

BlockNumbers half_at(int byte) { return {{{.byte = byte, .bits = 16}}, Encoding::float16}; }

BlockNumbers integers(std::vector<BitField> fields, int offset = 0) {
  return {std::move(fields), Encoding::unsigned_integer, offset};
}

BlockNumbers signed_bytes_at(int byte) { return {{{.byte = byte}}, Encoding::signed_integer}; }

BlockNumbers table_nibbles_at(int byte) { return {{{byte, 4, 16}}, Encoding::table}; }

BlockType described(const char* name, int size, int bytes, const BlockLayout& layout) {
  return {name, size, bytes, &BlockCoding::of(layout, size, bytes, name), nullptr};
}

/// Q4_K and Q5_K share a header. Of its eight 6-bit scales, the first four have a byte each, and
/// the others a nibble and the two bits that those leave over. So do the minimums.
BlockLayout with_6_bit_groups(std::vector<BitField> codes) {
  const auto six_bits = [](int byte, int nibble) {
    return integers({{.byte = byte, .bits = 6, .count = 4},
                     {.byte = 12, .bits = 4, .run = 4, .shift = nibble, .first = 4},
                     {.byte = byte, .bits = 2, .shift = 6, .first = 4}});
  };
  return {integers(std::move(codes)), half_at(0), half_at(2), 32, six_bits(4, 0), six_bits(8, 4)};
}

constexpr std::array<float, 16> iq4_values{-127, -104, -83, -65, -49, -35, -22, -10,
                                           1,    13,   25,  38,  53,  69,  89,  113};

std::array<BlockType, gguf_type_count> describe_gguf_types() {
  constexpr MinimumRule added = MinimumRule::added;
  // A field is {byte, bits, run, shift}.
  return {
      described("q4_0", 32, 18, {integers({{2, 4, 16}}, 8), half_at(0)}),
      described("q4_1", 32, 20,
                {.codes = integers({{4, 4, 16}}),
                 .scale = half_at(0),
                 .minimum = half_at(2),
                 .minimum_rule = added}),
      described("q5_0", 32, 22, {integers({{6, 4, 16}, {2, 1}}, 16), half_at(0)}),
      described("q5_1", 32, 24,
                {.codes = integers({{8, 4, 16}, {4, 1}}),
                 .scale = half_at(0),
                 .minimum = half_at(2),
                 .minimum_rule = added}),
      described("q8_0", 32, 34, {signed_bytes_at(2), half_at(0)}),
      described("q2_k", 256, 84,
                {integers({{16, 2, 32}}), half_at(80), half_at(82), 16, integers({{0, 4, 16}}),
                 integers({{0, 4, 16, 4}})}),
      described("q3_k", 256, 110,
                {.codes = integers({{32, 2, 32}, {0, 1, 32}}, 4),
                 .scale = half_at(108),
                 .group = 16,
                 .group_scales = integers({{96, 4, 8}, {104, 2, 4}}, 32)}),
      described("q4_k", 256, 144, with_6_bit_groups({{16, 4, 32}})),
      described("q5_k", 256, 176, with_6_bit_groups({{48, 4, 32}, {16, 1, 32}})),
      described("q6_k", 256, 210,
                {.codes = integers({{0, 4, 64}, {128, 2, 32}}, 32),
                 .scale = half_at(208),
                 .group = 16,
                 .group_scales = signed_bytes_at(192)}),
      described("iq4_nl", 32, 18,
                {.codes = table_nibbles_at(2), .scale = half_at(0), .table = iq4_values}),
      described("iq4_xs", 256, 136,
                {.codes = table_nibbles_at(8),
                 .scale = half_at(0),
                 .group = 32,
                 .group_scales = integers({{4, 4}, {2, 2}}, 32),
                 .table = iq4_values}),
      described("mxfp4", 32, 17,
                {.codes = table_nibbles_at(1),
                 .scale = {{{.byte = 0}}, Encoding::power_of_two, 128},
                 .table = doubled_e2m1}),
  };
}

}  // namespace

const std::array<BlockType, gguf_type_count>& gguf_types() {
  // Never destroyed, since other threads may still use them when the process exits.
  static const auto& types = *new std::array(describe_gguf_types());
  return types;
}

}  // namespace plait::detail
