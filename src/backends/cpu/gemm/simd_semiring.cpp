// The register-tiled micro-kernel of a GEMM over a semiring, such as the tropical (min, +).

#include <algorithm>

#include "core/dtype.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd_semiring.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/simd_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

template <Op product, bool squares, class V>
HWY_INLINE V term_of(V a, V b) {
  if constexpr (product != Op::subtract) {
    return combine<product>(a, b);
  } else {
    return squares ? (a - b) * (a - b) : hn::Abs(a - b);
  }
}

template <class T, Op sum, Op product, bool squares = false>
void multiply_tiles(Matrix a, Matrix b, Matrix c, int64_t m, int64_t n, int64_t k, bool adds) {
  constexpr int64_t rows = 8;
  const Tag<T> d;
  const auto at = [](Matrix matrix, int64_t i, int64_t j) {
    return reinterpret_cast<T*>(matrix.data) + i * matrix.row_step + j * matrix.column_step;
  };
  for (int64_t i = 0; i < m; i += rows) {
    // Rows past the edge repeat the last one, and are not stored.
    const T* a_rows[rows];
    for (int64_t r = 0; r < rows; ++r) a_rows[r] = at(a, std::min(i + r, m - 1), 0);
    for (int64_t j = 0; j < n; j += lanes<T>) {
      Vec<T> accumulators[rows];
      const Vec<T> first = load_lanes(d, at(b, 0, j), n - j);
      for (int64_t r = 0; r < rows; ++r)
        accumulators[r] = term_of<product, squares>(splat(*a_rows[r]), first);
      for (int64_t p = 1; p < k; ++p) {
        const Vec<T> right = load_lanes(d, at(b, p, j), n - j);
        HWY_UNROLL(8)
        for (int64_t r = 0; r < rows; ++r) {
          accumulators[r] =
              combine<sum>(accumulators[r],
                           term_of<product, squares>(splat(a_rows[r][p * a.column_step]), right));
        }
      }
      for (int64_t r = 0; r < std::min(rows, m - i); ++r) {
        T* to = at(c, i + r, j);
        store_lanes(
            adds ? combine<sum>(load_lanes(d, to, n - j), accumulators[r]) : accumulators[r], d, to,
            n - j);
      }
    }
  }
}

SemiringKernel find_semiring(Op sum, Op product, bool squares, DType dtype) {
  return visit_compute_type(dtype, [&]<class T>(std::type_identity<T>) -> SemiringKernel {
    using enum Op;
    if constexpr (std::is_floating_point_v<T>) {
      if (squares) return multiply_tiles<T, add, subtract, true>;
      if (product == subtract)
        return sum == add ? multiply_tiles<T, add, subtract> : multiply_tiles<T, maximum, subtract>;
    } else if constexpr (std::is_unsigned_v<T>) {
      if (product == multiply) return multiply_tiles<T, add, multiply>;
    }
    if (sum == add) return multiply_tiles<T, add, maximum>;
    if (sum == minimum)
      return product == add ? multiply_tiles<T, minimum, add> : multiply_tiles<T, minimum, maximum>;
    return product == add ? multiply_tiles<T, maximum, add> : multiply_tiles<T, maximum, minimum>;
  });
}

}  // namespace
}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_semiring);

SemiringKernel semiring_kernel(Op sum, Op product, bool squares, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_semiring)(sum, product, squares, dtype);
}

}  // namespace plait::detail::cpu
#endif
