// Packs a tile in two steps. Its rows are transposed as words, so that a vector holds the same word
// of several rows. Then each cell is put together from those by rotations and masks.

#include "backends/cpu/packed/simd_pack.hpp"

#include <cstring>

#include "backends/cpu/runtime/scratch.hpp"
#include "platform/integers.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/packed/simd_pack.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "backends/cpu/simd/simd_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;
using std::uint32_t;

constexpr int64_t width = lanes<uint32_t>;
constexpr int64_t tile_vectors = tile_rows / width;

/// Fills `words` [count, 16], with zeros beyond the rows and their ends.
void transpose_rows(const std::byte* blocks, int64_t rows, int64_t row_bytes, int64_t count,
                    uint32_t* words) {
  const Tag<uint32_t> d;
  for (int64_t first = 0; first < tile_rows; first += width) {
    for (int64_t word = 0; word < count; word += width) {
      const int64_t left = row_bytes - 4 * word;
      const std::byte* from = blocks + first * row_bytes + 4 * word;
      int64_t step = row_bytes;
      alignas(cache_line) std::byte edge[width][4 * width];
      if (left < 4 * width || first + width > rows) {
        std::memset(edge, 0, sizeof edge);
        for (int64_t i = 0; i < std::min(width, rows - first) && left > 0; ++i)
          std::memcpy(edge[i], from + i * step, std::min(left, 4 * width));
        from = edge[0];
        step = 4 * width;
      }
      // The rows are too short for the hardware prefetcher, so the next tile is fetched in order.
      const std::byte* ahead = blocks + (tile_rows + first) * row_bytes + 4 * word * width;
      for (int64_t at = 0; at < 4 * width * width; at += cache_line) prefetch_to_l2(ahead + at);
      Vec<uint32_t> square[width];
      HWY_UNROLL(16)
      for (int64_t i = 0; i < width; ++i)
        square[i] = hn::BitCast(d, load_lanes(Tag<std::uint8_t>(), from + i * step, 4 * width));
      transpose_square(d, square);
      HWY_UNROLL(16)
      for (int64_t i = 0; i < width; ++i)
        hn::Store(square[i], d, words + (word + i) * tile_rows + first);
    }
  }
}

/// `T` is a row's share of a cell.
template <class T>
void fill_cells(const PackPlan::Part& part, int64_t period_words, const uint32_t* words,
                int64_t count, std::byte* tile) {
  const Tag<uint32_t> d;
  const hn::Rebind<T, Tag<uint32_t>> narrow;
  T* cells = reinterpret_cast<T*>(tile);
  for (; count > 0; count -= std::ssize(part.cells), words += period_words * tile_rows) {
    const BitMove* move = part.moves.data();
    for (const auto [moves, flips] :
         std::span(part.cells).first(std::min<std::int64_t>(count, std::ssize(part.cells)))) {
      Vec<uint32_t> bits[tile_vectors];
      for (Vec<uint32_t>& vector : bits) vector = splat(flips);
      for (const BitMove* end = move + moves; move < end; ++move) {
        for (int64_t v = 0; v < tile_vectors; ++v) {
          const auto word = hn::Load(d, words + move->word * tile_rows + v * width);
          bits[v] ^= hn::RotateLeftSame(word, static_cast<int>(move->rotation)) & splat(move->mask);
        }
      }
      for (int64_t v = 0; v < tile_vectors; ++v, cells += width) {
        if constexpr (sizeof(T) == 4) {
          hn::StoreU(bits[v], d, cells);
        } else {
          hn::StoreU(hn::TruncateTo(narrow, bits[v]), narrow, cells);
        }
      }
    }
  }
}

void pack_tile(const PackPlan& plan, const TileLayout& layout, const std::byte* blocks,
               int64_t rows, int64_t row_bytes, int64_t tile, std::byte* weight) {
  const int64_t count = round_up(round_up(ceil_div(row_bytes, 4), plan.period_words), width);
  auto* words = reinterpret_cast<uint32_t*>(thread_scratch(count * tile_rows * sizeof(uint32_t)));
  transpose_rows(blocks, rows, row_bytes, count, words);
  for (const BlockPart part : all_block_parts) {
    const Section& section = layout.sections[part];
    const auto fill = section.row_bytes == 4   ? fill_cells<uint32_t>
                      : section.row_bytes == 2 ? fill_cells<std::uint16_t>
                                               : fill_cells<std::uint8_t>;
    fill(plan.parts[part], plan.period_words, words, section.cells,
         weight + section.offset_of(tile));
  }
}

}  // namespace

PackKernel find_pack_kernel() { return pack_tile; }

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_pack_kernel);

PackKernel pack_kernel() { return HWY_DYNAMIC_DISPATCH(find_pack_kernel)(); }

}  // namespace plait::detail::cpu
#endif
