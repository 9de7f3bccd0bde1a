#pragma once

// How the CPU lays out a packed weight.
//
// A *tile* is 16 rows of one expert. Each part of the format has a section of its own, in which
// tile follows tile, so a product reads a few sequential streams. A tile is a series of *cells*,
// which hold 1, 2 or 4 bytes of each of its rows side by side. A vector's lanes are thus different
// rows, and no sum is horizontal.
//
// Codes for integer dot products have cells of 4 bytes, as VNNI, SDOT and AMX take them. Each byte
// has bits of one term of a *quad* of neighbours, and a *slice* of 32 terms takes as many cells as
// a code has bits.

#include <bit>
#include <optional>

#include "primitives/packed.hpp"

namespace plait::detail::cpu {

inline constexpr std::int64_t tile_rows = 16;
inline constexpr std::int64_t slice_terms = 32;
inline constexpr int slice_quads = slice_terms / 4;

/// Where some bits of a number lie within its row.
struct BitPlace {
  std::int64_t cell;
  int shift;
  /// It is 0 for a plane that the number lacks.
  int bits;
  /// The lowest of the number's bits that lie here.
  int from_bit;
};

/// A code is split into a low and a high *plane*, whose widths divide a byte: 6 bits are 4 and 2.
/// Gives their places, within a slice, for the first term of a quad.
constexpr std::array<BitPlace, 2> planes_of(int bits, int quad) {
  const auto plane = [&](int width, int from_bit) {
    if (width == 0) return BitPlace{};
    return BitPlace{from_bit + quad % width, quad / width * width, width, from_bit};
  };
  const int low = static_cast<int>(std::bit_floor(static_cast<unsigned>(bits)));
  return {plane(low, 0), plane(bits - low, low)};
}

/// Calls `visitor(std::integral_constant<int, bits>())` for the width of packable codes.
template <int candidate = 1, class Visitor>
auto visit_code_bits(int bits, const Visitor& visitor) {
  if constexpr (candidate == 7) {
    return visitor(std::integral_constant<int, 8>());
  } else {
    if (bits == candidate) return visitor(std::integral_constant<int, candidate>());
    return visit_code_bits<candidate + 1>(bits, visitor);
  }
}

/// Codes whose values are unsigned bytes less an offset.
struct IntegerCodes {
  /// Returns nothing for FP8, and for a table with other values.
  static std::optional<IntegerCodes> of(const WeightFormat& format);

  /// Those bytes fit in this many bits, which for a table is 6 or 8.
  int bits;
  int offset;
  /// The byte of each code, if the format has a table.
  std::array<std::uint8_t, 16> table;
};

/// The numbers of one part.
struct Section {
  std::int64_t cell_bytes() const { return tile_rows * row_bytes; }
  std::int64_t tile_bytes() const { return cells * cell_bytes(); }
  /// The offset in bytes of a cell from the start of the weight.
  std::int64_t offset_of(std::int64_t tile, std::int64_t cell = 0) const {
    return offset + tile * tile_bytes() + cell * cell_bytes();
  }
  /// How many cells the first `count` numbers take.
  std::int64_t cells_for(std::int64_t count) const;
  std::array<BitPlace, 2> places_of(std::int64_t number) const;

  std::int64_t offset = 0;
  /// How many cells a tile has. It is 0 if the format lacks the part.
  std::int64_t cells = 0;
  /// How many bytes of a cell each row has.
  int row_bytes = 0;
  /// The bits that a number takes. Outside quads it is a power of two, and numbers that share a
  /// byte follow each other from its lowest bit.
  int width = 0;
  bool has_quads = false;
};

struct TileLayout {
  explicit TileLayout(const PackedShape& shape);

  std::int64_t tiles_per_expert;
  /// If there are none, codes are multiplied as floats.
  std::optional<IntegerCodes> integers;
  PerPart<Section> sections{};
  std::int64_t bytes = 0;
};

}  // namespace plait::detail::cpu
