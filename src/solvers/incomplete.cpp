// Incomplete factorizations, row by row. An entry of the matrix has level 0, and fill has one more
// than the sum of the two levels that made it.

#include <queue>

#include "platform/interrupt.hpp"
#include "solvers/inverse.hpp"

namespace plait {
namespace detail::solvers {
namespace {

template <class T>
class Incomplete {
 public:
  Incomplete(const HostMatrix<T>& a, const IncompleteOptions& options, const char* function,
             bool is_cholesky)
      : options_(options), row_(a.width), levels_(a.width, absent) {
    factors.lower = factors.upper = HostMatrix<T>(a.width);
    for (int32_t i = 0; i < a.height(); ++i) {
      check_for_interrupt();
      add(i, i, options.shift, 0);
      for (const int64_t at : a.row(i)) add(i, a.columns[at], a.values[at], 0);
      const double least = options.drop_tol * a.largest_in_row(i);
      eliminate(i, least);
      const T pivot = is_cholesky ? std::real(row_[i]) : row_[i];
      if (!is_finite_number(pivot) || pivot == T(0) || (is_cholesky && std::real(pivot) < 0)) {
        fail<LinAlgError>(function, "the pivot in row ", i, " is ", pivot,
                          "; a larger shift may help");
      }
      store(i, pivot, least);
    }
    if (is_cholesky) factors.lower = factors.upper.adjoint();
  }

  HostFactors<T> factors;

 private:
  static constexpr int64_t absent = -1;

  void add(int32_t i, int32_t j, T value, int64_t level) {
    if (levels_[j] != absent) {
      row_[j] += value;
      levels_[j] = std::min(levels_[j], level);
      return;
    }
    row_[j] = value;
    levels_[j] = level;
    if (j < i) {
      left_.push(j);
    } else {
      right_.push_back(j);
    }
  }

  bool is_kept(int32_t j, double least) const {
    return levels_[j] <= options_.level && !(std::abs(row_[j]) < least);
  }

  void eliminate(int32_t i, double least) {
    const HostMatrix<T>& upper = factors.upper;
    while (!left_.empty()) {
      const int32_t k = left_.top();
      left_.pop();
      if (is_kept(k, least)) {
        factors.lower.add(k, row_[k] / factors.diagonal[k]);
        for (const int64_t at : upper.row(k))
          add(i, upper.columns[at], -row_[k] * upper.values[at],
              levels_[k] + upper_levels_[at] + 1);
      }
      levels_[k] = absent;
    }
    factors.lower.end_row();
  }

  void store(int32_t i, T pivot, double least) {
    std::ranges::sort(right_);
    for (const int32_t j : right_) {
      if (j > i && is_kept(j, least)) {
        factors.upper.add(j, row_[j] / pivot);
        upper_levels_.push_back(static_cast<int32_t>(levels_[j]));
      }
      levels_[j] = absent;
    }
    right_.clear();
    factors.upper.end_row();
    factors.diagonal.push_back(pivot);
  }

  IncompleteOptions options_;
  /// The row that is being eliminated, by column.
  std::vector<T> row_;
  std::vector<int64_t> levels_;
  /// Its columns before the diagonal, and the others.
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> left_;
  std::vector<int32_t> right_;
  std::vector<int32_t> upper_levels_;
};

SparseLU incomplete(const SparseMatrix& a, const IncompleteOptions& options, const char* function,
                    bool is_cholesky) {
  check_at_least(options.level, 0, "level", function);
  check_at_least(options.drop_tol, 0, "drop_tol", function);
  if (!std::isfinite(options.shift)) fail<ValueError>(function, "shift is ", options.shift);
  const auto prepare = [=](const SparseMatrix& own) {
    if (is_cholesky && !is_hermitian(detached(own)))
      fail<ValueError>(function, "A must be Hermitian; ilu takes any square matrix");
    return on_host(own, function, [&](const auto& host) {
      const Incomplete found(host, options, function, is_cholesky);
      return prepared_from({found.factors, own.dtype(), own.device(), function}, function);
    });
  };
  return square_inverse<SparseLU>(a, prepare, function);
}

}  // namespace
}  // namespace detail::solvers

namespace sparse::linalg {

SparseLU ilu(const SparseMatrix& a, const IncompleteOptions& options) {
  return detail::solvers::incomplete(a, options, "ilu", false);
}

SparseLU ic(const SparseMatrix& a, const IncompleteOptions& options) {
  return detail::solvers::incomplete(a, options, "ic", true);
}

}  // namespace sparse::linalg
}  // namespace plait
