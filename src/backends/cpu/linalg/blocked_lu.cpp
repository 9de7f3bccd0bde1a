// Right-looking blocked LU with partial pivoting and look-ahead: the next panel is factored while
// the rest of the trailing matrix is updated. In LAPACK's own getrf, the other threads wait for it.

#include "backends/cpu/linalg/blocked_lu.hpp"

#include "backends/cpu/linalg/column_major.hpp"

namespace plait::detail::cpu {
namespace {

using std::int64_t;

constexpr int64_t least_blocked_lu = 192;
/// Past this size, LAPACK's wider panels gain more than its waiting threads lose.
constexpr int64_t largest_blocked_lu = 2048;

template <class T>
class BlockedLu {
 public:
  BlockedLu(const Factorization& what, const FactorizationOperands& operands, int64_t entry)
      : workspace_(what, operands, entry),
        m_(operands.rows),
        n_(operands.columns),
        a_(reinterpret_cast<T*>(operands.output(0, entry))),
        pivots_(reinterpret_cast<int*>(operands.output(1, entry))),
        status_(operands.status(entry)) {}

  void run() const {
    *status_ = 0;
    factor_panel(0);
    for (int64_t k = 0; k < pivot_count_; k += panel_) {
      const int64_t next = k + panel_width(k);
      parallel_tasks(ceil_div(n_ - next, panel_), [&](int64_t i) {
        const int64_t column = next + i * panel_;
        update(k, column, std::min(panel_, n_ - column));
        if (i == 0 && next < pivot_count_) factor_panel(next);
      });
    }
    // Each panel of L still needs the row exchanges of the panels after it.
    parallel_tasks((pivot_count_ - 1) / panel_, [&](int64_t i) {
      laswp_(panel_, at(0, i * panel_), m_, (i + 1) * panel_ + 1, pivot_count_, pivots_, 1);
    });
  }

 private:
  /// The width of the panel that starts at column k.
  int64_t panel_width(int64_t k) const { return std::min(panel_, pivot_count_ - k); }
  T* at(int64_t row, int64_t column) const { return a_ + column * m_ + row; }

  void factor_panel(int64_t k) const {
    int info = 0;
    getrf_(m_ - k, panel_width(k), at(k, k), m_, pivots_ + k, &info);
    for (int64_t j = k; j < k + panel_width(k); ++j) pivots_[j] += static_cast<int>(k);
    if (*status_ == 0 && info != 0) *status_ = static_cast<int>(k) + info;
  }

  /// Applies the panel at column k to `width` columns of the trailing matrix.
  void update(int64_t k, int64_t column, int64_t width) const {
    const T one = 1;
    const int64_t depth = panel_width(k);
    const int64_t below = k + depth;
    laswp_(width, at(0, column), m_, k + 1, below, pivots_, 1);
    trsm_('L', 'L', 'N', 'U', depth, width, &one, at(k, k), m_, at(k, column), m_);
    const ColumnMajor<T> negated = negated_.block(0, column, depth, width);
    for (int64_t j = 0; j < width; ++j)
      std::transform(at(k, column + j), at(below, column + j), negated.at(0, j), std::negate());
    const ColumnMajor<T> a{a_, m_, n_, m_};
    workspace_.multiply(a.block(below, column, m_ - below, width),
                        a.block(below, k, m_ - below, depth), negated, true);
  }

  Workspace<T> workspace_;
  decltype(workspace_.getrf()) getrf_ = workspace_.getrf();
  decltype(workspace_.laswp()) laswp_ = workspace_.laswp();
  decltype(workspace_.trsm()) trsm_ = workspace_.trsm();
  int64_t m_;
  int64_t n_;
  int64_t pivot_count_ = std::min(m_, n_);
  int64_t panel_ = panel_width_for(pivot_count_, 48);
  T* a_;
  int* pivots_;
  int* status_;
  /// The rows of U that belong to a panel.
  ColumnMajor<T> negated_ = workspace_.matrix(panel_, n_);
};

}  // namespace

bool suits_blocked_lu(const Factorization& what, const FactorizationOperands& operands) {
  return what.method == Factorization::Method::lu && operands.count < thread_count() &&
         std::min(operands.rows, operands.columns) > least_blocked_lu &&
         std::max(operands.rows, operands.columns) <= largest_blocked_lu;
}

void blocked_lu(const Factorization& what, const FactorizationOperands& operands) {
  const BlasThreads threads(1, what.function());
  visit_lapack_type(operands.dtype, [&]<class T>(std::type_identity<T>) {
    for (int64_t entry = 0; entry < operands.count; ++entry)
      BlockedLu<T>(what, operands, entry).run();
  });
}

}  // namespace plait::detail::cpu
