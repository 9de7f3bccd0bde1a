// One thread's share of a chunk's codes: the A fragments of four mma instructions, as 16 *pairs* of
// neighbouring columns. `Config` has `layout()`.
//
// A pair's codes lie at the same bits of a word's two halves, so that one mask takes both. If the
// width does not divide 16, the last pairs are put together from the bits that the others leave.

#pragma once

#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/packed/layout_params.hpp"

namespace plait::kernels {

template <class Config>
struct ChunkCodes {
  static constexpr int BITS = Config::layout().parts[part_codes].bits, PAIRS = 16;
  static constexpr Numbers NUMBERS = Config::layout().parts[part_codes].numbers;
  static constexpr int PER_WORD = 16 / BITS, WHOLE_PAIRS = PER_WORD * BITS;
  // A table is read by byte permutation, whose selectors are neighbouring nibbles.
  static constexpr bool IS_IN_ORDER = NUMBERS == Numbers::table || NUMBERS == Numbers::byte_table;

  // A pair's row in the strip and its first column in the chunk, as mma defines them.
  static int row(int lane, int pair) { return lane / 4 + pair % 2 * 8; }
  static int column(int lane, int pair) { return pair / 2 * 8 + lane % 4 * 2; }

  void load(const uint8* chunk, int lane) {
    for_each_vector(lane, [&](auto vector, int word, int byte) {
      vector = *reinterpret_cast<const decltype(vector)*>(chunk + byte);
      memcpy(words + word, &vector, sizeof vector);
    });
  }

  void store(uint8* chunk, int lane) const {
    for_each_vector(lane, [&](auto vector, int word, int byte) {
      memcpy(&vector, words + word, sizeof vector);
      store_whole(vector, chunk + byte);
    });
  }

  // A pair's codes, in the lowest bits of each half.
  uint32 get(int pair) const {
    if (IS_IN_ORDER) return (words[pair / 4] >> pair % 4 * 8 & 255) * 0x1001 & in_halves(15);
    uint32 both = 0;
    for_each_piece(pair, [&](int word, int from, int bits, int to) {
      const uint32 moved = from > to ? words[word] >> (from - to) : words[word] << (to - from);
      both |= moved & in_halves(((1 << bits) - 1) << to);
    });
    return both;
  }

  // The pair's bits must be zeros.
  void set(int pair, uint32 both) {
    if (IS_IN_ORDER) {
      words[pair / 4] |= ((both | both >> 12) & 255) << pair % 4 * 8;
      return;
    }
    for_each_piece(pair, [&](int word, int from, int bits, int to) {
      words[word] |= (both >> to & in_halves((1 << bits) - 1)) << from;
    });
  }

  static constexpr uint32 in_halves(uint32 half) { return half * 0x10001; }

  uint32 words[BITS];

 private:
  // A chunk has all its lanes' first four words, then the next four, or two, or one.
  template <int Word = 0, class Visit>
  static void for_each_vector(int lane, const Visit& visit) {
    constexpr int count = BITS - Word >= 4 ? 4 : BITS - Word >= 2 ? 2 : 1;
    visit(Vector<uint32, count>(), Word, 4 * (32 * Word + lane * count));
    if constexpr (Word + count < BITS) for_each_vector<Word + count>(lane, visit);
  }

  // Visits the runs of a pair's bits: (word, first bit in its half, length, first bit in the code).
  template <class Visit>
  static void for_each_piece(int pair, const Visit& visit) {
    if (pair < WHOLE_PAIRS) return visit(pair / PER_WORD, pair % PER_WORD * BITS, BITS, 0);
    constexpr int spare = 16 - WHOLE_PAIRS;
    const int first = (pair - WHOLE_PAIRS) * BITS;
#pragma unroll
    for (int word = 0; word < BITS; ++word) {
      const int begin = max(first, word * spare), end = min(first + BITS, (word + 1) * spare);
      if (begin < end) visit(word, WHOLE_PAIRS + begin - word * spare, end - begin, begin - first);
    }
  }
};

// The numbers of rows r and r + 8 in one slot of a header's part.
template <class Config, int Part>
struct HeaderPair {
  static constexpr int BITS = Config::layout().parts[Part].bits;
  using Bytes = Vector<uint8, BITS / 4>;

  static int byte_in_header(int slot, int r) {
    constexpr int start = Config::layout().parts[Part].start;
    return start + (8 * slot + r) * sizeof(Bytes);
  }

  // At a column of the panel that starts at column `first`.
  static HeaderPair load(const uint8* header, uint32 first, uint32 column, int r) {
    constexpr PartLayout part = Config::layout().parts[Part];
    const int slot = part.steady_span == panel_columns || part.steady_span == part.span
                         ? column / part.steady_span
                         : (first + column) / part.span - first / part.span;
    const uint8* from = header + byte_in_header(slot, r);
    if constexpr (BITS == 32) {
      const auto both = *reinterpret_cast<const Vector<uint32, 2>*>(from);
      return {{both.lanes[0], both.lanes[1]}};
    } else {
      const uint32 both = BITS == 16  ? *reinterpret_cast<const uint32*>(from)
                          : BITS == 8 ? *reinterpret_cast<const uint16*>(from)
                                      : *from;
      return {{both & ((1 << BITS) - 1), both >> BITS}};
    }
  }

  void store(uint8* header, int slot, int r) const {
    *reinterpret_cast<Bytes*>(header + byte_in_header(slot, r)) =
        bitcast<Bytes>(bits[0] | uint64(bits[1]) << BITS);
  }

  uint32 bits[2];
};

}  // namespace plait::kernels
