// The register-tiled micro-kernel of matrix products. Highway includes this once for each target.

#if defined(PLAIT_SIMD_PANEL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_PANEL_INL
#undef PLAIT_SIMD_PANEL_INL
#else
#define PLAIT_SIMD_PANEL_INL
#endif

#include <hwy/cache_control.h>

#include <algorithm>

#include "backends/cpu/simd/simd_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {

inline constexpr bool has_32_registers =
    HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3);
// The accumulators, one row of b and one element of a fill the registers.
inline constexpr int panel_rows = 6;
inline constexpr int panel_vectors = has_32_registers ? 4 : 2;
template <class T>
inline constexpr std::int64_t panel_width = panel_vectors * lanes<T>;

/// One panel of the product: c = a times b, or c plus that. The rows of b are read in whole
/// vectors.
template <class T>
struct Panel {
  const T* a;
  std::int64_t a_step;
  const T* b;
  T* c;
  std::int64_t c_step;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  bool adds;
  /// Only for `Steps::any`.
  std::int64_t a_column_step;
  std::int64_t b_step;
};

/// With `packed`, a's rows are contiguous and b's are `panel_width` apart.
enum class Steps : std::uint8_t { packed, any };

/// How the micro-kernel adds a term to its sums.
struct Products {
  template <class V>
  static HWY_INLINE V add(V a, V b, V sums) {
    return hn::MulAdd(a, b, sums);
  }
};

template <class T, Steps steps = Steps::packed, int Rows = panel_rows, int Vectors = panel_vectors,
          class Terms = Products>
HWY_NOINLINE void multiply_panel(const Panel<T>& panel) {
  const Tag<T> d;
  constexpr std::int64_t width = lanes<T>;
  if constexpr (Vectors > 1) {
    if (panel.columns <= (Vectors - 1) * width)
      return multiply_panel<T, steps, Rows, Vectors - 1, Terms>(panel);
  }
  // Rows past the edge repeat the last one, and are not stored.
  const T* a_rows[Rows];
  Vec<T> sums[Rows][Vectors];
  HWY_UNROLL(8)
  for (std::int64_t i = 0; i < Rows; ++i) {
    const std::int64_t row = std::min(i, panel.rows - 1);
    a_rows[i] = panel.a + row * panel.a_step;
    HWY_UNROLL(4)
    for (std::int64_t v = 0; v < Vectors; ++v) {
      sums[i][v] = hn::Zero(d);
      hwy::Prefetch(panel.c + row * panel.c_step + v * width);
    }
  }

  const std::int64_t a_column_step = steps == Steps::packed ? 1 : panel.a_column_step;
  const std::int64_t b_step = steps == Steps::packed ? panel_width<T> : panel.b_step;
  const T* b = panel.b;
  HWY_UNROLL(2)
  for (std::int64_t p = 0; p < panel.depth; ++p, b += b_step) {
    Vec<T> b_row[Vectors];
    HWY_UNROLL(4)
    for (std::int64_t v = 0; v < Vectors; ++v) b_row[v] = hn::LoadU(d, b + v * width);
    HWY_UNROLL(8)
    for (std::int64_t i = 0; i < Rows; ++i) {
      const Vec<T> factor = hn::Set(d, a_rows[i][p * a_column_step]);
      HWY_UNROLL(4)
      for (std::int64_t v = 0; v < Vectors; ++v)
        sums[i][v] = Terms::add(factor, b_row[v], sums[i][v]);
    }
  }

  const Panel<T> to = panel;  // A copy, which the stores below cannot alias.
  HWY_UNROLL(8)
  for (std::int64_t i = 0; i < Rows; ++i) {
    if (i >= to.rows) break;
    HWY_UNROLL(4)
    for (std::int64_t v = 0; v < Vectors; ++v) {
      T* c = to.c + i * to.c_step + v * width;
      const std::size_t count = v + 1 < Vectors ? width : to.columns - v * width;
      store_lanes(to.adds ? sums[i][v] + load_lanes(d, c, count) : sums[i][v], d, c, count);
    }
  }
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
