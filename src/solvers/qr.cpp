// Multifrontal QR by Householder's reflections, with Heath's treatment of dependent columns. Q is
// far larger than R, and is not kept: least squares come from the seminormal equations, which a few
// steps of refinement make as accurate.

#include <utility>

#include "platform/interrupt.hpp"
#include "solvers/inverse.hpp"

namespace plait {
namespace detail::solvers {
namespace {

constexpr int refinements = 3;

/// Dense rows over some ascending columns. Each row is zero before its *lead*, and leads ascend.
template <class T>
struct Front {
  int64_t width() const { return std::ssize(columns); }
  int64_t height() const { return std::ssize(leads); }
  T* row(int64_t i) { return values.data() + i * width(); }

  /// Makes the leads differ, and drops the rows that become zero.
  void triangularize() {
    std::vector<T> sums(width());
    int64_t next = 0;
    int64_t end = 0;
    for (int64_t k = 0; k < width() && next < height(); ++k) {
      check_for_interrupt();
      while (end < height() && leads[end] <= k) ++end;
      if (reflect(next, end, k, sums.data())) leads[next++] = k;
    }
    leads.resize(next);
    values.resize(next * width());
    values.shrink_to_fit();
  }

  /// Gathers column k of some rows in the first, unless it is zero. Then it returns false.
  bool reflect(int64_t first, int64_t end, int64_t k, T* sums) {
    double squared = 0;
    for (int64_t i = first; i < end; ++i) squared += std::norm(row(i)[k]);
    // The matrix's columns have length 1, so less is far below rounding.
    if (squared < 1e-200) return false;
    if (end == first + 1) return true;
    const double length = std::sqrt(squared);
    const T top = row(first)[k];
    const T result = top == T(0) ? T(-length) : -top / std::abs(top) * length;
    const double scale = 1 / (squared + length * std::abs(top));
    row(first)[k] -= result;
    std::fill(sums + k, sums + width(), T(0));
    for (int64_t i = first; i < end; ++i) add_scaled(sums, conjugated(row(i)[k]), row(i), k + 1);
    for (int64_t i = first; i < end; ++i) add_scaled(row(i), -scale * row(i)[k], sums, k + 1);
    row(first)[k] = result;
    return true;
  }

  void add_scaled(T* __restrict y, T factor, const T* __restrict x, int64_t from) const {
    for (int64_t j = from; j < width(); ++j) y[j] += factor * x[j];
  }

  std::vector<int32_t> columns;
  std::vector<int64_t> leads;
  std::vector<T> values;
  /// The rows and columns before these have been used.
  int64_t first_row = 0;
  int64_t first_column = 0;
  bool is_triangular = true;
};

/// The triangular front with what is left of the parts' rows. `places` is scratch, by column.
template <class T>
Front<T> merged(std::vector<Front<T>>& parts, std::vector<int64_t>& places) {
  if (parts.size() == 1 && parts[0].is_triangular) return std::move(parts[0]);
  Front<T> whole;
  for (const Front<T>& part : parts) {
    for (const int32_t j : part.columns | std::views::drop(part.first_column)) {
      if (std::exchange(places[j], 0) < 0) whole.columns.push_back(j);
    }
  }
  std::ranges::sort(whole.columns);
  for (int64_t k = 0; k < whole.width(); ++k) places[whole.columns[k]] = k;

  std::vector<std::tuple<int64_t, std::size_t, int64_t>> rows;
  for (std::size_t p = 0; p < parts.size(); ++p) {
    for (int64_t i = parts[p].first_row; i < parts[p].height(); ++i)
      rows.emplace_back(places[parts[p].columns[parts[p].leads[i]]], p, i);
  }
  std::ranges::sort(rows);
  whole.values.resize(rows.size() * whole.width());
  for (const auto& [lead, p, i] : rows) {
    Front<T>& part = parts[p];
    for (int64_t k = part.leads[i]; k < part.width(); ++k)
      whole.row(whole.height())[places[part.columns[k]]] = part.row(i)[k];
    whole.leads.push_back(lead);
  }
  for (const int32_t j : whole.columns) places[j] = -1;
  whole.triangularize();
  return whole;
}

/// For each column of R, a front for each row of A that starts there, with columns of length 1.
template <class T>
std::vector<std::vector<Front<T>>> first_fronts(const HostMatrix<T>& a, const Ordering& order,
                                                const std::vector<double>& lengths) {
  const Ordering places = inverted(order);
  std::vector<std::vector<Front<T>>> fronts(a.width);
  std::vector<std::pair<int32_t, T>> entries;
  for (int32_t i = 0; i < a.height(); ++i) {
    entries.clear();
    for (const int64_t at : a.row(i)) {
      const int32_t j = a.columns[at];
      if (a.values[at] != T(0)) entries.emplace_back(places[j], a.values[at] / lengths[j]);
    }
    if (entries.empty()) continue;
    std::ranges::sort(entries, {}, &std::pair<int32_t, T>::first);
    Front<T>& front = fronts[entries[0].first].emplace_back();
    front.leads = {0};
    for (const auto& [column, value] : entries) {
      front.columns.push_back(column);
      front.values.push_back(value);
    }
  }
  return fronts;
}

/// R, as the factors of Aᴴ @ A. A column that is within `tolerance` of the span of the earlier ones
/// is left out.
template <class T>
HostFactors<T> gram_factors(const HostMatrix<T>& a, const Ordering& order, double tolerance) {
  std::vector<double> lengths(a.width);
  for (int64_t at = 0; at < a.nnz(); ++at)
    lengths[a.columns[at]] = std::hypot(lengths[a.columns[at]], std::abs(a.values[at]));
  std::vector<std::vector<Front<T>>> waiting = first_fronts(a, order, lengths);
  std::vector<int64_t> places(a.width, -1);
  HostFactors<T> factors{{}, std::vector<T>(a.width), HostMatrix<T>(a.width), order, order};
  for (int32_t j = 0; j < a.width; factors.upper.end_row(), ++j) {
    check_for_interrupt();
    std::vector<Front<T>> parts = std::move(waiting[j]);
    Front<T> front = merged(parts, places);
    if (front.first_row == front.height()) continue;
    const int64_t first = front.first_column++;
    if (front.leads[front.first_row] == first) {
      const T* row = front.row(front.first_row);
      if (std::abs(row[first]) > tolerance) {
        const T pivot = row[first] * lengths[order[j]];
        factors.diagonal[j] = std::norm(pivot);
        for (int64_t k = first + 1; k < front.width(); ++k)
          factors.upper.add(front.columns[k], row[k] * lengths[order[front.columns[k]]] / pivot);
        ++front.first_row;
      } else {
        ++front.leads[front.first_row];
        front.is_triangular = false;
      }
    }
    if (front.first_row < front.height() && front.first_column < front.width())
      waiting[front.columns[front.first_column]].push_back(std::move(front));
  }
  factors.lower = factors.upper.adjoint();
  return factors;
}

/// Prepares least squares for matrices of one pattern.
class LeastSquares {
 public:
  explicit LeastSquares(bool reorders) : reorders_(reorders) {}

  Prepared operator()(const SparseMatrix& given) {
    // With elements of about 1, the squares of the pivots stay in range.
    const double largest = largest_magnitude(given);
    const double unit = std::isnormal(largest) ? std::exp2(std::ilogb(largest)) : 1;
    const SparseMatrix a = given / unit;
    const SparseMatrix a_adjoint = adjoint(a);
    bool is_wide = a.shape(0) < a.shape(1);
    Prepared gram = factor_gram(is_wide ? a_adjoint : a, orders_[is_wide]);
    if (is_wide && gram.rank < a.shape(0)) {
      is_wide = false;
      gram = factor_gram(a, orders_[0]);
    }
    const auto solve = [a, is_wide, unit, divide = gram.solve](const Tensor& b, bool is_adjoint) {
      const SparseMatrix forth = is_adjoint ? adjoint(a) : a;
      const SparseMatrix back = is_adjoint ? a : adjoint(a);
      const auto step = [&](const Tensor& r) {
        return is_wide == is_adjoint ? divide(matmul(back, r), false)
                                     : matmul(back, divide(r, false));
      };
      Tensor x = step(b);
      for (int i = 0; i < refinements; ++i) x = x + step(b - matmul(forth, x));
      return x / unit;
    };
    return {solve, gram.nnz, {}, gram.rank};
  }

 private:
  static constexpr const char* function = "spqr";

  Prepared factor_gram(const SparseMatrix& a, Ordering& order) const {
    const double tolerance =
        std::max(20 * static_cast<double>(a.shape(0) + a.shape(1)) * epsilon(float64),
                 16 * epsilon(a.dtype()));
    LinearSystem::Operation multiply;
    if (const LinearSystem::Operation by_a = products_of(a))
      multiply = [by_a](const Tensor& x, bool) { return by_a(by_a(x, false), true); };
    return on_host(a, function, [&]<class T>(const HostMatrix<T>& host) {
      if (order.empty())
        order = reorders_ ? colamd_order(host, function) : natural_order(host.width);
      const HostFactors<T> factors = gram_factors(host, order, tolerance);
      Prepared gram = prepared_from({factors, a.dtype(), a.device(), function}, function, multiply);
      gram.rank = host.width - std::ranges::count(factors.diagonal, T(0));
      return gram;
    });
  }

  bool reorders_;
  /// Of the columns, and of the rows.
  std::array<Ordering, 2> orders_;
};

}  // namespace
}  // namespace detail::solvers

sparse::linalg::SparseQR sparse::linalg::spqr(const SparseMatrix& a, const QrOptions& options) {
  using namespace detail::solvers;
  const bool reorders = dense::is_second(options.permc_spec, {"NATURAL", "COLAMD"}, "spqr");
  return SparseQR(std::make_shared<InverseSlot>(a, LeastSquares(reorders), "spqr"));
}

}  // namespace plait
