#include "backends/cpu/gemm/amx.hpp"

#include <hwy/base.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "backends/cpu/runtime/extensions.hpp"
#include "backends/cpu/runtime/scratch.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "platform/cores.hpp"
#include "platform/integers.hpp"

namespace plait::detail::cpu {
namespace {

using std::int64_t;

constexpr int64_t tile_row_bytes = 4 * amx_tile;

/// The tile instructions in plain C++, so that any processor can test the code that uses them.
template <class Sum>
class EmulatedTiles {
 public:
  template <int tile>
  void zero() {
    tiles_[tile] = {};
  }
  template <int tile>
  void load(const std::byte* from, int64_t step, bool /*streams*/ = false) {
    for (int64_t i = 0; i < amx_tile; ++i)
      std::memcpy(tiles_[tile][i].data(), from + i * step, tile_row_bytes);
  }
  template <int tile>
  void store(std::byte* to, int64_t step) {
    for (int64_t i = 0; i < amx_tile; ++i)
      std::memcpy(to + i * step, tiles_[tile][i].data(), tile_row_bytes);
  }
  template <int c, int a, int b>
  void multiply() {
    multiply(tiles_[c], tiles_[a], tiles_[b]);
  }

 private:
  using Row = std::array<std::uint32_t, amx_tile>;
  using Tile = std::array<Row, amx_tile>;

  static std::uint32_t add_dot(std::uint32_t sum, std::uint32_t a, std::uint32_t b) {
    if constexpr (std::is_same_v<Sum, float>) {
      const auto half = [](std::uint32_t bits) { return std::bit_cast<float>(bits & 0xFFFF0000); };
      return std::bit_cast<std::uint32_t>(std::bit_cast<float>(sum) +
                                          half(a << 16) * half(b << 16) + half(a) * half(b));
    } else {
      for (int shift = 0; shift < 32; shift += 8)
        sum += static_cast<std::int8_t>(a >> shift) * static_cast<std::int8_t>(b >> shift);
      return sum;
    }
  }

  HWY_NOINLINE static void multiply(Tile& c, const Tile& a, const Tile& b) {
    for (int64_t i = 0; i < amx_tile; ++i) {
      Row sums = c[i];
      for (int64_t p = 0; p < amx_tile; ++p) {
        for (int64_t j = 0; j < amx_tile; ++j) sums[j] = add_dot(sums[j], a[i][p], b[p][j]);
      }
      c[i] = sums;
    }
  }

  std::array<Tile, 8> tiles_{};
};

#if HWY_ARCH_X86_64
/// Holds the tile registers, which other libraries on this thread may configure differently.
template <class Sum>
class HardwareTiles {
 public:
  HardwareTiles() {
    struct alignas(cache_line) Configuration {
      std::uint8_t palette[16]{1};
      std::uint16_t row_bytes[16]{64, 64, 64, 64, 64, 64, 64, 64};
      std::uint8_t rows[16]{16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Configuration whole_tiles;
    asm volatile("ldtilecfg %0" : : "m"(whole_tiles));
  }
  HardwareTiles(const HardwareTiles&) = delete;
  HardwareTiles& operator=(const HardwareTiles&) = delete;
  ~HardwareTiles() { asm volatile("tilerelease"); }

  template <int tile>
  void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(tile));
  }
  /// A load that `streams` does not push the other operand out of L1.
  template <int tile>
  void load(const std::byte* from, int64_t step, bool streams = false) {
    if (streams) {  // NOLINT(bugprone-branch-clone): the instructions differ.
      asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2"
                   :
                   : "r"(from), "r"(step), "i"(tile)
                   : "memory");
    } else {
      asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(step), "i"(tile) : "memory");
    }
  }
  template <int tile>
  void store(std::byte* to, int64_t step) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(step), "i"(tile) : "memory");
  }
  template <int c, int a, int b>
  void multiply() {
    if constexpr (std::is_same_v<Sum, float>) {  // NOLINT(bugprone-branch-clone): likewise.
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(c), "i"(a), "i"(b));
    } else {
      asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(c), "i"(a), "i"(b));
    }
  }
};
#else
template <class Sum>
using HardwareTiles = EmulatedTiles<Sum>;
#endif

/// Spreads the prefetches of some rows over a number of steps.
class RowPrefetcher {
 public:
  RowPrefetcher(const RowsAhead& rows, int64_t steps)
      : rows_(rows), lines_(ceil_div(rows.rows * ceil_div(rows.row_bytes, cache_line), steps)) {}

  HWY_INLINE void step() {
    for (int64_t i = 0; i < lines_ && rows_.rows > 0; ++i) {
      prefetch_to_l2(rows_.first + at_);
      at_ += cache_line;
      if (at_ < rows_.row_bytes) continue;
      at_ = 0;
      rows_.first += rows_.step;
      --rows_.rows;
    }
  }

 private:
  RowsAhead rows_;
  int64_t lines_;
  int64_t at_ = 0;
};

/// Tiles 0 to 3 hold the sums, 4 and 5 rows of a, and 6 and 7 columns of b.
template <class Tiles>
class AmxGemm {
 public:
  explicit AmxGemm(const AmxProduct& product)
      : product_(product),
        prefetcher_(product.ahead, ceil_div(product.rows, amx_panel) *
                                       ceil_div(product.columns, amx_panel) *
                                       (product.depth / amx_tile)) {}

  void run() {
    for (int64_t row = 0; row < product_.rows; row += amx_panel) {
      for (int64_t column = 0; column < product_.columns; column += amx_panel)
        run_block(row, column);
    }
  }

 private:
  void run_block(int64_t row, int64_t column) {
    const int64_t rows = std::min(amx_panel, product_.rows - row);
    const int64_t columns = std::min(amx_panel, product_.columns - column);
    const auto* a = static_cast<const std::byte*>(product_.a) + row * product_.a_step;
    const auto* b =
        static_cast<const std::byte*>(product_.b) + column / amx_panel * product_.panel_step;
    auto* c = static_cast<std::byte*>(product_.c) + row * product_.c_step + 4 * column;
    const auto multiply = [&](std::byte* sums, int64_t step) {
      if (rows > amx_tile) {
        columns > amx_tile ? add<true, true>(a, b, sums, step) : add<true, false>(a, b, sums, step);
      } else {
        columns > amx_tile ? add<false, true>(a, b, sums, step)
                           : add<false, false>(a, b, sums, step);
      }
    };
    if (rows % amx_tile == 0 && columns % amx_tile == 0) return multiply(c, product_.c_step);
    alignas(cache_line) std::byte edge[amx_panel][4 * amx_panel]{};
    for (int64_t i = 0; product_.adds && i < rows; ++i)
      std::memcpy(edge[i], c + i * product_.c_step, 4 * columns);
    multiply(&edge[0][0], sizeof edge[0]);
    for (int64_t i = 0; i < rows; ++i) std::memcpy(c + i * product_.c_step, edge[i], 4 * columns);
  }

  /// The micro-kernel, for one or two tiles of rows by one or two of columns.
  template <bool is_tall, bool is_wide>
  void add(const std::byte* a, const std::byte* b, std::byte* c, int64_t c_step) {
    const auto each_sum = [&](const auto& visit) {
      visit.template operator()<0>(c);
      if (is_wide) visit.template operator()<1>(c + tile_row_bytes);
      if (is_tall) visit.template operator()<2>(c + amx_tile * c_step);
      if (is_tall && is_wide) visit.template operator()<3>(c + amx_tile * c_step + tile_row_bytes);
    };
    each_sum([&]<int tile>(std::byte* sums) {
      product_.adds ? tiles_.template load<tile>(sums, c_step) : tiles_.template zero<tile>();
    });
    const int64_t a_step = product_.a_step;
    const int64_t b_step = product_.b_step;
    // One panel of b stays in L1 for all rows, and otherwise one strip of a does for all columns.
    const bool streams_a = product_.columns <= amx_panel;
    const bool streams_b = !streams_a;
    RowPrefetcher prefetcher = prefetcher_;  // A copy, which stays in registers.
    for (const std::byte* end = a + 4 * product_.depth; a < end;
         a += tile_row_bytes, b += amx_tile * b_step) {
      tiles_.template load<4>(a, a_step, streams_a);
      tiles_.template load<6>(b, b_step, streams_b);
      tiles_.template multiply<0, 4, 6>();
      if (is_wide) {
        tiles_.template load<7>(b + tile_row_bytes, b_step, streams_b);
        tiles_.template multiply<1, 4, 7>();
      }
      if (is_tall) {
        tiles_.template load<5>(a + amx_tile * a_step, a_step, streams_a);
        tiles_.template multiply<2, 5, 6>();
        if (is_wide) tiles_.template multiply<3, 5, 7>();
      }
      prefetcher.step();
    }
    prefetcher_ = prefetcher;
    each_sum([&]<int tile>(std::byte* sums) { tiles_.template store<tile>(sums, c_step); });
  }

  AmxProduct product_;
  RowPrefetcher prefetcher_;
  Tiles tiles_;
};

template <class Sum>
void multiply_tiles(const AmxProduct& product) {
  if (extensions().emulated_amx) return AmxGemm<EmulatedTiles<Sum>>(product).run();
  AmxGemm<HardwareTiles<Sum>>(product).run();
}

}  // namespace

bool has_amx() {
  static const bool has =
      extensions().emulated_amx || (extensions().amx && request_tile_registers());
  return has;
}

void multiply_bfloat16_tiles(const AmxProduct& product) { multiply_tiles<float>(product); }
void multiply_int8_tiles(const AmxProduct& product) { multiply_tiles<std::int32_t>(product); }

}  // namespace plait::detail::cpu
