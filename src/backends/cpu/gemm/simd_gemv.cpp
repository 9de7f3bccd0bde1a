// GEMV, and GEMM with a few rows. These are bound by memory bandwidth, so b is read once and in
// place: by dot products if its columns are contiguous, and by AXPY updates if its rows are.

#include <algorithm>
#include <array>

#include "backends/cpu/gemm/simd_matmul.hpp"
#include "core/dtype.hpp"
#include "core/shape.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd_gemv.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "backends/cpu/gemm/simd_blocks-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;
using std::size_t;

/// Memory answers faster when several streams are read at once.
constexpr int64_t streams = 4;
constexpr int64_t prefetch_bytes = 1024;

template <class S, class T = Compute<S>>
HWY_INLINE Vec<T> load_numbers(const S* source, size_t count) {
  if constexpr (std::is_integral_v<S>) {
    return hn::PromoteTo(Tag<T>(), load_lanes(hn::Rebind<S, Tag<T>>(), source, count));
  } else {
    return load_floats(source, count);
  }
}

/// A vector of a dense column's values is multiplied by the row's elements at the same positions.
template <class T>
struct DenseColumn {
  struct Elements {
    HWY_INLINE void load(const T* row, int64_t p, size_t count) {
      all = load_lanes(Tag<T>(), row + p, count);
    }
    Vec<T> all;
  };

  HWY_INLINE DenseColumn(const RightOperand& /*b*/, int64_t /*column*/, int64_t /*p*/) {}
  HWY_INLINE Vec<T> pick(const Elements& elements) const { return elements.all; }
};

/// A vector of a 2:4 column's values spans twice as many elements of the row, and the metadata
/// selects among them with a shuffle.
template <class T>
struct SparseColumn {
  struct Elements {
    HWY_INLINE void load(const T* row, int64_t p, size_t count) {
      low = load_lanes(Tag<T>(), row + 2 * p, 2 * count);
      high = load_lanes(Tag<T>(), row + 2 * p + lanes<T>,
                        2 * count - std::min<size_t>(2 * count, lanes<T>));
    }
    Vec<T> low;
    Vec<T> high;
  };

  HWY_INLINE SparseColumn(const RightOperand& b, int64_t column, int64_t p) {
    // These are tables of two bits for each mask, with the positions of its first and second value.
    constexpr std::uint32_t first_positions =
        1U << 2 * 0b0110 | 1U << 2 * 0b1010 | 2U << 2 * 0b1100;
    constexpr std::uint32_t second_positions = 1U << 2 * 0b0011 | 2U << 2 * 0b0101 |
                                               2U << 2 * 0b0110 | 3U << 2 * 0b1001 |
                                               3U << 2 * 0b1010 | 3U << 2 * 0b1100;
    const auto run_start = hn::ShiftLeft<2>(hn::ShiftRight<1>(hn::Iota(Tag<std::uint32_t>(), 0)));
    std::uint32_t word = b.masks[column * b.mask_step + (p >> 4)];
    if constexpr (lanes<T> < 16) word >>= 2 * (p & 15);
    const auto masks = (splat(word) >> run_start) & splat(15U);
    const auto in_run =
        hn::OddEven(splat(second_positions), splat(first_positions)) >> (masks + masks);
    positions = hn::OrAnd(run_start, in_run, splat(3U));
  }

  HWY_INLINE Vec<T> pick(const Elements& elements) const {
    return hn::TwoTablesLookupLanes(Tag<T>(), elements.low, elements.high,
                                    hn::IndicesFromVec(Tag<T>(), positions));
  }

  Vec<std::uint32_t> positions;
};

/// c [m, n] is a times b, which has `k` values in each of its contiguous columns.
template <class T>
struct GemvProblem {
  Typed<T> a;
  RightOperand b;
  Typed<T> c;
  int64_t m;
  int64_t n;
  int64_t k;
};

/// Computes the dot products of `Rows` rows from `row` on with the `j`th column of each stream. The
/// problem is written once for all calls: arguments stored just before a call would stall it until
/// the previous call's loads had finished.
template <class Column, class S, int64_t Rows, class T = Compute<S>>
HWY_NOINLINE void dot_columns(const GemvProblem<T>& problem, int64_t row, int64_t j) {
  const Typed<T> a = problem.a.from(row, 0);
  const Typed<T> c = problem.c.from(row, 0);
  const RightOperand b = problem.b;
  const int64_t rows = problem.m - row;
  const int64_t k = problem.k;
  // Each stream takes a range of columns, so that it runs on from one into the next.
  std::array<int64_t, streams> columns{};
  for (int64_t s = 0; s < streams; ++s)
    columns[s] = std::min(j + s * ceil_div(problem.n, streams), problem.n - 1);
  const Tag<T> d;
  constexpr int64_t k_block = 4096;  // Keeps each lane's running sum short.
  std::conditional_t<std::is_integral_v<T>, int64_t, double> totals[Rows][streams] = {};
  for (int64_t start = 0; start < k; start += k_block) {
    Vec<T> accumulators[Rows][streams];
    HWY_UNROLL(16)
    for (int64_t i = 0; i < Rows * streams; ++i)
      accumulators[i / streams][i % streams] = hn::Zero(d);
    for_each_vector<T>(std::min(k_block, k - start), [&](size_t p, size_t count) PLAIT_LANES {
      typename Column::Elements elements[Rows];
      HWY_UNROLL(4)
      for (int64_t i = 0; i < Rows; ++i)
        elements[i].load(a.at(std::min(i, rows - 1), 0), start + p, count);
      HWY_UNROLL(4)
      for (int64_t s = 0; s < streams; ++s) {
        const S* source = Typed<S>(b.values).at(0, columns[s]) + start + p;
        prefetch_to_l2(reinterpret_cast<const std::byte*>(source) + prefetch_bytes);
        const Vec<T> values = load_numbers(source, count);
        const Column column(b, columns[s], start + p);
        HWY_UNROLL(4)
        for (int64_t i = 0; i < Rows; ++i)
          accumulators[i][s] = hn::MulAdd(column.pick(elements[i]), values, accumulators[i][s]);
      }
    });
    HWY_UNROLL(16)
    for (int64_t i = 0; i < Rows * streams; ++i) {
      totals[i / streams][i % streams] += hn::ReduceSum(d, accumulators[i / streams][i % streams]);
    }
  }
  for (int64_t i = 0; i < std::min(rows, Rows); ++i) {
    for (int64_t s = 0; s < streams; ++s) *c.at(i, columns[s]) = static_cast<T>(totals[i][s]);
  }
}

template <class Column, class S, class T = Compute<S>>
void multiply_by_columns(Typed<T> a, const RightOperand& b, Typed<T> c, int64_t m, int64_t n,
                         int64_t k) {
  // As many rows as the registers hold share the decoding of b.
  constexpr int64_t together = has_32_registers ? 4 : 2;
  const GemvProblem<T> problem{a, b, c, m, n, k};
  for (int64_t j = 0; j < ceil_div(n, streams); ++j) {
    for (int64_t i = 0; i < m; i += together) {
      const auto multiply =
          m - i == 1 ? dot_columns<Column, S, 1> : dot_columns<Column, S, together>;
      multiply(problem, i, j);
    }
  }
}

/// Computes each row of c as a linear combination of b's contiguous rows.
template <class S, class T>
void multiply_by_rows(Typed<T> a, Typed<S> b, Typed<T> c, int64_t m, int64_t n, int64_t k) {
  const Tag<T> d;
  const auto add_rows = [&]<int64_t Rows>(int64_t p) PLAIT_LANES {
    for (int64_t i = 0; i < m; ++i) {
      Vec<T> factors[Rows];
      for (int64_t s = 0; s < Rows; ++s) factors[s] = hn::Set(d, *a.at(i, p + s));
      const S* rows = b.at(p, 0);
      T* totals = c.at(i, 0);
      for_each_vector<T>(n, [&](size_t j, size_t count) PLAIT_LANES {
        Vec<T> sum = hn::Zero(d);
        HWY_UNROLL(8)
        for (int64_t s = 0; s < Rows; ++s) {
          sum = hn::MulAdd(factors[s], load_numbers(rows + s * b.row_step + j, count), sum);
        }
        store_lanes(p > 0 ? sum + load_lanes(d, totals + j, count) : sum, d, totals + j, count);
      });
    }
  };
  int64_t p = 0;
  for (; p + streams <= k; p += streams) add_rows.template operator()<streams>(p);
  for (; p < k; ++p) add_rows.template operator()<1>(p);
}

template <class S, class T = Compute<S>>
void gemv(Matrix a, const RightOperand& b, Matrix c, int64_t m, int64_t n, int64_t k) {
  if constexpr (!OneOf<S, double, Float8E5M2>) {
    if (b.masks != nullptr) {
      return multiply_by_columns<SparseColumn<T>, S>(Typed<T>(a), b, Typed<T>(c), m, n, k / 2);
    }
  }
  if (b.values.row_step == 1) {
    return multiply_by_columns<DenseColumn<T>, S>(Typed<T>(a), b, Typed<T>(c), m, n, k);
  }
  multiply_by_rows(Typed<T>(a), Typed<S>(b.values), Typed<T>(c), m, n, k);
}

}  // namespace

GemvKernel find_gemv(DType storage) {
  return visit_among<float, double, Float16, BFloat16, Float8E4M3, Float8E5M2, std::int8_t>(
      storage, []<class S>(std::type_identity<S>) -> GemvKernel { return gemv<S>; });
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_gemv);

GemvKernel gemv_kernel(DType storage) { return HWY_DYNAMIC_DISPATCH(find_gemv)(storage); }

}  // namespace plait::detail::cpu
#endif
