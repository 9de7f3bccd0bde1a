// Batched LU, Cholesky, Householder QR and triangular solves of small matrices, in the interleaved
// (compact) layout: each lane of a vector holds a different matrix.

#include "backends/cpu/linalg/simd_factor.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/linalg/simd_factor.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/simd_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::detail::cpu::HWY_NAMESPACE {
namespace {

using Method = Factorization::Method;
using std::int64_t;

/// Neighbouring matrices of a stack, with their elements interleaved.
template <class T>
class Group {
 public:
  static constexpr int width = lanes<T>;

  Group(const FactorizationOperands& operands, int64_t first, int64_t end)
      : operands_(operands),
        m_(operands.rows),
        n_(operands.columns),
        first_(first),
        count_(std::min<int64_t>(width, end - first)) {}

  void run(const Factorization& what) {
    load(a_, m_ * n_, operands_.output(0, first_), operands_.output(0, first_ + 1));
    if (what.method == Method::lu) {
      for (int k = 0; k < std::min(m_, n_); ++k) eliminate(k);
      store_pivots();
    } else if (what.method == Method::cholesky) {
      cholesky(what.is_lower ? 1 : n_, what.is_lower ? n_ : 1);
    } else if (what.method == Method::reflect) {
      for (int k = 0; k < std::min(m_, n_); ++k) reflect(k);
      store(b_, std::min(m_, n_), 1);
    } else if (what.method == Method::expand_reflections) {
      const int count = operands_.inputs[1]->shape.back();
      load_second(count);
      expand(count);
    } else {
      load_second(n_ * n_);
      substitute(what);
    }
    store(a_, m_ * n_, 0);
    std::fill_n(operands_.status(first_), count_, 0);
  }

 private:
  using Lanes = Vec<T>;
  static constexpr Tag<T> d{};

  Lanes& a(int i, int j) { return a_[i + j * m_]; }

  /// `second` is where the group's second matrix starts. Lanes past the end repeat the last one.
  void load(Lanes* to, int count, const std::byte* first, const std::byte* second) {
    for (int i = 0; i < count; i += width) {
      Lanes block[width];
      for (int lane = 0; lane < width; ++lane) {
        const std::byte* own = first + std::min(lane, count_ - 1) * (second - first);
        block[lane] = load_lanes(d, reinterpret_cast<const T*>(own) + i, count - i);
      }
      transpose_square(d, block);
      std::copy_n(block, width, to + i);
    }
  }

  void load_second(int count) {
    load(b_, count, operands_.input(1, first_), operands_.input(1, first_ + 1));
  }

  void store(const Lanes* from, int count, std::size_t output) {
    T* to = reinterpret_cast<T*>(operands_.output(output, first_));
    for (int i = 0; i < count; i += width) {
      Lanes block[width];
      for (int k = 0; k < width; ++k) block[k] = from[std::min(i + k, count - 1)];
      transpose_square(d, block);
      for (int lane = 0; lane < count_; ++lane)
        store_lanes(block[lane], d, to + lane * count + i, count - i);
    }
  }

  void store_pivots() {
    const int steps = std::min(m_, n_);
    int* to = reinterpret_cast<int*>(operands_.output(1, first_));
    for (int k = 0; k < steps; ++k) {
      T rows[width];
      hn::StoreU(b_[k], d, rows);
      for (int lane = 0; lane < count_; ++lane)
        to[lane * steps + k] = static_cast<int>(rows[lane]) + 1;
    }
  }

  static Lanes or_one(Lanes x) { return hn::IfThenElse(x == hn::Zero(d), splat(T{1}), x); }

  /// Takes a multiple of column k from column j, below row k.
  void subtract(int j, int k, Lanes multiple) {
    Lanes* to = &a(0, j);
    const Lanes* from = &a(0, k);
    const int end = m_;
    for (int i = k + 1; i < end; ++i) to[i] = hn::NegMulAdd(from[i], multiple, to[i]);
  }

  /// Exchanges row k with each lane's row of `b_[k]`.
  void exchange_rows(int k) {
    const Lanes rows = b_[k];
    const int end = m_;
    for (int j = 0; j < n_; ++j) {
      Lanes* column = &a(0, j);
      const Lanes top = column[k];
      Lanes chosen = top;
      Lanes row = splat(T(k));
      for (int i = k + 1; i < end; ++i) {
        row = row + splat(T{1});
        chosen = hn::IfThenElse(rows == row, column[i], chosen);
        column[i] = hn::IfThenElse(rows == row, top, column[i]);
      }
      column[k] = chosen;
    }
  }

  void eliminate(int k) {
    Lanes largest = hn::Abs(a(k, k));
    b_[k] = splat(T(k));
    for (int i = k + 1; i < m_; ++i) {
      const Lanes size = hn::Abs(a(i, k));
      b_[k] = hn::IfThenElse(size > largest, splat(T(i)), b_[k]);
      largest = hn::IfThenElse(size > largest, size, largest);
    }
    exchange_rows(k);
    const Lanes pivot = or_one(a(k, k));
    for (int i = k + 1; i < m_; ++i) a(i, k) = a(i, k) / pivot;
    for (int j = k + 1; j < n_; ++j) subtract(j, k, a(k, j));
  }

  void cholesky(int row_step, int column_step) {
    for (int j = 0; j < n_; ++j) {
      const Lanes* row_j = a_ + j * row_step;
      for (int i = j; i < n_; ++i) {
        Lanes* row_i = a_ + i * row_step;
        const int end = j * column_step;
        Lanes rest = row_i[end];
        for (int k = 0; k < end; k += column_step) rest = hn::NegMulAdd(row_i[k], row_j[k], rest);
        row_i[end] = i == j ? hn::Sqrt(rest) : rest / row_j[end];
      }
    }
  }

  /// `a_` has the right-hand sides by rows, and `b_` the triangle.
  void substitute(const Factorization& what) {
    const bool is_lower = what.is_lower != what.is_transposed;
    const int column_step = what.is_transposed ? 1 : n_;
    for (int step = 0; step < n_; ++step) {
      const int i = is_lower ? step : n_ - 1 - step;
      const Lanes* row = b_ + (what.is_transposed ? i * n_ : i);
      for (int j = 0; j < m_; ++j) {
        Lanes rest = a(j, i);
        for (int k = is_lower ? 0 : i + 1; k < (is_lower ? i : n_); ++k)
          rest = hn::NegMulAdd(row[k * column_step], a(j, k), rest);
        a(j, i) = what.has_unit_diagonal ? rest : rest / row[i * column_step];
      }
    }
  }

  void apply_reflection(int k) {
    for (int j = k + 1; j < n_; ++j) {
      Lanes along = a(k, j);
      for (int i = k + 1; i < m_; ++i) along = hn::MulAdd(a(i, k), a(i, j), along);
      along = along * b_[k];
      a(k, j) = a(k, j) - along;
      subtract(j, k, along);
    }
  }

  void reflect(int k) {
    Lanes unit = hn::Zero(d);
    for (int i = k; i < m_; ++i)
      unit = hn::IfThenElse(hn::Abs(a(i, k)) > unit, hn::Abs(a(i, k)), unit);
    unit = or_one(unit);
    Lanes below = hn::Zero(d);
    for (int i = k + 1; i < m_; ++i) {
      a(i, k) = a(i, k) / unit;
      below = hn::MulAdd(a(i, k), a(i, k), below);
    }
    const Lanes head = a(k, k) / unit;
    const Lanes size = hn::Sqrt(hn::MulAdd(head, head, below));
    const Lanes length = hn::IfThenElse(head < hn::Zero(d), size, hn::Neg(size));
    const auto is_done = below == hn::Zero(d);
    b_[k] = hn::IfThenZeroElse(is_done, (length - head) / length);
    a(k, k) = hn::IfThenElse(is_done, a(k, k), length * unit);
    const Lanes divisor = or_one(head - length);
    for (int i = k + 1; i < m_; ++i) a(i, k) = a(i, k) / divisor;
    apply_reflection(k);
  }

  void expand(int count) {
    for (int k = n_ - 1; k >= 0; --k) {
      if (k >= count) b_[k] = hn::Zero(d);
      if (k < count) apply_reflection(k);
      for (int i = 0; i < m_; ++i)
        a(i, k) = i > k && k < count ? hn::Neg(b_[k]) * a(i, k) : hn::Zero(d);
      a(k, k) = splat(T{1}) - b_[k];
    }
  }

  const FactorizationOperands& operands_;
  int m_;
  int n_;
  int64_t first_;
  int count_;
  Lanes a_[largest_interleaved * largest_interleaved];
  Lanes b_[largest_interleaved * largest_interleaved];
};

template <class T>
void factor_groups(const Factorization& what, const FactorizationOperands& operands, int64_t begin,
                   int64_t end) {
  for (int64_t first = begin; first < end; first += Group<T>::width)
    Group<T>(operands, first, end).run(what);
}

void factor_range(const Factorization& what, const FactorizationOperands& operands, int64_t begin,
                  int64_t end) {
  if (operands.dtype == float32) return factor_groups<float>(what, operands, begin, end);
  factor_groups<double>(what, operands, begin, end);
}

}  // namespace
}  // namespace plait::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::detail::cpu {

HWY_EXPORT(factor_range);

void factor_interleaved(const Factorization& what, const FactorizationOperands& operands,
                        std::int64_t begin, std::int64_t end) {
  HWY_DYNAMIC_DISPATCH(factor_range)(what, operands, begin, end);
}

}  // namespace plait::detail::cpu
#endif
