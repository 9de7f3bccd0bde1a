#include "backends/cpu/linalg/divide_and_conquer.hpp"

#include <atomic>
#include <cmath>
#include <numeric>

namespace plait::detail::cpu {
namespace {

using std::int64_t;

/// Some rows of the matrix, and as many columns.
struct Span {
  int64_t first;
  int64_t size;
};

/// What the two problems share. Indices that LAPACK reads or writes count from 1.
template <class T>
class DivideAndConquer {
 protected:
  /// A task takes this many roots and their vectors.
  static constexpr int64_t strip = 64;

  DivideAndConquer(Workspace<T>& workspace, T* d, T* e, int64_t n)
      : workspace_(workspace), d_(d), e_(e), n_(n) {}

  /// `solve_leaf` returns a status, and leaves ascending values.
  template <class SolveLeaf, class Join>
  const int* conquer(const SolveLeaf& solve_leaf, const Join& join) {
    parallel_tasks(std::ssize(leaves_), [&](int64_t i) {
      if (solve_leaf(leaves_[i]) != 0) has_failed_ = true;
      std::iota(order_ + leaves_[i].first, order_ + leaves_[i].first + leaves_[i].size, 1);
    });
    for (const Span& span : joins_) {
      if (has_failed_) break;
      // The new roots ascend, and the deflated values after them descend.
      const int64_t k = join(span);
      workspace_.lamrg()(k, span.size - k, d_ + span.first, 1, k > 0 ? -1 : 1, order_ + span.first);
    }
    if (has_failed_) return nullptr;
    for (int64_t j = 0; j < n_; ++j) poles_[j] = d_[--order_[j]];
    std::copy_n(poles_, n_, d_);
    return order_;
  }

  template <class Visit>
  static void for_each_strip(int64_t k, const Visit& visit) {
    parallel_tasks(ceil_div(k, strip),
                   [&](int64_t i) { visit(Span{i * strip, std::min(strip, k - i * strip)}); });
  }

  /// `find_root(j)` puts each pole's distance from root j in that column of the gaps, and returns a
  /// status. Then the weights become those for which the roots are exact, by Löwner's formula. Gu
  /// and Eisenstat showed that this makes the vectors orthogonal.
  template <class FindRoot, class Distance>
  void solve_secular(ColumnMajor<T> gaps, const FindRoot& find_root, const Distance& distance) {
    for_each_strip(gaps.columns, [&](Span roots) {
      for (int64_t j = roots.first; j < roots.first + roots.size; ++j) {
        if (find_root(j) != 0) has_failed_ = true;
      }
    });
    for_each_strip(gaps.rows, [&](Span rows) {
      double products[strip];
      std::fill_n(products, rows.size, 1);
      for (int64_t j = 0; j < gaps.columns; ++j) {
        for (int64_t i = rows.first; i < rows.first + rows.size; ++i)
          products[i - rows.first] *=
              *gaps.at(i, j) / (i == j ? 1 : distance(poles_[i], poles_[j]));
      }
      for (int64_t i = 0; i < rows.size; ++i) {
        T& weight = weights_[rows.first + i];
        weight = std::copysign(static_cast<T>(std::sqrt(std::abs(products[i]))), weight);
      }
    });
  }

  /// Normalizes a vector, and puts it in the order in which deflation grouped the halves' vectors.
  void regroup(const T* vector, int64_t k, T* grouped) const {
    const auto square = [](double x) { return x * x; };
    const auto factor = static_cast<T>(
        1 / std::sqrt(std::transform_reduce(vector, vector + k, 0.0, std::plus(), square)));
    for (int64_t i = 0; i < k; ++i) grouped[i] = vector[grouping_[i] - 1] * factor;
  }

  Workspace<T>& workspace_;
  T* d_;
  T* e_;
  int64_t n_;
  std::vector<Span> leaves_;
  /// Each comes after its halves.
  std::vector<Span> joins_;
  std::atomic<bool> has_failed_ = false;
  /// For each solved span, the permutation that sorts its values.
  int* order_ = workspace_.template vector<int>(n_);

  // What deflation leaves for the rest of a join.
  T* poles_ = workspace_.vector(n_);
  T* weights_ = workspace_.vector(n_);
  int* grouping_ = workspace_.template vector<int>(n_);
  /// The sizes of the groups.
  int* counts_ = workspace_.template vector<int>(n_);
  int* indices_ = workspace_.template vector<int>(2 * n_);
};

template <class T>
class TridiagonalSolver : DivideAndConquer<T> {
 public:
  TridiagonalSolver(Workspace<T>& workspace, T* d, T* e, ColumnMajor<T> z)
      : DivideAndConquer<T>(workspace, d, e, z.rows),
        z_(z),
        update_(workspace.vector(z.rows)),
        kept_(workspace.vector(z.rows * z.rows)) {}

  const int* run() {
    z_.assign({});
    tear({0, z_.rows});
    return this->conquer([&](Span leaf) { return solve_leaf(leaf); },
                         [&](Span span) { return join(span); });
  }

 private:
  using Base = DivideAndConquer<T>;
  using Base::workspace_, Base::d_, Base::e_, Base::poles_, Base::weights_, Base::counts_;
  static constexpr int64_t largest_leaf = 24;

  /// Splits the matrix into two and an update of rank one, and so on.
  void tear(Span span) {
    if (span.size <= largest_leaf) return this->leaves_.push_back(span);
    const int64_t half = span.size / 2, middle = span.first + half;
    for (const int64_t i : {middle - 1, middle}) d_[i] -= std::abs(e_[middle - 1]);
    tear({span.first, half});
    tear({middle, span.size - half});
    this->joins_.push_back(span);
  }

  int solve_leaf(Span leaf) const {
    T work[2 * largest_leaf];
    int info = 0;
    steqr_('I', leaf.size, d_ + leaf.first, e_ + leaf.first, z_.at(leaf.first, leaf.first), z_.step,
           work, &info);
    return info;
  }

  /// Returns how many values were not deflated.
  int64_t join(Span span) {
    const int64_t n = span.size, upper = n / 2;
    const ColumnMajor<T> q = z_.block(span.first, span.first, n, n);
    T* d = d_ + span.first;
    for (int64_t j = 0; j < n; ++j) update_[j] = *q.at(j < upper ? upper - 1 : upper, j);
    T rho = e_[span.first + upper - 1];
    int k = 0, info = 0;
    laed2_(&k, n, upper, d, q.data, q.step, this->order_ + span.first, &rho, update_, poles_,
           weights_, kept_, this->indices_, this->grouping_, this->indices_ + n, counts_, &info);
    const auto find_root = [&](int64_t j) {
      int status = 0;
      laed4_(k, j + 1, poles_, weights_, q.at(0, j), &rho, d + j, &status);
      return status;
    };
    this->solve_secular(q.block(0, 0, k, k), find_root, std::minus());
    Base::for_each_strip(k, [&](Span roots) { rotate(q.block(0, roots.first, n, roots.size), k); });
    return k;
  }

  /// Turns gaps into the update's vectors, and multiplies the halves' vectors by them. Of those,
  /// first come the ones with only an upper half, then with both, then with only a lower.
  void rotate(ColumnMajor<T> q, int64_t k) const {
    std::vector<T> memory(k * q.columns);
    const ColumnMajor<T> vectors{memory.data(), k, q.columns, k};
    for (int64_t j = 0; j < q.columns; ++j) {
      // For one or two roots, laed4 gives the vector itself.
      if (k > 2) std::transform(weights_, weights_ + k, q.at(0, j), q.at(0, j), std::divides());
      this->regroup(q.at(0, j), k, vectors.at(0, j));
    }
    const int64_t half = q.rows / 2, rest = q.rows - half;
    const ColumnMajor<T> upper{kept_, half, counts_[0] + counts_[1], half};
    const ColumnMajor<T> lower{upper.at(0, upper.columns), rest, counts_[1] + counts_[2], rest};
    workspace_.multiply(q.block(0, 0, half, q.columns), upper, vectors);
    workspace_.multiply(q.from(half, 0), lower, vectors.from(counts_[0], 0));
  }

  decltype(workspace_.steqr()) steqr_ = workspace_.steqr();
  decltype(workspace_.laed2()) laed2_ = workspace_.laed2();
  decltype(workspace_.laed4()) laed4_ = workspace_.laed4();
  ColumnMajor<T> z_;
  T* update_;
  T* kept_;
};

template <class T>
class BidiagonalSolver : DivideAndConquer<T> {
 public:
  BidiagonalSolver(Workspace<T>& workspace, T* d, T* e, ColumnMajor<T> u, ColumnMajor<T> vt)
      : DivideAndConquer<T>(workspace, d, e, u.rows),
        u_(u),
        vt_(vt),
        kept_u_(workspace.matrix(u.rows, u.rows)),
        kept_vt_(workspace.matrix(u.rows, u.rows)) {}

  const int* run() {
    u_.assign({}, 1);
    vt_.assign({}, 1);
    tear({0, u_.rows});
    return this->conquer([&](Span leaf) { return solve_leaf(leaf); },
                         [&](Span span) { return join(span); });
  }

 private:
  using Base = DivideAndConquer<T>;
  using Base::workspace_, Base::d_, Base::e_, Base::poles_, Base::weights_, Base::counts_;
  static constexpr int64_t largest_leaf = 16;

  /// Splits the matrix at its middle row, and so on.
  void tear(Span span) {
    if (span.size <= largest_leaf) return this->leaves_.push_back(span);
    const int64_t half = span.size / 2;
    tear({span.first, half});
    tear({span.first + half + 1, span.size - half - 1});
    this->joins_.push_back(span);
  }

  /// All but the last rows have one more column.
  int64_t extra_of(Span span) const { return span.first + span.size < u_.rows ? 1 : 0; }

  int solve_leaf(Span leaf) const {
    const auto [first, n] = leaf;
    T work[4 * (largest_leaf + 1)];
    int info = 0;
    lasdq_('U', extra_of(leaf), n, n + extra_of(leaf), n, 0, d_ + first, e_ + first,
           vt_.at(first, first), vt_.step, u_.at(first, first), u_.step, work, 1, work, &info);
    return info;
  }

  /// Returns how many values were not deflated.
  int64_t join(Span span) {
    const int64_t first = span.first, n = span.size, upper = n / 2, m = n + extra_of(span);
    const ColumnMajor<T> u = u_.block(first, first, n, n), vt = vt_.block(first, first, m, m);
    T* d = d_ + first;
    // At a norm of about 1, the squares of the gaps do not underflow.
    T scale = std::max(std::numeric_limits<T>::min(), std::abs(e_[first + upper]));
    for (int64_t i = 0; i < n; ++i) scale = std::max(scale, std::abs(d[i]));
    for (int64_t i = 0; i < n; ++i) d[i] /= scale;
    const T alpha = std::exchange(d[upper], T{0}), beta = e_[first + upper] / scale;
    int k = 0, info = 0;
    lasd2_(upper, n - upper - 1, m - n, &k, d, weights_, &alpha, &beta, u.data, u.step, vt.data,
           vt.step, poles_, kept_u_.data, kept_u_.step, kept_vt_.data, kept_vt_.step,
           this->indices_, this->indices_ + n, this->grouping_, this->order_ + first, counts_,
           &info);
    this->grouping_[0] = 1;
    k == 1 ? solve_one(d, u) : solve_many(d, u.block(0, 0, k, k), vt);
    Base::for_each_strip(k, [&](Span roots) {
      rotate(u.block(0, roots.first, n, roots.size), vt.block(roots.first, 0, roots.size, m), k);
    });
    for (int64_t i = 0; i < n; ++i) d[i] *= scale;
    return k;
  }

  void solve_one(T* d, ColumnMajor<T> gaps) const {
    *d = std::abs(*weights_);
    *weights_ = std::copysign(T{1}, *weights_);
    *gaps.data = -1;
  }

  /// The gaps are between squares. As much of `scratch` is overwritten.
  void solve_many(T* d, ColumnMajor<T> gaps, ColumnMajor<T> scratch) {
    const int64_t k = gaps.rows;
    const T rho = std::inner_product(weights_, weights_ + k, weights_, 0.0);
    for (int64_t i = 0; i < k; ++i) weights_[i] /= std::sqrt(rho);
    const auto find_root = [&](int64_t j) {
      int status = 0;
      T* sums = scratch.at(0, j);
      lasd4_(k, j + 1, poles_, weights_, gaps.at(0, j), &rho, d + j, sums, &status);
      std::transform(sums, sums + k, gaps.at(0, j), gaps.at(0, j), std::multiplies());
      return status;
    };
    this->solve_secular(gaps, find_root, [](T a, T b) { return (a - b) * (a + b); });
  }

  /// Turns gaps into the middle matrix's vectors, and multiplies the halves' vectors by them. After
  /// the middle row's own come those with only an upper half, then only a lower, then both.
  void rotate(ColumnMajor<T> u, ColumnMajor<T> vt, int64_t k) const {
    const int64_t count = u.columns, half = u.rows / 2 + 1;
    std::vector<T> memory(2 * k * count);
    const ColumnMajor<T> left{memory.data(), k, count, k}, right{left.at(0, count), k, count, k};
    for (int64_t j = 0; j < count; ++j) {
      T* vector = u.at(0, j);
      std::transform(weights_, weights_ + k, vector, vector, std::divides());
      this->regroup(vector, k, right.at(0, j));
      std::transform(poles_, poles_ + k, vector, vector, std::multiplies());
      *vector = -1;
      this->regroup(vector, k, left.at(0, j));
    }
    const auto multiply = [&](int64_t line, int64_t u_end, int64_t v_end, Span skipped) {
      const int64_t later = skipped.first + skipped.size;
      for (const auto [first, size] : {Span{0, skipped.first}, Span{later, k - later}}) {
        workspace_.multiply(u.block(line, 0, u_end - line, count),
                            kept_u_.block(line, first, u_end - line, size), left.from(first, 0),
                            first > 0);
        workspace_.multiply(vt.block(0, line, count, v_end - line),
                            right.block(first, 0, size, count).adjoint(),
                            kept_vt_.from(first, line), first > 0);
      }
    };
    multiply(0, half, half, {1 + counts_[0], counts_[1]});
    multiply(half, u.rows, vt.columns, {1, counts_[0]});
  }

  decltype(workspace_.lasdq()) lasdq_ = workspace_.lasdq();
  decltype(workspace_.lasd2()) lasd2_ = workspace_.lasd2();
  decltype(workspace_.lasd4()) lasd4_ = workspace_.lasd4();
  ColumnMajor<T> u_;
  ColumnMajor<T> vt_;
  ColumnMajor<T> kept_u_;
  ColumnMajor<T> kept_vt_;
};

}  // namespace

template <class T>
const int* solve_tridiagonal(Workspace<T>& workspace, T* d, T* e, ColumnMajor<T> z) {
  return TridiagonalSolver<T>(workspace, d, e, z).run();
}

template <class T>
const int* solve_bidiagonal(Workspace<T>& workspace, T* d, T* e, ColumnMajor<T> u,
                            ColumnMajor<T> vt) {
  return BidiagonalSolver<T>(workspace, d, e, u, vt).run();
}

template const int* solve_tridiagonal(Workspace<float>&, float*, float*, ColumnMajor<float>);
template const int* solve_tridiagonal(Workspace<double>&, double*, double*, ColumnMajor<double>);
template const int* solve_bidiagonal(Workspace<float>&, float*, float*, ColumnMajor<float>,
                                     ColumnMajor<float>);
template const int* solve_bidiagonal(Workspace<double>&, double*, double*, ColumnMajor<double>,
                                     ColumnMajor<double>);

}  // namespace plait::detail::cpu
