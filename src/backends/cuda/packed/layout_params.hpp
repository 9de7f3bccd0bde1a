// How packed weights lie in a GPU's memory. As in Marlin, each thread finds the codes of its
// tensor-core fragments side by side, so a few masks and shifts put them in place.
//
// A matrix is a series of *strips* of 16 rows, which one warp multiplies. A strip is a series of
// *panels* of 256 columns. A panel is a header with its scales and minimums, and then four *chunks*
// with the codes of 64 columns each. A strip's last panel has only the chunks that it needs.
// Columns past the matrix are zeros, and rows past it repeat the last.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

inline constexpr int strip_rows = 16, panel_columns = 256, chunk_columns = 64;

/// `plait::Encoding`, with the tables told apart that have a faster decoding.
enum class Numbers : uint8 {
  integer,
  table,
  /// A table of integers that, plus the offset, are bytes.
  byte_table,
  doubled_e2m1,
  power_of_two,
  e4m3,
  e5m2,
  float16,
  bfloat16,
  float32,
};

/// As `plait::detail::BlockPart` and `plait::MinimumRule`.
enum PackedPart : uint8 {
  part_codes,
  part_scale,
  part_minimum,
  part_group_scales,
  part_group_minimums,
  packed_parts
};
enum class PackedMinimum : uint8 { subtracted, added, zero_point };

/// In a header a part has a *slot* for each group that meets the panel, with a number for each row.
/// The numbers of rows r and r + 8, which one thread needs, are neighbours.
struct PartLayout {
  /// 0 if the part is absent. In a header it is 4, 8, 16 or 32.
  int bits;
  Numbers numbers;
  int offset;
  /// The columns that share a number, and a power of two within which the number never changes.
  int span, steady_span;
  /// The first byte in the header, and the slots from there on.
  int start, slots;
};

struct PackedLayout {
  constexpr bool has(int part) const { return parts[part].bits > 0; }
  constexpr int chunk_bytes() const {
    return strip_rows * chunk_columns / 8 * parts[part_codes].bits;
  }
  constexpr int bytes_for(int columns) const {
    return header_bytes + columns / chunk_columns * chunk_bytes();
  }
  constexpr int panel_bytes() const { return bytes_for(panel_columns); }
  /// The columns, up to `most`, within which no scale or minimum changes.
  constexpr int finest_span(int most) const {
    for (int part = part_scale; part < packed_parts; ++part)
      most = has(part) && parts[part].steady_span < most ? parts[part].steady_span : most;
    return most;
  }

  PartLayout parts[packed_parts];
  PackedMinimum rule;
  int header_bytes;
  /// Four to a word: the low and the high bytes of the table as `bfloat16`, or a `byte_table`.
  uint32 table_bytes[2][4];
};

/// The matrices of all the experts, one after another.
struct PackedStrips {
  uint8* data;
  int64 strip_bytes;
  /// In one matrix.
  int strips, panels;
  int out, in;
};

}  // namespace plait::kernels
