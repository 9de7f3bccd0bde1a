// The vectorized loops of SpMM and SpMV over one stretch of the merge path.

#include "backends/cpu/sparse/simd_sparse.hpp"

#include <hwy/cache_control.h>

#include <algorithm>

#include "core/dtype.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sparse/simd_sparse.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/simd_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

constexpr int most_vectors = 4;
/// How many entries ahead a row of x is prefetched.
constexpr int64_t rows_ahead = 16;

/// Computes `Vectors` vectors of columns from `column` on, with the accumulators in registers. The
/// last vector has only `rest` columns.
template <class T, class Index, int Vectors>
void multiply_columns(const Stretch& stretch, int64_t column, int64_t rest) {
  constexpr int64_t line = 64 / sizeof(T);
  const Tag<T> d;
  const auto* ends = static_cast<const Index*>(stretch.ends);
  const auto* indices = static_cast<const Index*>(stretch.indices);
  const auto* value = static_cast<const T*>(stretch.values);
  const T* x = static_cast<const T*>(stretch.x) + column;
  const int64_t width = stretch.width;
  const int64_t last = stretch.last_entry;
  const auto count = [rest](int v) PLAIT_LANES { return v + 1 < Vectors ? lanes<T> : rest; };
  int64_t entry = stretch.first_entry;
  for (int64_t row = 0; row <= stretch.rows; ++row) {
    const bool is_carry = row == stretch.rows;
    Vec<T> accumulators[Vectors];
    for (Vec<T>& sum : accumulators) sum = hn::Zero(d);
    for (const int64_t end = is_carry ? last : ends[row]; entry < end; ++entry) {
      const T* later = x + indices[std::min(entry + rows_ahead, last - 1)] * width;
      for (int64_t i = 0; i < Vectors * lanes<T>; i += line) hwy::Prefetch(later + i);
      const T* terms = x + indices[entry] * width;
      const Vec<T> factor = splat(*value++);
      for (int v = 0; v < Vectors; ++v)
        accumulators[v] =
            hn::MulAdd(factor, load_lanes(d, terms + v * lanes<T>, count(v)), accumulators[v]);
    }
    T* y = is_carry ? static_cast<T*>(stretch.carry) : static_cast<T*>(stretch.y) + row * width;
    for (int v = 0; v < Vectors; ++v)
      store_lanes(accumulators[v], d, y + column + v * lanes<T>, count(v));
  }
}

template <class T, class Index>
void multiply_wide(const Stretch& stretch) {
  static constexpr std::array by_vectors{
      multiply_columns<T, Index, 1>, multiply_columns<T, Index, 2>, multiply_columns<T, Index, 3>,
      multiply_columns<T, Index, most_vectors>};
  constexpr int64_t block = most_vectors * lanes<T>;
  for (int64_t column = 0; column < stretch.width; column += block) {
    const int64_t columns = std::min(block, stretch.width - column);
    const int64_t whole = (columns - 1) / lanes<T>;
    by_vectors[whole](stretch, column, columns - whole * lanes<T>);
  }
}

template <class T, class Indices>
HWY_INLINE Vec<T> gathered(const T* x, Indices indices) {
  if constexpr (sizeof(T) == 4) {
    return hn::GatherIndex(Tag<T>(), x, indices);
  } else {
    return hn::GatherIndex(Tag<T>(), x, hn::PromoteTo(Tag<int64_t>(), indices));
  }
}

/// Forms all the terms first, and then sums each row's under a mask.
template <class T>
void multiply_ragged(const Stretch& stretch) {
  const Tag<T> d;
  const int64_t first = stretch.first_entry;
  const int64_t count = stretch.last_entry - first;
  const auto* ends = static_cast<const std::int32_t*>(stretch.ends);
  const auto* indices = static_cast<const std::int32_t*>(stretch.indices) + first;
  const auto* values = static_cast<const T*>(stretch.values);
  HWY_ALIGN T terms[Stretch::most_steps + lanes<T>];
  for_each_vector<T>(count, [&](std::size_t i, std::size_t n) PLAIT_LANES {
    hwy::Prefetch(values + i + Stretch::prefetch_distance);
    hwy::Prefetch(indices + i + Stretch::prefetch_distance);
    const auto columns = load_lanes(hn::Rebind<std::int32_t, Tag<T>>(), indices + i, n);
    hn::Store(load_lanes(d, values + i, n) * gathered(static_cast<const T*>(stretch.x), columns), d,
              terms + i);
  });
  hn::StoreU(hn::Zero(d), d, terms + count);

  int64_t at = 0;
  const auto sum_to = [&](int64_t end) PLAIT_LANES {
    Vec<T> sum = hn::Zero(d);
    for (; at + lanes<T> < end; at += lanes<T>) sum = sum + hn::LoadU(d, terms + at);
    sum = sum + hn::IfThenElseZero(hn::FirstN(d, end - at), hn::LoadU(d, terms + at));
    at = end;
    return hn::ReduceSum(d, sum);
  };
  for (int64_t row = 0; row < stretch.rows; ++row)
    static_cast<T*>(stretch.y)[row] = sum_to(ends[row] - first);
  *static_cast<T*>(stretch.carry) = sum_to(count);
}

StretchKernels find_stretch_kernels(DType dtype, DType index) {
  return visit_among<float, double>(dtype, [&]<class T>(std::type_identity<T>) -> StretchKernels {
    if (index == int64) return {multiply_wide<T, int64_t>, nullptr};
    return {multiply_wide<T, std::int32_t>, multiply_ragged<T>};
  });
}

}  // namespace
}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_stretch_kernels);

StretchKernels stretch_kernels(DType dtype, DType index) {
  return HWY_DYNAMIC_DISPATCH(find_stretch_kernels)(dtype, index);
}

}  // namespace plait::detail::cpu
#endif
