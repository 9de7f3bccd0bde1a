// Left-looking LU with threshold pivoting, after Gilbert and Peierls. Neighbouring columns of L
// with one pattern are a *supernode*, which is stored densely and updates a column in one go. The
// search for a column's pattern is pruned as by Eisenstat and Liu.

#include <utility>

#include "solvers/inverse.hpp"

#include "platform/interrupt.hpp"

namespace plait {
namespace detail::solvers {
namespace {

constexpr double symmetric_threshold = 0.01;

template <class T>
struct Supernode {
  const T* column(int32_t k) const { return values.data() + k * rows.size(); }

  int32_t first_column;
  int32_t width = 0;
  /// Rows of the matrix: the pivots of the columns, and then those below them.
  std::vector<int32_t> rows{};
  /// Column by column. Only what is below the diagonal is used.
  std::vector<T> values{};
  /// The rows below that a search must follow.
  std::vector<int32_t> links{};
  bool is_pruned = false;
  /// The last column that reached it, and its own first column that is needed there.
  int32_t reached_by = -1;
  int32_t entry = 0;
};

/// y -= `Count` columns times their weights, in `Rows` rows.
template <int Count, int Rows, class T>
inline void subtract_tile(T* y, const T* columns, int64_t stride,
                          const std::array<T, Count>& weights) {
  std::array<T, Rows> rest;
#pragma GCC unroll 4
  for (int i = 0; i < Rows; ++i) rest[i] = y[i];
#pragma GCC unroll 8
  for (int k = 0; k < Count; ++k) {
#pragma GCC unroll 4
    for (int i = 0; i < Rows; ++i) rest[i] -= columns[k * stride + i] * weights[k];
  }
#pragma GCC unroll 4
  for (int i = 0; i < Rows; ++i) y[i] = rest[i];
}

/// Forward substitution in y, by the supernode's columns from k on, `Count` at a time.
template <int Count, class T>
void substitute(const Supernode<T>& node, int32_t k, T* y) {
  const int64_t height = std::ssize(node.rows);
  for (; k + Count <= node.width; k += Count) {
    const T* columns = node.column(k);
    std::array<T, Count> weights;
    for (int c = 0; c < Count; ++c) {
      weights[c] = y[k + c];
      for (int i = k + c + 1; i < k + Count; ++i) y[i] -= columns[c * height + i] * weights[c];
    }
    int64_t i = k + Count;
    for (; i + 4 <= height; i += 4) subtract_tile<Count, 4>(y + i, columns + i, height, weights);
    for (; i < height; ++i) subtract_tile<Count, 1>(y + i, columns + i, height, weights);
  }
  if constexpr (Count > 1) substitute<Count / 2>(node, k, y);
}

template <class T>
class Elimination {
 public:
  Elimination(const HostMatrix<T>& a, const Ordering& order, double threshold, const char* function)
      : threshold_(threshold),
        x_(a.width),
        work_(a.width),
        steps_(a.width, -1),
        seen_by_(a.width, -1),
        upper_columns_(a.width) {
    for (int32_t i = 0; i < a.height(); ++i) row_sizes_.push_back(a.largest_in_row(i));
    const HostMatrix<T> by_columns = a.transposed();
    factors_.columns = order;
    for (const int32_t column : order) {
      check_for_interrupt();
      for (const int64_t at : by_columns.row(column)) {
        x_[by_columns.columns[at]] = by_columns.values[at];
        reach(by_columns.columns[at]);
      }
      // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
      for (std::size_t i = 0; i < reached_.size(); ++i) {
        for (const int32_t row : supernodes_[reached_[i]].links) reach(row);
      }
      std::ranges::sort(reached_);
      for (const int32_t s : reached_) update_by(supernodes_[s]);
      upper_columns_.end_row();
      const int32_t pivot = choose_pivot(column);
      if (pivot < 0) fail<LinAlgError>(function, "the matrix is singular, at column ", column);
      store(pivot);
    }
  }

  HostFactors<T> finish() && {
    factors_.upper = std::exchange(upper_columns_, {}).transposed();
    HostMatrix<T> lower_columns(step());
    std::size_t room = 0;
    for (const Supernode<T>& node : supernodes_) room += node.values.size();
    lower_columns.columns.reserve(room);
    lower_columns.values.reserve(room);
    for (Supernode<T>& node : supernodes_) {
      for (int32_t k = 0; k < node.width; ++k) {
        for (std::size_t i = k + 1; i < node.rows.size(); ++i)
          lower_columns.add(steps_[node.rows[i]], node.column(k)[i]);
        lower_columns.end_row();
      }
      node = {0};
    }
    factors_.lower = lower_columns.transposed();
    return std::move(factors_);
  }

 private:
  static constexpr int32_t widest = 128;

  /// The number of the column that is being made.
  int32_t step() const { return static_cast<int32_t>(factors_.rows.size()); }

  /// Notes that the column has an entry in this row.
  void reach(int32_t row) {
    if (std::exchange(seen_by_[row], step()) == step()) return;
    if (steps_[row] < 0) return candidates_.push_back(row);
    Supernode<T>& node = supernodes_[owners_[steps_[row]]];
    const int32_t entry = steps_[row] - node.first_column;
    if (std::exchange(node.reached_by, step()) == step()) {
      node.entry = std::min(node.entry, entry);
    } else {
      node.entry = entry;
      reached_.push_back(owners_[steps_[row]]);
    }
  }

  /// Finishes the entries of U in the supernode's rows, and subtracts their share from the rest.
  void update_by(const Supernode<T>& node) {
    const int64_t height = std::ssize(node.rows);
    T* y = work_.data();
    for (int32_t k = node.entry; k < node.width; ++k) y[k] = std::exchange(x_[node.rows[k]], 0);
    std::fill(y + node.width, y + height, T(0));
    substitute<8>(node, node.entry, y);
    for (int64_t i = node.width; i < height; ++i) x_[node.rows[i]] += y[i];
    for (int32_t k = node.entry; k < node.width; ++k) {
      const int32_t row = node.first_column + k;
      upper_columns_.add(row, y[k] / factors_.diagonal[row]);
    }
  }

  /// -1 if there is none.
  int32_t choose_pivot(int32_t diagonal) const {
    const auto merit = [&](int32_t row) { return std::abs(x_[row]) / row_sizes_[row]; };
    int32_t best = -1;
    double most = 0;
    for (const int32_t row : candidates_) {
      if (const double own = merit(row); own > most) std::tie(best, most) = std::pair(row, own);
    }
    const bool is_candidate = steps_[diagonal] < 0 && x_[diagonal] != T(0);
    return is_candidate && merit(diagonal) >= threshold_ * most ? diagonal : best;
  }

  /// The supernode that the column joins or starts, with the pivot as its next row.
  Supernode<T>& supernode_for(int32_t pivot) {
    // A column has all the lower rows of a supernode that it reaches, so counting them is enough.
    const bool joins = !reached_.empty() && reached_.back() == std::ssize(supernodes_) - 1 &&
                       supernodes_.back().links.size() == candidates_.size() &&
                       supernodes_.back().width < widest;
    if (!joins) supernodes_.push_back({step(), 0, candidates_});
    Supernode<T>& node = supernodes_.back();
    const int64_t at = std::ranges::find(node.rows, pivot) - node.rows.begin();
    std::swap(node.rows[at], node.rows[node.width]);
    for (std::size_t start = 0; start < node.values.size(); start += node.rows.size())
      std::swap(node.values[start + at], node.values[start + node.width]);
    return node;
  }

  void store(int32_t pivot) {
    Supernode<T>& node = supernode_for(pivot);
    const T divisor = x_[pivot];
    node.values.resize(node.values.size() + node.rows.size());
    T* column = node.values.data() + node.width * node.rows.size();
    for (std::size_t i = node.width; i < node.rows.size(); ++i)
      column[i] = std::exchange(x_[node.rows[i]], 0) / divisor;
    node.links.assign(node.rows.begin() + ++node.width, node.rows.end());
    steps_[pivot] = step();
    owners_.push_back(static_cast<int32_t>(supernodes_.size() - 1));
    factors_.rows.push_back(pivot);
    factors_.diagonal.push_back(divisor);

    // A search that follows the pivot finds the later rows through this column.
    for (const int32_t s : reached_) {
      Supernode<T>& earlier = supernodes_[s];
      if (earlier.is_pruned || std::ranges::find(earlier.links, pivot) == earlier.links.end())
        continue;
      std::erase_if(earlier.links, [&](int32_t row) { return steps_[row] < 0; });
      earlier.is_pruned = true;
    }
    reached_.clear();
    candidates_.clear();
  }

  double threshold_;
  std::vector<double> row_sizes_;
  /// The column, by row of the matrix. It is zero between columns.
  std::vector<T> x_;
  std::vector<T> work_;
  /// For each row: the column whose pivot it is or -1, and the last column that had it.
  std::vector<int32_t> steps_;
  std::vector<int32_t> seen_by_;
  /// For each column so far, its supernode.
  std::vector<int32_t> owners_;
  std::vector<Supernode<T>> supernodes_;
  /// The supernodes that update the column, and its rows that are no pivot yet.
  std::vector<int32_t> reached_;
  std::vector<int32_t> candidates_;
  HostMatrix<T> upper_columns_;
  HostFactors<T> factors_;
};

/// Whether pivots will mostly lie on the diagonal of a pattern that is mostly symmetric.
template <class T>
bool suits_amd(const HostMatrix<T>& a) {
  const std::vector<T> diagonal = a.diagonal();
  int64_t good_pivots = 0;
  int64_t mirrored = 0;
  for (int32_t i = 0; i < a.height(); ++i) {
    good_pivots += std::abs(diagonal[i]) > symmetric_threshold * a.largest_in_row(i);
    for (const int64_t at : a.row(i)) {
      const int32_t j = a.columns[at];
      mirrored += j != i && std::binary_search(a.columns.begin() + a.starts[j],
                                               a.columns.begin() + a.starts[j + 1], i);
    }
  }
  return good_pivots >= 0.9 * a.height() && 2 * mirrored >= a.nnz() - a.height();
}

/// Factors matrices of one pattern, in the order that it chose for the first.
class Factorizer {
 public:
  Factorizer(const LuOptions& options, const char* function)
      : method_(options.permc_spec), threshold_(options.diag_pivot_thresh), function_(function) {
    if (method_ != "AUTO" && method_ != "AMD" && method_ != "COLAMD" && method_ != "NATURAL") {
      fail<ValueError>(function, "permc_spec must be AUTO, AMD, COLAMD or NATURAL, but is \"",
                       method_, '"');
    }
    check_fraction(threshold_.value_or(0), "diag_pivot_thresh", function);
  }

  Factors operator()(const SparseMatrix& matrix) {
    return on_host(matrix, function_, [&](const auto& a) {
      if (order_.empty()) {
        if (method_ == "AUTO") method_ = suits_amd(a) ? "AMD" : "COLAMD";
        order_ = method_ == "AMD"      ? amd_order(a, function_)
                 : method_ == "COLAMD" ? colamd_order(a, function_)
                                       : natural_order(a.width);
      }
      const double threshold = threshold_.value_or(method_ == "AMD" ? symmetric_threshold : 1);
      return Factors(Elimination(a, order_, threshold, function_).finish(), matrix.dtype(),
                     matrix.device(), function_);
    });
  }

 private:
  std::string method_;
  std::optional<double> threshold_;
  const char* function_;
  Ordering order_;
};

}  // namespace
}  // namespace detail::solvers

namespace sparse::linalg {

using namespace detail::solvers;

SparseLU splu(const SparseMatrix& a, const LuOptions& options) {
  const auto prepare = [factor = Factorizer(options, "splu")](const SparseMatrix& own) mutable {
    return prepared_from(factor(own), "splu", products_of(own));
  };
  return square_inverse<SparseLU>(a, prepare, "splu");
}

Tensor spsolve(const SparseMatrix& a, const Tensor& b, const LuOptions& options) {
  static constexpr const char* function = "spsolve";
  const auto prepare = [&](const SparseMatrix& own) -> Prepared {
    const Factors factors = Factorizer(options, function)(own);
    const auto refined = [factors, own](const Tensor& right, bool is_adjoint) {
      const Tensor x = factors.solve(right, is_adjoint);
      const Tensor rest = right - matmul(is_adjoint ? adjoint(own) : own, x);
      return x + factors.solve(rest, is_adjoint);
    };
    return {LinearSystem{function, refined, products_of(own)}, factors.nnz()};
  };
  return square_inverse(promoted_for(a, b, function), prepare, function).solve(b);
}

}  // namespace sparse::linalg
}  // namespace plait
