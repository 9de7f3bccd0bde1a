#pragma once

// What is left of a real matrix while reflections reduce it from both sides. Each step multiplies
// it by a vector, so its columns stay in the caches of the threads that own them. Updates are
// collected as L Rᵀ, and added by a GEMM when there are enough.

#include <bit>

#include "backends/cpu/linalg/column_major.hpp"
#include "backends/cpu/linalg/simd_sweep.hpp"

namespace plait::detail::cpu {

/// Vectors have an element for each row or column of `storage()`, and zeros after the matrix's own.
/// Those that it multiplies also have zeros before the corner.
template <class T>
class TrailingMatrix {
  using int64_t = std::int64_t;

 public:
  /// a is not wide. Of a symmetric one, only the strips' diagonal blocks and what lies below count.
  TrailingMatrix(Workspace<T>& workspace, ColumnMajor<T> a, bool is_symmetric)
      : workspace_(workspace),
        is_symmetric_(is_symmetric),
        a_(workspace.matrix(round_up(a.rows, strip), round_up(a.columns, strip))),
        left_(workspace.matrix(a_.rows, most_updates)),
        right_(workspace.matrix(a_.columns, most_updates)),
        partials_(workspace.matrix(a_.rows, 1 + parts())) {
    a_.assign(a);
  }

  ColumnMajor<T> storage() const { return a_; }

  /// Gives up the rows and columns before k.
  void move_corner(int64_t k) {
    top_ = k / strip * strip;
    if (updates_ < most_updates) return;
    for_each_part([&](int64_t part) {
      for_each_strip(part, [&](int64_t j, int64_t i) {
        workspace_.multiply(a_.block(i, j, a_.rows - i, strip), left_.from(i, 0),
                            right_.from(j, 0).adjoint(), true);
      });
    });
    updates_ = 0;
  }

  /// Subtracts left rightᵀ. It may be called twice for each corner.
  void subtract(const T* left, const T* right) {
    const T minus_one = -1;
    T* negated = left_.at(top_, updates_);
    std::fill_n(negated, a_.rows - top_, T{0});
    sweep({left + top_, 0, a_.rows - top_, 1, {}, {}, &minus_one, negated});
    std::copy(right + top_, right + a_.columns, right_.at(top_, updates_));
    ++updates_;
  }

  void read_column(int64_t j, T* column) const {
    std::copy(a_.at(top_, j), a_.at(a_.rows, j), column + top_);
    add_line(left_, right_, j, column);
  }

  void read_row(int64_t i, T* row) const {
    for (int64_t j = top_; j < a_.columns; ++j) row[j] = *a_.at(i, j);
    add_line(right_, left_, i, row);
  }

  /// y = factor A x.
  void multiply(const T* x, T factor, T* y) {
    for_each_part([&](int64_t part) {
      T* sums = partials_.at(0, part);
      std::fill(sums + top_, sums + a_.rows, T{0});
      if (part == 0) add_product(left_, right_, x, sums);
      for_each_strip(part, [&](int64_t j, int64_t i) {
        if (!is_symmetric_)
          return sweep({a_.at(i, j), a_.step, a_.rows - i, strip, {}, {}, x + j, sums + i});
        // The diagonal block counts once, in the dot products.
        T own[strip], dots[strip];
        std::copy_n(sums + j, strip, own);
        sweep({a_.at(j, j), a_.step, a_.rows - j, strip, x + j, dots, x + j, sums + j});
        std::transform(own, own + strip, dots, sums + j, std::plus());
      });
    });
    add_partials(1 + parts(), a_.rows, factor, y);
  }

  /// y = factor Aᵀ x.
  void multiply_transposed(const T* x, T factor, T* y) {
    for_each_part([&](int64_t part) {
      if (part == 0) {
        std::fill(partials_.at(top_, 0), partials_.at(a_.columns, 0), T{0});
        add_product(right_, left_, x, partials_.data);
      }
      for_each_strip(part, [&](int64_t j, int64_t i) {
        sweep({a_.at(i, j), a_.step, a_.rows - i, strip, x + i, partials_.at(j, 1)});
      });
    });
    add_partials(2, a_.columns, factor, y);
  }

  /// y += factor (vᵀ y) v.
  void add_along(const T* v, T factor, T* y) const {
    T weight = 0;
    sweep({v + top_, 0, a_.rows - top_, 1, y + top_, &weight});
    weight *= factor;
    sweep({v + top_, 0, a_.rows - top_, 1, {}, {}, &weight, y + top_});
  }

 private:
  static constexpr int64_t strip = 32;
  static constexpr int64_t most_updates = 32;
  static constexpr int64_t most_parts = 64;
  /// A smaller part takes less time than its thread needs to answer.
  static constexpr int64_t least_part_bytes = 1 << 17;

  /// The strips are dealt out to parts 1, 2 and so on, whose number depends on the sizes alone.
  /// Part 0 has the collected updates.
  int64_t parts() const {
    const int64_t rows = a_.rows - top_, columns = a_.columns - top_;
    const int64_t bytes = rows * columns * int64_t{sizeof(T)} / (is_symmetric_ ? 2 : 1);
    const int64_t most = std::min({bytes / least_part_bytes, columns / (2 * strip), most_parts});
    return std::bit_floor<std::uint64_t>(std::max<int64_t>(most, 1));
  }

  /// Each pass goes against the last, so that it starts with what the cache still holds.
  template <class Visit>
  void for_each_part(const Visit& visit) {
    is_backward_ = !is_backward_;
    const int64_t count = 1 + parts();
    const int64_t tasks = count == 2 ? 1 : std::min<int64_t>(count, available_threads());
    parallel_tasks(tasks, [&](int64_t task) { for_each_of(task, count, tasks, visit); });
  }

  /// Calls `visit(column, row)` with the first element of each strip of a part.
  template <class Visit>
  void for_each_strip(int64_t part, const Visit& visit) const {
    if (part == 0) return;
    const int64_t count = parts(), first = top_ / strip;
    for_each_of(first + (part + count - first % count) % count, a_.columns / strip, count,
                [&](int64_t i) { visit(i * strip, is_symmetric_ ? i * strip : top_); });
  }

  template <class Visit>
  void for_each_of(int64_t begin, int64_t end, int64_t step, const Visit& visit) const {
    const int64_t count = ceil_div(end - begin, step);
    for (int64_t i = 0; i < count; ++i) visit(begin + step * (is_backward_ ? count - 1 - i : i));
  }

  /// sums += along weights.
  void add_columns(ColumnMajor<T> along, const T* weights, T* sums) const {
    sweep(
        {along.at(top_, 0), along.step, along.rows - top_, updates_, {}, {}, weights, sums + top_});
  }

  /// Adds that column of along acrossᵀ.
  void add_line(ColumnMajor<T> along, ColumnMajor<T> across, int64_t line, T* sums) const {
    T weights[most_updates];
    for (int64_t p = 0; p < updates_; ++p) weights[p] = *across.at(line, p);
    add_columns(along, weights, sums);
  }

  /// sums += along acrossᵀ x.
  void add_product(ColumnMajor<T> along, ColumnMajor<T> across, const T* x, T* sums) const {
    T weights[most_updates];
    sweep({across.at(top_, 0), across.step, across.rows - top_, updates_, x + top_, weights});
    add_columns(along, weights, sums);
  }

  void add_partials(int64_t count, int64_t end, T factor, T* y) const {
    T factors[1 + most_parts];
    std::fill_n(factors, count, factor);
    std::fill(y + top_, y + end, T{0});
    sweep({partials_.at(top_, 0), partials_.step, end - top_, count, {}, {}, factors, y + top_});
  }

  const Workspace<T>& workspace_;
  bool is_symmetric_;
  bool is_backward_ = false;
  /// The first row and column of the corner's strip.
  int64_t top_ = 0;
  int64_t updates_ = 0;
  ColumnMajor<T> a_;
  ColumnMajor<T> left_;
  ColumnMajor<T> right_;
  /// A column of sums for each part.
  ColumnMajor<T> partials_;
};

}  // namespace plait::detail::cpu
