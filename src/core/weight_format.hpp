#pragma once

// A `BlockLayout` once it is checked, in two halves: what a block's numbers mean, which is all that
// a product's kernel knows, and where their bits lie.

#include "plait/block_layout.hpp"

namespace plait::detail {

/// The series of numbers that a block may have, as `BlockLayout` names them.
enum BlockPart : std::uint8_t {
  part_codes,
  part_scale,
  part_minimum,
  part_group_scales,
  part_group_minimums,
};
inline constexpr std::array all_block_parts{part_codes, part_scale, part_minimum, part_group_scales,
                                            part_group_minimums};
template <class T>
using PerPart = std::array<T, all_block_parts.size()>;

struct NumberFormat {
  bool operator==(const NumberFormat&) const = default;

  /// 0 if the part is absent.
  int bits = 0;
  /// Never `signed_integer`, which becomes unsigned with an offset once its top bit is flipped.
  Encoding encoding = Encoding::unsigned_integer;
  int offset = 0;
};

/// What a block's numbers mean. Equal formats are one object, which is never destroyed.
struct WeightFormat {
  bool operator==(const WeightFormat&) const = default;

  bool has(BlockPart part) const { return parts[part].bits > 0; }
  /// How many neighbouring elements share one number of the part.
  std::int64_t span(BlockPart part) const {
    return part == part_codes ? 1 : part <= part_minimum ? block : group;
  }
  /// Whether back ends must be able to pack it. Then
  ///   - `group` is a multiple of 16;
  ///   - codes are integers of 1 to 6 or 8 bits, 4 bits into the table, or FP8;
  ///   - the scale is `float16`, `bfloat16`, `float32`, or 8 bits of a `power_of_two`;
  ///   - the minimum is one of those floats or an integer of up to 8 bits, and needs integer codes;
  ///   - group scales are integers or `float8_e4m3fn`, and group minimums are integers;
  ///   - integers, less their offsets, are from -128 to 255.
  bool is_packable() const;

  std::int64_t block = 0;
  /// It divides `block`, and equals it unless there are group scales or group minimums.
  std::int64_t group = 0;
  PerPart<NumberFormat> parts{};
  MinimumRule minimum_rule = MinimumRule::subtracted;
  std::array<float, 16> table{};
};

/// A `BitField` of at most 8 bits, with its `count` filled in.
struct StoredField {
  bool operator==(const StoredField&) const = default;

  bool covers(std::int64_t number) const { return number >= first && number < first + count; }
  /// How many numbers share a byte.
  int per_byte() const { return (8 - shift) / bits; }
  std::int64_t byte_of(std::int64_t number) const {
    return byte + (number - first) / run / per_byte() * run + (number - first) % run;
  }
  int shift_of(std::int64_t number) const {
    return shift + static_cast<int>((number - first) / run % per_byte()) * bits;
  }

  int byte, bits, run, shift, first, count;
  /// Where its bits go in the number.
  int to_bit;
};

/// Where a block's numbers lie. Equal codings are one object, which is never destroyed.
struct BlockCoding {
  bool operator==(const BlockCoding&) const = default;

  /// Throws `ValueError`, naming `function` and the cause, if the layout is inconsistent or does
  /// not fit a block of `size` elements in `bytes` bytes.
  static const BlockCoding& of(const BlockLayout& layout, std::int64_t size, std::int64_t bytes,
                               const char* function);
  /// The coding that gives each number of a format whole bytes, one part after another.
  static const BlockCoding& plain(const WeightFormat& format);

  /// The bits of one number of a block, as `format` interprets them.
  std::uint32_t read(const std::uint8_t* block, BlockPart part, std::int64_t number) const;

  const WeightFormat* format = nullptr;
  std::int64_t bytes = 0;
  PerPart<std::vector<StoredField>> fields{};
  /// XORed into each number of the part, once it is put together.
  PerPart<std::uint32_t> flips{};
};

}  // namespace plait::detail
