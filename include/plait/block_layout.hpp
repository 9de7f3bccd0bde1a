#pragma once

// A block format as data. From this description come its decoding, its encoding, and products that
// read it without expanding it.

#include <array>
#include <cstdint>
#include <vector>

#pragma GCC visibility push(default)
namespace plait {

/// Where some bits of each of a series of numbers lie in a block.
///
/// `run` neighbouring numbers lie in neighbouring bytes. The next `run` numbers take the next
/// higher bits of the same bytes, and so on until no more fit, when the next `run` bytes begin. So
/// nibbles that pair number j with number j + 16 have a run of 16, and those that pair neighbours,
/// of 1.
struct BitField {
  /// The first byte, counted from the start of the block.
  int byte = 0;
  /// From 1 to 8; or 16 or 32, lowest byte first, for a number of which a block has only one.
  int bits = 8;
  int run = 1;
  /// The lowest bit that the field uses in each of its bytes.
  int shift = 0;
  /// The first of the numbers that the field has bits of.
  int first = 0;
  /// How many numbers it has bits of, or 0 for all from `first` on.
  int count = 0;
};

/// How bits give a number.
enum class Encoding : std::uint8_t {
  /// The bits less `offset`.
  unsigned_integer,
  /// Two's complement.
  signed_integer,
  /// The entry of `BlockLayout::table`.
  table,
  /// 2 to the power of the bits less `offset`, as the scales of the MX formats are.
  power_of_two,
  float8_e4m3fn,
  float8_e5m2,
  float16,
  bfloat16,
  float32,
};

/// A series of numbers in a block. It is absent if it has no fields.
struct BlockNumbers {
  /// Each number is put together from the fields that have bits of it, its lowest bits first.
  std::vector<BitField> fields{};
  Encoding encoding = Encoding::unsigned_integer;
  int offset = 0;
};

/// How the minimum m enters an element with the scale s and the code's value v.
enum class MinimumRule : std::uint8_t {
  /// s * v - m.
  subtracted,
  /// s * v + m.
  added,
  /// s * (v - m).
  zero_point,
};

/// A block whose elements are scaled codes. An element's scale is the product of `scale` and its
/// group's entry of `group_scales`, and likewise its minimum. All arithmetic is in `float32`.
struct BlockLayout {
  /// One for each element, of up to 8 bits.
  BlockNumbers codes{};
  /// One for the block.
  BlockNumbers scale{};
  /// One for the block, if there is any.
  BlockNumbers minimum{};
  /// How many neighbouring elements are a group, or 0 if the block is one.
  std::int64_t group = 0;
  /// One for each group, of up to 8 bits, if there are any.
  BlockNumbers group_scales{};
  /// The same. They need a `minimum`.
  BlockNumbers group_minimums{};
  MinimumRule minimum_rule = MinimumRule::subtracted;
  /// The values of codes of up to 4 bits whose encoding is `table`.
  std::array<float, 16> table{};
};

}  // namespace plait
#pragma GCC visibility pop
