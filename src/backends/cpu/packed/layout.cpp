#include "backends/cpu/packed/layout.hpp"

#include <algorithm>

#include "backends/cpu/runtime/backend.hpp"
#include "platform/integers.hpp"

namespace plait::detail::cpu {

std::optional<IntegerCodes> IntegerCodes::of(const WeightFormat& format) {
  const auto [bits, encoding, offset] = format.parts[part_codes];
  if (encoding == Encoding::unsigned_integer) return IntegerCodes{bits, offset, {}};
  const auto is_int8 = [](float value) {
    return value >= -128 && value <= 127 && value == static_cast<float>(static_cast<int>(value));
  };
  if (encoding != Encoding::table || !std::ranges::all_of(format.table, is_int8))
    return std::nullopt;
  IntegerCodes codes{0, -static_cast<int>(std::ranges::min(format.table)), {}};
  for (std::size_t i = 0; i < codes.table.size(); ++i)
    codes.table[i] = static_cast<std::uint8_t>(static_cast<int>(format.table[i]) + codes.offset);
  codes.bits = std::ranges::max(codes.table) < 64 ? 6 : 8;
  return codes;
}

std::int64_t Section::cells_for(std::int64_t count) const {
  if (has_quads) return ceil_div(count, slice_terms) * width;
  return width >= 8 ? count : ceil_div(count * width, 8);
}

std::array<BitPlace, 2> Section::places_of(std::int64_t number) const {
  if (width >= 8 && !has_quads) return {{{number, 0, width, 0}}};
  if (!has_quads) return {{{number * width / 8, static_cast<int>(number * width % 8), width, 0}}};
  std::array places = planes_of(width, static_cast<int>(number % slice_terms / 4));
  for (BitPlace& place : places) {
    place.cell += number / slice_terms * width;
    place.shift += static_cast<int>(number % 4 * 8);
  }
  return places;
}

TileLayout::TileLayout(const PackedShape& shape)
    : tiles_per_expert(ceil_div(shape.out, tile_rows)), integers(IntegerCodes::of(*shape.format)) {
  for (const BlockPart part : all_block_parts) {
    const int bits = shape.format->parts[part].bits;
    if (bits == 0) continue;
    Section& section = sections[part];
    section.offset = bytes;
    section.has_quads = part == part_codes && integers;
    section.width =
        section.has_quads ? bits : static_cast<int>(std::bit_ceil(static_cast<unsigned>(bits)));
    section.row_bytes = section.has_quads ? 4 : std::max(section.width / 8, 1);
    section.cells = section.cells_for(shape.in / shape.format->span(part));
    bytes += shape.experts * tiles_per_expert * section.tile_bytes();
  }
}

std::int64_t CpuBackend::packed_words(const PackedShape& shape) const {
  return TileLayout(shape).bytes / 4;
}

}  // namespace plait::detail::cpu
