// Left-looking blocked Cholesky factorization. The factor is kept in packed panels, as a GEMM
// micro-kernel reads them, so nothing is packed twice and the triangular solves use accumulators
// that are still in registers.

#include "backends/cpu/linalg/simd_cholesky.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <thread>
#include <vector>

#include "platform/thread_pool.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/linalg/simd_cholesky.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/simd_microkernel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

constexpr int64_t least_threaded_rows = 192;

/// The lower factor. Each panel holds a few rows, column after column, up to the diagonal.
template <class T>
class Cholesky {
 public:
  Cholesky(const Factorization& what, const FactorizationOperands& operands)
      : n_(operands.rows),
        panels_(ceil_div(n_, height)),
        is_by_columns_(what.is_lower),
        packed_(Array::allocate(operands.outputs[0]->runtime(), {start_of(panels_)}, operands.dtype,
                                what.function())),
        progress_(panels_) {}

  void run(T* matrix, T* factor) {
    for (Progress& progress : progress_) progress.columns = 0;
    if (n_ < least_threaded_rows) {
      for (int64_t panel = 0; panel < panels_; ++panel) factor_panel(matrix, factor, panel);
    } else {
      // A panel waits only for earlier ones, which have all been started.
      parallel_tasks(panels_, [&](int64_t panel) { factor_panel(matrix, factor, panel); });
    }
  }

 private:
  static constexpr int vectors = 3;
  static constexpr int64_t height = vectors * lanes<T>;
  /// The accumulators of this many columns fill the registers.
  static constexpr int width = std::min<int>(lanes<T>, has_32_registers ? 8 : 4);
  static constexpr Tag<T> d{};

  static int64_t start_of(int64_t panel) { return panel * (panel + 1) / 2 * height * height; }
  T* row_at(int64_t row) const { return packed_.data<T>() + start_of(row / height) + row % height; }

  void factor_panel(T* matrix, T* factor, int64_t panel) {
    const int64_t first = panel * height;
    const int64_t rows = std::min(height, n_ - first);
    const int64_t columns = first + rows;
    T* own = row_at(first);
    if (rows < height) std::fill_n(own, (first + height) * height, 0);
    const Matrix inside{reinterpret_cast<std::byte*>(own), 1, height};
    const auto panel_of = [&](T* whole) {
      return is_by_columns_ ? Matrix{reinterpret_cast<std::byte*>(whole + first), 1, n_}
                            : Matrix{reinterpret_cast<std::byte*>(whole + first * n_), n_, 1};
    };
    copy(panel_of(matrix), inside, rows, columns);
    // Later panels wait for the last two blocks, so those take their terms as soon as they exist.
    const int64_t tail = std::max<int64_t>(first - height, 0);
    for (int64_t j = 0; j < columns; j += width) {
      const int64_t done = j + width;
      if (j < first) {
        wait_for(j / height, done);
        finish_columns<false>(own, j, j < tail ? 0 : tail);
      } else {
        finish_columns<true>(own, j, tail);
      }
      progress_[panel].columns.store(done, std::memory_order_release);
      if (done > tail || done % height != 0) continue;
      wait_for(panel - 1, done);
      for (int64_t later = tail; later < columns; later += width)
        subtract_terms(own, later, done - height, done);
    }
    copy(inside, panel_of(factor), rows, columns);
    clear_above_diagonal(factor, first, columns);
  }

  /// In the rows from `begin` to `end`.
  void clear_above_diagonal(T* factor, int64_t begin, int64_t end) const {
    for (int64_t line = begin; line < (is_by_columns_ ? n_ : end); ++line) {
      T* start = factor + line * n_;
      is_by_columns_ ? std::fill(start + begin, start + std::min(line, end), T{0})
                     : std::fill(start + line + 1, start + n_, T{0});
    }
  }

  static void copy(Matrix from, Matrix to, int64_t rows, int64_t columns) {
    if (to.row_step != 1) return transpose_kernel(sizeof(T))(from, to, rows, columns);
    if (from.row_step != 1) {
      return transpose_kernel(sizeof(T))({from.data, 1, from.row_step},
                                         {to.data, to.column_step, 1}, columns, rows);
    }
    for (int64_t j = 0; j < columns; ++j) {
      std::copy_n(from.data + j * from.column_step * sizeof(T), rows * sizeof(T),
                  to.data + j * to.column_step * sizeof(T));
    }
  }

  void wait_for(int64_t panel, int64_t columns) const {
    // Most waits are shorter than a system call.
    for (int spins = 0; progress_[panel].columns.load(std::memory_order_acquire) < columns; ++spins)
      spins < 256 ? hwy::Pause() : std::this_thread::yield();
  }

  using Column = Vec<T>[vectors];

  static HWY_INLINE void add_term(Column& sums, const T* left, T right) {
    HWY_UNROLL(3)
    for (int v = 0; v < vectors; ++v)
      sums[v] = hn::MulAdd(hn::Load(d, left + v * lanes<T>), splat(right), sums[v]);
  }

  static HWY_INLINE void subtract(const Column& sums, T* column) {
    HWY_UNROLL(3)
    for (int v = 0; v < vectors; ++v)
      hn::Store(hn::Load(d, column + v * lanes<T>) - sums[v], d, column + v * lanes<T>);
  }

  /// What the columns from `begin` to `end` contribute to those from j on.
  HWY_INLINE void sum_terms(Column (&sums)[width], const T* own, int64_t j, int64_t begin,
                            int64_t end) const {
    const T* pivot_rows = row_at(j);
    for (Column& column : sums) std::fill_n(column, vectors, hn::Zero(d));
    for (int64_t k = begin; k < end; ++k) {
      HWY_UNROLL(8)
      for (int c = 0; c < width; ++c)
        add_term(sums[c], own + k * height, pivot_rows[k * height + c]);
    }
  }

  void subtract_terms(T* own, int64_t j, int64_t begin, int64_t end) const {
    Column sums[width];
    sum_terms(sums, own, j, begin, end);
    HWY_UNROLL(8)
    for (int c = 0; c < width; ++c) subtract(sums[c], own + (j + c) * height);
  }

  /// The terms before `begin` have been subtracted. Lanes above the diagonal compute on whatever
  /// they hold, and nothing reads them.
  template <bool MeetsDiagonal>
  void finish_columns(T* own, int64_t j, int64_t begin) const {
    T* pivot_rows = row_at(j);
    Column accumulators[width];
    sum_terms(accumulators, own, j, begin, j);
    HWY_UNROLL(8)
    for (int c = 0; c < width; ++c) {
      for (int64_t k = j; k < j + c; ++k)
        add_term(accumulators[c], own + k * height, pivot_rows[k * height + c]);
      T* column = own + (j + c) * height;
      T& pivot = pivot_rows[(j + c) * height + c];
      subtract(accumulators[c], column);
      const T root = MeetsDiagonal ? std::sqrt(pivot) : pivot;
      for (T* part = column; part < column + height; part += lanes<T>)
        hn::Store(hn::Load(d, part) / splat(root), d, part);
      if constexpr (MeetsDiagonal) pivot = root;
    }
  }

  int64_t n_;
  int64_t panels_;
  bool is_by_columns_;
  Array packed_;
  /// How many of a panel's columns are done.
  struct alignas(HWY_ALIGNMENT) Progress {
    std::atomic<int64_t> columns;
  };
  std::vector<Progress> progress_;
};

template <class T>
void factor_each(const Factorization& what, const FactorizationOperands& operands,
                 const Array& matrices, int64_t begin, int64_t end) {
  Cholesky<T> cholesky(what, operands);
  for (int64_t entry = begin; entry < end; ++entry) {
    cholesky.run(matrices.data<T>() + entry * operands.rows * operands.rows,
                 reinterpret_cast<T*>(operands.output(0, entry)));
    *operands.status(entry) = 0;
  }
}

void cholesky_range(const Factorization& what, const FactorizationOperands& operands,
                    const Array& matrices, int64_t begin, int64_t end) {
  if (operands.dtype == float32) return factor_each<float>(what, operands, matrices, begin, end);
  factor_each<double>(what, operands, matrices, begin, end);
}

}  // namespace
}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(cholesky_range);

void blocked_cholesky(const Factorization& what, const FactorizationOperands& operands,
                      const Array& matrices, std::int64_t begin, std::int64_t end) {
  HWY_DYNAMIC_DISPATCH(cholesky_range)(what, operands, matrices, begin, end);
}

}  // namespace plait::detail::cpu
#endif
