#pragma once

// Householder reflections in the compact WY representation: the product of a panel of them is
// I - V T Vᴴ. Plait's threads share the work, in pieces that depend on the sizes alone.

#include "backends/cpu/linalg/column_major.hpp"

namespace plait::detail::cpu {

/// Q, the product of the reflections whose vectors lie below a matrix's diagonal.
template <class T>
class Reflectors {
  using int64_t = std::int64_t;

 public:
  /// From the vectors, one in each column, and their scales. What lies above them is overwritten.
  Reflectors(Workspace<T>& workspace, ColumnMajor<T> vectors, const T* tau, int64_t panel)
      : Reflectors(workspace, vectors, panel) {
    parallel_tasks(ceil_div(count_, panel_), [&, larft = workspace.larft()](int64_t i) {
      const int64_t k = i * panel_;
      larft('F', 'C', vectors.rows - k, width_at(k), vectors.at(k, k), vectors.step, tau + k,
            triangle_at(k).data, panel_);
      finish_panel(k);
    });
  }

  /// Factors a = Q R in place, but for the blocks that `write_diagonal` has. It looks ahead: the
  /// next panel is factored while the rest of the trailing matrix is updated. The panels of
  /// LAPACK's own geqrf are too narrow for a fast GEMM, and its threads wait while one of them
  /// factors a panel.
  static Reflectors of_qr(Workspace<T>& workspace, ColumnMajor<T> a) {
    Reflectors q(workspace, a, panel_width_for(std::min(a.rows, a.columns), 32));
    q.diagonal_ = workspace.matrix(q.panel_, q.count_);
    const auto factor_panel = [&, geqrt3 = workspace.geqrt3()](int64_t k) {
      const int64_t width = q.width_at(k);
      int info = 0;
      geqrt3(a.rows - k, width, a.at(k, k), a.step, q.triangle_at(k).data, q.panel_, &info);
      q.diagonal_.block(0, k, width, width).assign(a.block(k, k, width, width));
      q.finish_panel(k);
    };
    T* work = workspace.vector(2 * a.columns * q.panel_);
    factor_panel(0);
    for (int64_t k = 0; k < q.count_; k += q.panel_) {
      const int64_t next = k + q.width_at(k);
      parallel_tasks(ceil_div(a.columns - next, q.panel_), [&](int64_t i) {
        const int64_t j = next + i * q.panel_;
        q.apply(k, true, a.block(k, j, a.rows - k, std::min(q.panel_, a.columns - j)),
                work + 2 * j * q.panel_);
        if (i == 0 && next < q.count_) factor_panel(next);
      });
    }
    return q;
  }

  /// After `of_qr`, writes what R has on and above the diagonal within each panel.
  void write_diagonal(ColumnMajor<T> r) const {
    for (int64_t j = 0; j < count_; ++j)
      std::copy_n(diagonal_.at(0, j), j % panel_ + 1, r.at(j - j % panel_, j));
  }

  T tau(int64_t k) const { return -triangles_[k * panel_ + k % panel_]; }

  /// c = Q c. If c is upper triangular, each column is spared the panels that meet only zeros.
  void multiply(ColumnMajor<T> c, bool is_triangular = false) const {
    T* work = workspace_.vector(2 * c.columns * panel_);
    const int64_t strips = ceil_div(c.columns, panel_);
    // The last strips may need the most panels, so they start first.
    parallel_tasks(strips, [&](int64_t i) {
      const int64_t j = (strips - 1 - i) * panel_, width = std::min(panel_, c.columns - j);
      const int64_t needed = is_triangular ? std::min(j + width, count_) : count_;
      for (int64_t k = (needed - 1) / panel_ * panel_; k >= 0; k -= panel_)
        apply(k, false, c.block(k, j, c.rows - k, width), work + 2 * j * panel_);
    });
  }

 private:
  Reflectors(Workspace<T>& workspace, ColumnMajor<T> vectors, int64_t panel)
      : workspace_(workspace),
        vectors_(vectors),
        panel_(panel),
        triangles_(workspace.vector(count_ * panel)) {}

  int64_t width_at(int64_t k) const { return std::min(panel_, count_ - k); }
  ColumnMajor<T> triangle_at(int64_t k) const {
    return {triangles_ + k * panel_, width_at(k), width_at(k), panel_};
  }

  /// Spells out the ones and zeros of V and T, which LAPACK only implies, and negates T.
  void finish_panel(int64_t k) const {
    const ColumnMajor<T> t = triangle_at(k);
    for (int64_t j = 0; j < t.columns; ++j) {
      *std::fill_n(vectors_.at(k, k + j), j, T{0}) = 1;
      for (int64_t i = 0; i < t.rows; ++i) *t.at(i, j) = i <= j ? -*t.at(i, j) : T{0};
    }
  }

  /// Multiplies c from the left by the panel that starts at column k, or by its adjoint.
  void apply(int64_t k, bool is_adjoint, ColumnMajor<T> c, T* work) const {
    const ColumnMajor<T> v = vectors_.block(k, k, c.rows, width_at(k));
    const ColumnMajor<T> along{work, v.columns, c.columns, panel_};
    const ColumnMajor<T> turned{along.at(0, c.columns), v.columns, c.columns, panel_};
    workspace_.multiply(along, v.adjoint(), c);
    workspace_.multiply(turned, {triangle_at(k), is_adjoint}, along);
    workspace_.multiply(c, v, turned, true);
  }

  Workspace<T>& workspace_;
  ColumnMajor<T> vectors_;
  int64_t count_ = std::min(vectors_.rows, vectors_.columns);
  int64_t panel_;
  /// The panels' negated Ts, side by side.
  T* triangles_;
  ColumnMajor<T> diagonal_;
};

}  // namespace plait::detail::cpu
