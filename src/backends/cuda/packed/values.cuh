// What a packed weight's bits mean. `Config` has `layout()`.
//
// A byte, read as a `bfloat16`, is that many times the smallest subnormal. So a mask alone makes
// numbers of two codes, which are their values times 2^-RAW_EXPONENT. Small floats need only be
// moved to where a `bfloat16` has their bits.

#pragma once

#include "backends/cuda/packed/chunk.cuh"

namespace plait::kernels {

// x & mask ^ bits as one instruction, which the compiler makes two for two constants.
inline uint32 mask_xor(uint32 x, uint32 mask, uint32 bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(x) : "r"(mask), "r"(bits));
  return x;
}

// `__byte_perm` without its masking of the selector.
inline uint32 permute_bytes(uint32 low, uint32 high, uint32 selector) {
  uint32 result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

template <class Config>
class PackedValues {
  using Codes = ChunkCodes<Config>;
  static constexpr Numbers NUMBERS = Codes::NUMBERS;
  static constexpr int BITS = Codes::BITS;

 public:
  static constexpr bool IS_INTEGER = NUMBERS == Numbers::integer || NUMBERS == Numbers::byte_table;
  static constexpr int OFFSET = Config::layout().parts[part_codes].offset;
  static constexpr int RAW_EXPONENT = IS_INTEGER                  ? 133
                                      : NUMBERS == Numbers::table ? 0
                                      : NUMBERS == Numbers::e4m3  ? 120
                                      : NUMBERS == Numbers::e5m2  ? 112
                                                                  : 127;

  // The bit at which `raw` leaves an integer, which saves shifts. It depends only on the pair's
  // row.
  static constexpr int place(int pair) {
    return NUMBERS == Numbers::integer && 4 % BITS == 0 ? pair % 2 * BITS : 0;
  }

  // A pair of codes as `bfloat16`. Integers still have their offset.
  static uint32 raw(const Codes& own, int pair) {
    constexpr PackedLayout layout = Config::layout();
    if constexpr (NUMBERS == Numbers::integer) {
      if (pair >= Codes::WHOLE_PAIRS) return own.get(pair);
      const uint32 word = own.words[pair / Codes::PER_WORD];
      if (BITS == 8) return permute_bytes(word, 0, pair % 2 ? 0x4341 : 0x4240);
      return word >> (pair % Codes::PER_WORD * BITS - place(pair)) &
             Codes::in_halves(((1 << BITS) - 1) << place(pair));
    } else if constexpr (NUMBERS == Numbers::byte_table) {
      return permute_bytes(look_up(layout.table_bytes[0], own, pair), 0,
                           pair % 2 ? 0x4342 : 0x4140);
    } else if constexpr (NUMBERS == Numbers::table) {
      return permute_bytes(look_up(layout.table_bytes[0], own, pair),
                           look_up(layout.table_bytes[1], own, pair), pair % 2 ? 0x7362 : 0x5140);
    } else if constexpr (NUMBERS == Numbers::doubled_e2m1) {
      // The product copies a code to where its sign belongs, and to where the rest does.
      const int low = pair % 2 * 4;
      const uint32 nibbles = own.words[pair / 4] >> pair % 4 / 2 * 8 & Codes::in_halves(15 << low);
      return nibbles * (0x1040 >> low) & 0x81C081C0;
    } else {
      return from_fp8(own.words[pair / 2] << (1 - pair % 2) * 8);
    }
  }

  // A weight is scale * (value - zero) + added. Only one of the last two comes from the minimum.
  struct Affine {
    float scale, zero, added;
  };
  static constexpr bool HAS_MINIMUM = Config::layout().has(part_minimum);
  static constexpr bool HAS_ADDED =
      HAS_MINIMUM && Config::layout().rule != PackedMinimum::zero_point;

  // At a column of the panel that starts at `first`, for one of this thread's two rows.
  static Affine affine(const uint8* header, int first, int column, int row) {
    const float scale = number<part_scale>(header, first, column, row) *
                        number<part_group_scales>(header, first, column, row);
    if (!HAS_MINIMUM) return {scale, OFFSET, 0};
    const float minimum = number<part_minimum>(header, first, column, row) *
                          number<part_group_minimums>(header, first, column, row);
    if (!HAS_ADDED) return {scale, OFFSET != 0 ? minimum + OFFSET : minimum, 0};
    return {scale, OFFSET, Config::layout().rule == PackedMinimum::added ? minimum : -minimum};
  }

 private:
  template <int Part>
  static float number(const uint8* header, int first, int column, int row) {
    constexpr PartLayout part = Config::layout().parts[Part];
    if constexpr (part.bits == 0) {
      return 1;
    } else {
      const uint32 bits =
          HeaderPair<Config, Part>::load(header, first, column, threadIdx.x % 32 / 4).bits[row];
      if (part.numbers == Numbers::integer) return int(bits) - part.offset;
      if (part.numbers == Numbers::e4m3) return decode(float8_e4m3fn{uint8(bits)});
      if (part.numbers == Numbers::float16) return decode(float16{uint16(bits)});
      if (part.numbers == Numbers::bfloat16) return decode(bfloat16{uint16(bits)});
      if (part.numbers == Numbers::float32) return __uint_as_float(bits);
      const int exponent = int(bits) - part.offset + 127;
      return __uint_as_float(exponent > 0 ? exponent << 23 : 0x400000 >> -exponent);
    }
  }

  // Looks up the codes of a pair and its neighbour in each half of the table, and chooses by their
  // highest bits.
  static uint32 look_up(const uint32 (&table)[4], const Codes& own, int pair) {
    const uint32 word = own.words[pair / 4], shift = pair % 4 / 2 * 16;
    const uint32 entries = (word & 0x77777777) >> shift;
    return permute_bytes(permute_bytes(table[0], table[1], entries),
                         permute_bytes(table[2], table[3], entries),
                         mask_xor(word >> 1, 0x44444444, 0x32103210) >> shift);
  }

  // Of the high byte of each half. An infinity or a NaN carries into the bit above its exponent.
  static uint32 from_fp8(uint32 bytes) {
    constexpr int exponent_bits = NUMBERS == Numbers::e4m3 ? 4 : 5, carry = 128 << exponent_bits;
    constexpr int first_special = NUMBERS == Numbers::e4m3 ? 0x7F : 0x7C;
    const uint32 magnitude = (bytes & 0x7F007F00) >> (8 - exponent_bits);
    const uint32 is_special =
        (magnitude + Codes::in_halves(carry - (first_special << exponent_bits))) &
        Codes::in_halves(carry);
    return mask_xor(bytes, 0x80008000, magnitude + is_special * (0x8000 / carry - 1));
  }
};

}  // namespace plait::kernels
