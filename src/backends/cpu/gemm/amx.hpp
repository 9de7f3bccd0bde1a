#pragma once

// Products on Intel's Advanced Matrix Extensions (AMX). Operands are 32-bit *words* of two
// `bfloat16` or four `int8` that are neighbours along K. A tile register has 16 rows of 16 words.

#include <cstddef>
#include <cstdint>

namespace plait::detail::cpu {

inline constexpr std::int64_t amx_tile = 16;
/// The micro-kernel keeps two by two tiles of sums, so it takes this many rows and columns.
inline constexpr std::int64_t amx_panel = 2 * amx_tile;

/// Rows of memory that a product prefetches into L2, at an even pace.
struct RowsAhead {
  const std::byte* first = nullptr;
  std::int64_t step = 0;
  std::int64_t rows = 0;
  std::int64_t row_bytes = 0;
};

/// Sets c [rows, columns] to a [rows, depth] times b [depth, columns], or adds that. Steps are in
/// bytes. a and b are read in whole tiles, and only c's own elements are touched.
struct AmxProduct {
  const void* a;
  std::int64_t a_step;
  const void* b;
  std::int64_t b_step;
  /// From each `amx_panel` columns of b to the next.
  std::int64_t panel_step;
  void* c;
  std::int64_t c_step;
  std::int64_t rows;
  std::int64_t columns;
  /// In words. It is a multiple of `amx_tile`.
  std::int64_t depth;
  bool adds;
  RowsAhead ahead{};
};

/// Whether the products below may be called. The first call asks the system for the tile registers.
bool has_amx();

/// The sums are `float32`. Subnormal operands and sums count as zero.
void multiply_bfloat16_tiles(const AmxProduct& product);
/// The sums are `int32`.
void multiply_int8_tiles(const AmxProduct& product);

}  // namespace plait::detail::cpu
