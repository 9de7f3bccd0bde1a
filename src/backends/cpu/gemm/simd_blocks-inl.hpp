// The cache blocking and the loop over micro-kernel calls that all packed GEMMs share. Highway
// includes this once for each target.

#if defined(PLAIT_SIMD_BLOCKS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_BLOCKS_INL
#undef PLAIT_SIMD_BLOCKS_INL
#else
#define PLAIT_SIMD_BLOCKS_INL
#endif

#include "backends/cpu/gemm/simd_matmul.hpp"
#include "backends/cpu/gemm/simd_microkernel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {

template <class S>
using Compute = std::conditional_t<std::is_integral_v<S>, std::int32_t,
                                   std::conditional_t<std::is_same_v<S, double>, double, float>>;

template <class T>
struct Blocking {
  /// Half the L2 cache of the processors that have each kind of vector.
  static constexpr std::int64_t bytes = HWY_MAX_BYTES >= 64 ? 512 * 1024 : 256 * 1024;
  static constexpr std::int64_t depth = 2048 / sizeof(T);
  static constexpr std::int64_t columns = bytes / 2048;
  /// Rows of a are packed in strips of whole vectors and whole panels.
  static constexpr std::int64_t strip_rows = 48;
  /// Not a power of two, so that a panel's rows fall in different cache sets.
  static constexpr std::int64_t strip_step = depth + 64 / sizeof(T);
};

template <class S>
struct Typed {
  explicit Typed(Matrix matrix)
      : data(reinterpret_cast<S*>(matrix.data)),
        row_step(matrix.row_step),
        column_step(matrix.column_step) {}

  S* at(std::int64_t row, std::int64_t column) const {
    return data + row * row_step + column * column_step;
  }
  Typed from(std::int64_t row, std::int64_t column) const {
    return Typed({reinterpret_cast<std::byte*>(at(row, column)), row_step, column_step});
  }
  Typed transposed() const {
    return Typed({reinterpret_cast<std::byte*>(data), column_step, row_step});
  }

  S* data;
  std::int64_t row_step;
  std::int64_t column_step;
};

/// Multiplies the panel's rows of a, which stay in L1, by `n` packed columns, which stay in L2.
template <class Accumulate = MultiplyAdd, class T>
HWY_INLINE void multiply_panels(MicroTile<T>& tile, const T* packed_b, std::int64_t panel_depth,
                                T* c, std::int64_t n) {
  for (std::int64_t j = 0; j < n; j += panel_width<T>) {
    tile.b = packed_b + j * panel_depth;
    tile.c = c + j;
    tile.columns = std::min(panel_width<T>, n - j);
    micro_kernel<T, PanelLayout::packed, panel_rows, panel_vectors, Accumulate>(tile);
  }
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
