// Matrix products: packers that convert, the loops around the micro-kernel, and a path for a few
// rows.

#include <algorithm>

#include "core/dtype.hpp"
#include "core/shape.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd_matmul.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "backends/cpu/simd_panel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

// Half the L2 cache of the processors that have each kind of vector.
constexpr int64_t block_bytes = HWY_MAX_BYTES >= 64 ? 512 * 1024 : 256 * 1024;

template <class S>
using Compute = std::conditional_t<std::is_same_v<S, double>, double, float>;

template <class T>
struct Blocking {
  static constexpr int64_t panel_columns = panel_width<T>;
  static constexpr int64_t depth = 2048 / sizeof(T);
  static constexpr int64_t columns = block_bytes / 2048;
  /// Rows of a are packed in strips of whole vectors and whole panels.
  static constexpr int64_t strip_rows = 48;
  /// Not a power of two, so that a panel's rows fall in different cache sets.
  static constexpr int64_t strip_step = depth + 64 / sizeof(T);
};

template <class S>
struct Typed {
  explicit Typed(Matrix matrix)
      : data(reinterpret_cast<S*>(matrix.data)),
        row_step(matrix.row_step),
        column_step(matrix.column_step) {}

  S* at(int64_t row, int64_t column) const { return data + row * row_step + column * column_step; }
  Typed from(int64_t row, int64_t column) const {
    return Typed({reinterpret_cast<std::byte*>(at(row, column)), row_step, column_step});
  }

  S* data;
  int64_t row_step;
  int64_t column_step;
};

/// Converts a matrix into aligned rows `step` apart. It may write up to a vector past the last row
/// and column, with zeros or copies of the edge.
template <class S, class T = Compute<S>>
void pack(Typed<S> source, int64_t rows, int64_t columns, T* packed, int64_t step) {
  const Tag<T> d;
  constexpr int64_t width = lanes<T>;
  if (source.column_step == 1) {
    for (int64_t i = 0; i < rows; ++i) {
      for_each_vector<T>(columns, [&](std::size_t j, std::size_t count) PLAIT_LANES {
        hn::Store(load_floats(source.at(i, 0) + j, count), d, packed + i * step + j);
      });
    }
  } else if (source.row_step == 1) {
    for (int64_t j = 0; j < columns; j += width) {
      for_each_vector<T>(rows, [&](std::size_t i, std::size_t count) PLAIT_LANES {
        Vec<T> square[width];
        HWY_UNROLL(16)
        for (int64_t v = 0; v < width; ++v) {
          square[v] = load_floats(source.at(0, std::min(j + v, columns - 1)) + i, count);
        }
        transpose_square(d, square);
        HWY_UNROLL(16)
        for (int64_t v = 0; v < width; ++v) hn::Store(square[v], d, packed + (i + v) * step + j);
      });
    }
  } else {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; j += width) {
        S gathered[width];
        for (int64_t v = 0; v < width; ++v)
          gathered[v] = *source.at(i, std::min(j + v, columns - 1));
        hn::Store(load_floats(gathered, width), d, packed + i * step + j);
      }
    }
  }
}

/// Each strip of a stays in L1 while it meets all of the packed block of b, which stays in L2.
template <class S, class T = Compute<S>>
void multiply_packed(Matrix a_matrix, Matrix c_matrix, int64_t m, int64_t n, int64_t k,
                     int64_t panel_depth, bool adds, void* scratch) {
  using Block = Blocking<T>;
  const Typed<S> a(a_matrix);
  const Typed<T> c(c_matrix);
  const T* packed_b = static_cast<T*>(scratch);
  T* packed_a = static_cast<T*>(scratch) + Block::depth * Block::columns;
  const bool reads_a_in_place = std::is_same_v<S, T> && a.column_step == 1;
  Panel<T> panel{};
  panel.a_step = reads_a_in_place ? a.row_step : Block::strip_step;
  panel.c_step = c.row_step;
  panel.depth = k;
  panel.adds = adds;
  for (int64_t i = 0; i < m; i += panel_rows) {
    const int64_t in_strip = i % Block::strip_rows;
    if (!reads_a_in_place && in_strip == 0) {
      pack(a.from(i, 0), std::min(Block::strip_rows, m - i), k, packed_a, Block::strip_step);
    }
    panel.a = reads_a_in_place ? reinterpret_cast<const T*>(a.at(i, 0))
                               : packed_a + in_strip * Block::strip_step;
    panel.rows = std::min<int64_t>(panel_rows, m - i);
    for (int64_t j = 0; j < n; j += Block::panel_columns) {
      panel.b = packed_b + j * panel_depth;
      panel.c = c.at(i, j);
      panel.columns = std::min(Block::panel_columns, n - j);
      multiply_panel(panel);
    }
  }
}

template <class S, class T = Compute<S>>
void multiply_block(Matrix a, Matrix b, Matrix c, int64_t m, int64_t n, int64_t k, void* scratch) {
  using Block = Blocking<T>;
  // Even slices, so that no pass over c is for a sliver.
  const int64_t slice = round_up(ceil_div(k, ceil_div(k, Block::depth)), lanes<T>);
  for (int64_t p = 0; p < k; p += slice) {
    const int64_t depth = std::min(slice, k - p);
    for (int64_t j = 0; j < n; j += Block::panel_columns) {
      pack(Typed<S>(b).from(p, j), depth, std::min(Block::panel_columns, n - j),
           static_cast<T*>(scratch) + j * slice, Block::panel_columns);
    }
    const Matrix terms{reinterpret_cast<std::byte*>(Typed<S>(a).at(0, p)), a.row_step,
                       a.column_step};
    multiply_packed<S>(terms, c, m, n, depth, slice, p > 0, scratch);
  }
}

/// Memory answers faster when several streams are read at once.
constexpr int64_t streams = 4;
constexpr int64_t prefetch_bytes = 1024;

/// Dot products with b's contiguous columns.
template <class S, class T>
void multiply_by_columns(Typed<T> a, Typed<S> b, Typed<T> c, int64_t m, int64_t n, int64_t k) {
  const Tag<T> d;
  constexpr int64_t slice = 4096;  // Keeps each lane's running sum short.
  // Each stream takes a range of columns, so that it runs on from one into the next.
  const int64_t range = ceil_div(n, streams);
  for (int64_t j = 0; j < range; ++j) {
    const S* columns[streams];
    for (int64_t s = 0; s < streams; ++s) columns[s] = b.at(0, std::min(j + s * range, n - 1));
    for (int64_t i = 0; i < m; ++i) {
      double totals[streams] = {};
      for (int64_t start = 0; start < k; start += slice) {
        Vec<T> sums[streams];
        for (Vec<T>& sum : sums) sum = hn::Zero(d);
        for_each_vector<T>(
            std::min(slice, k - start), [&](std::size_t p, std::size_t count) PLAIT_LANES {
              const Vec<T> x = load_floats(a.at(i, 0) + start + p, count);
              HWY_UNROLL(8)
              for (int64_t s = 0; s < streams; ++s) {
                prefetch_to_l2(reinterpret_cast<const std::byte*>(columns[s] + start + p) +
                               prefetch_bytes);
                sums[s] = hn::MulAdd(x, load_floats(columns[s] + start + p, count), sums[s]);
              }
            });
        HWY_UNROLL(8)
        for (int64_t s = 0; s < streams; ++s) totals[s] += hn::ReduceSum(d, sums[s]);
      }
      for (int64_t s = 0; s < streams && j + s * range < n; ++s)
        *c.at(i, j + s * range) = static_cast<T>(totals[s]);
    }
  }
}

/// Sums of multiples of b's contiguous rows.
template <class S, class T>
void multiply_by_rows(Typed<T> a, Typed<S> b, Typed<T> c, int64_t m, int64_t n, int64_t k) {
  const Tag<T> d;
  const auto add_rows = [&]<int64_t Rows>(int64_t p) PLAIT_LANES {
    for (int64_t i = 0; i < m; ++i) {
      Vec<T> factors[Rows];
      for (int64_t s = 0; s < Rows; ++s) factors[s] = hn::Set(d, *a.at(i, p + s));
      const S* rows = b.at(p, 0);
      T* totals = c.at(i, 0);
      for_each_vector<T>(n, [&](std::size_t j, std::size_t count) PLAIT_LANES {
        Vec<T> sum = hn::Zero(d);
        HWY_UNROLL(8)
        for (int64_t s = 0; s < Rows; ++s) {
          sum = hn::MulAdd(factors[s], load_floats(rows + s * b.row_step + j, count), sum);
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
void multiply_few_rows(Matrix a, Matrix b, Matrix c, int64_t m, int64_t n, int64_t k) {
  const auto multiply = b.row_step == 1 ? multiply_by_columns<S, T> : multiply_by_rows<S, T>;
  multiply(Typed<T>(a), Typed<S>(b), Typed<T>(c), m, n, k);
}

}  // namespace

ProductKernels find_products(DType storage) {
  return visit_among<float, double, Float16, BFloat16>(storage, []<class S>(std::type_identity<S>) {
    using Block = Blocking<Compute<S>>;
    return ProductKernels{
        .panel_rows = panel_rows,
        .panel_columns = Block::panel_columns,
        .block_columns = Block::columns,
        .multiply_block = multiply_block<S>,
        .scratch_elements = Block::depth * Block::columns + Block::strip_rows * Block::strip_step,
        .block_depth = Block::depth,
        .multiply_packed = multiply_packed<S>,
        .multiply_few_rows = multiply_few_rows<S>,
    };
  });
}

}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(find_products);

ProductKernels product_kernels(DType storage) {
  return HWY_DYNAMIC_DISPATCH(find_products)(storage);
}

}  // namespace plait::detail::cpu
#endif
