// The GEMM micro-kernel, as in BLIS: it keeps an MR × NR tile of accumulators in registers and adds
// one outer product for each k. Highway includes this once for each target.

#if defined(PLAIT_SIMD_MICROKERNEL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_MICROKERNEL_INL
#undef PLAIT_SIMD_MICROKERNEL_INL
#else
#define PLAIT_SIMD_MICROKERNEL_INL
#endif

#include <hwy/cache_control.h>

#include <algorithm>

#include "backends/cpu/simd/simd_extensions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {

inline constexpr bool has_32_registers =
    HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3);
// The accumulators, one row of b and one element of a fill the registers.
inline constexpr int panel_rows = 6;
inline constexpr int panel_vectors = has_32_registers ? 4 : 2;
template <class T>
inline constexpr std::int64_t panel_width = panel_vectors * lanes<T>;

/// The arguments of one micro-kernel call, which sets c to a times b, or with `adds` adds that to
/// c. The rows of b are read in whole vectors.
template <class T>
struct MicroTile {
  const T* a;
  std::int64_t a_step;
  const T* b;
  T* c;
  std::int64_t c_step;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  bool adds;
  /// These are for the layouts that are not `packed`.
  std::int64_t a_column_step;
  std::int64_t b_step;
  const std::int64_t* row_offsets;
  const std::int64_t* column_offsets;
};

/// With `packed`, a's rows are contiguous and b's are `panel_width` apart. With `indirect`, an
/// element of a is at the sum of its row's offset and its column's.
enum class PanelLayout : std::uint8_t { packed, strided, indirect };

/// How the micro-kernel adds a product to an accumulator. The 8-bit GEMMs use dot products instead.
struct MultiplyAdd {
  template <class V>
  static HWY_INLINE V add(V a, V b, V accumulators) {
    return hn::MulAdd(a, b, accumulators);
  }
};

#if HWY_TARGET == HWY_AVX3
/// For lanes that hold two `bfloat16`.
struct AddBFloat16Dots {
  static HWY_INLINE Vec<float> add(Vec<float> a, Vec<float> b, Vec<float> accumulators) {
    return add_bfloat16_dots(a, b, accumulators);
  }
};
#endif

/// Asks the micro-kernel for `add_byte_matrices`. The operands are zero up to an even depth.
struct AddByteMatrices {};

/// The micro-kernel's loop for that, which takes two rows and two steps of k at a time.
template <class T, int Rows, int Vectors>
HWY_INLINE void add_row_pairs(const T* const (&a_rows)[Rows], const T* b, std::int64_t depth,
                              Vec<T> (&accumulators)[Rows][Vectors]) {
  const Tag<T> d;
  for (std::int64_t p = 0; p < depth; p += 2, b += 2 * panel_width<T>) {
    HWY_UNROLL(16)
    for (int i = 0; i < Rows / 2 * Vectors; ++i) {
      const int row = i % (Rows / 2) * 2, v = i / (Rows / 2);
      add_byte_matrices(load_row_pair(d, a_rows[row] + p, a_rows[row + 1] + p),
                        hn::LoadU(d, b + v * lanes<T>),
                        hn::LoadU(d, b + panel_width<T> + v * lanes<T>), accumulators[row][v],
                        accumulators[row + 1][v]);
    }
  }
  HWY_UNROLL(16)
  for (int i = 0; i < Rows / 2 * Vectors; ++i) {
    const int row = i / Vectors * 2, v = i % Vectors;
    exchange_halves(accumulators[row][v], accumulators[row + 1][v]);
  }
}

template <class T, PanelLayout layout = PanelLayout::packed, int Rows = panel_rows,
          int Vectors = panel_vectors, class Accumulate = MultiplyAdd>
HWY_NOINLINE void micro_kernel(const MicroTile<T>& tile) {
  const Tag<T> d;
  constexpr std::int64_t width = lanes<T>;
  if constexpr (Vectors > 1) {
    if (tile.columns <= (Vectors - 1) * width)
      return micro_kernel<T, layout, Rows, Vectors - 1, Accumulate>(tile);
  }
  // Rows past the edge repeat the last one, and are not stored.
  const T* a_rows[Rows];
  Vec<T> accumulators[Rows][Vectors];
  HWY_UNROLL(8)
  for (std::int64_t i = 0; i < Rows; ++i) {
    const std::int64_t row = std::min(i, tile.rows - 1);
    a_rows[i] =
        tile.a + (layout == PanelLayout::indirect ? tile.row_offsets[row] : row * tile.a_step);
    HWY_UNROLL(4)
    for (std::int64_t v = 0; v < Vectors; ++v) {
      accumulators[i][v] = hn::Zero(d);
      hwy::Prefetch(tile.c + row * tile.c_step + v * width);
    }
  }

  if constexpr (std::is_same_v<Accumulate, AddByteMatrices>) {
    add_row_pairs(a_rows, tile.b, tile.depth, accumulators);
  } else {
    const std::int64_t a_column_step = layout == PanelLayout::packed ? 1 : tile.a_column_step;
    const std::int64_t b_step = layout == PanelLayout::packed ? panel_width<T> : tile.b_step;
    const T* b = tile.b;
    HWY_UNROLL(2)
    for (std::int64_t p = 0; p < tile.depth; ++p, b += b_step) {
      const std::int64_t column =
          layout == PanelLayout::indirect ? tile.column_offsets[p] : p * a_column_step;
      Vec<T> b_row[Vectors];
      HWY_UNROLL(4)
      for (std::int64_t v = 0; v < Vectors; ++v) b_row[v] = hn::LoadU(d, b + v * width);
      HWY_UNROLL(8)
      for (std::int64_t i = 0; i < Rows; ++i) {
        const Vec<T> factor = hn::Set(d, a_rows[i][column]);
        HWY_UNROLL(4)
        for (std::int64_t v = 0; v < Vectors; ++v)
          accumulators[i][v] = Accumulate::add(factor, b_row[v], accumulators[i][v]);
      }
    }
  }

  const MicroTile<T> to = tile;  // A copy, which the stores below cannot alias.
  HWY_UNROLL(8)
  for (std::int64_t i = 0; i < Rows; ++i) {
    if (i >= to.rows) break;
    HWY_UNROLL(4)
    for (std::int64_t v = 0; v < Vectors; ++v) {
      T* c = to.c + i * to.c_step + v * width;
      const std::size_t count = v + 1 < Vectors ? width : to.columns - v * width;
      store_lanes(to.adds ? accumulators[i][v] + load_lanes(d, c, count) : accumulators[i][v], d, c,
                  count);
    }
  }
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
