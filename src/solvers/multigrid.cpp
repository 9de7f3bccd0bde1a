// Smoothed aggregation, after Vaněk, Mandel and Brezina. A cycle is only sparse products and
// element-wise steps, so it runs on any device.
//
// Where a flow dominates, the adjoint of the prolongation would give coarse matrices that Jacobi's
// method cannot smooth. So a matrix that is not Hermitian has a restriction of its own, from Aᴴ.

#include <utility>

#include "platform/interrupt.hpp"
#include "solvers/inverse.hpp"

namespace plait {
namespace detail::solvers {
namespace {

constexpr const char* function = "amg";

/// The weights of two steps of Jacobi's method.
using Sweeps = std::array<double, 2>;
/// Chebyshev's polynomial for real eigenvalues from a fifth of their bound up to it.
constexpr Sweeps hermitian_sweeps{1.1327, 3.1530};
constexpr Sweeps general_sweeps{1.4, 1.4};
/// A hub of a graph would otherwise make the coarser matrix dense.
constexpr std::size_t most_interpolated = 8;

/// For each entry, whether it joins its row's unknown strongly to another.
template <class T>
std::vector<bool> strong_entries(const HostMatrix<T>& a, double strength) {
  std::vector<bool> is_strong(a.nnz());
  std::vector<double> roots;
  for (const T element : a.diagonal()) roots.push_back(std::sqrt(std::abs(element)));
  for (int32_t i = 0; i < a.height(); ++i) {
    const auto size = [&](int64_t at) {
      const int32_t j = a.columns[at];
      return j == i || roots[j] == 0 ? 0 : std::abs(a.values[at]) / roots[j];
    };
    double strongest = 0;
    for (const int64_t at : a.row(i)) strongest = std::max(strongest, size(at));
    for (const int64_t at : a.row(i))
      is_strong[at] = size(at) > 0 && size(at) >= strength * strongest;
  }
  return is_strong;
}

/// Groups of strongly joined unknowns.
struct Aggregates {
  /// An unknown whose neighbours are all free founds an aggregate with them. The others then join a
  /// neighbour's, which leaves out only those that have none.
  Aggregates(const HostPattern& a, const std::vector<bool>& is_strong) : owners(a.height(), -1) {
    for (int32_t i = 0; i < a.height(); ++i) {
      auto strong = a.row(i) | std::views::filter([&](int64_t at) { return is_strong[at]; });
      const auto is_taken = [&](int64_t at) { return owners[a.columns[at]] >= 0; };
      if (owners[i] >= 0 || strong.empty() || std::ranges::any_of(strong, is_taken)) continue;
      for (const int64_t at : strong) owners[a.columns[at]] = count;
      owners[i] = count++;
    }
    const std::vector<int32_t> founded = owners;
    for (int32_t i = 0; i < a.height(); ++i) {
      for (const int64_t at : a.row(i)) {
        if (owners[i] < 0 && is_strong[at]) owners[i] = founded[a.columns[at]];
      }
    }
  }

  /// Whether smoothing would join so many aggregates that the coarser matrix is the larger by far,
  /// as in a graph with hubs. It counts the paths of two steps between them.
  bool would_fill(const HostPattern& a) const {
    HostPattern membership{count};
    for (const int32_t owner : owners) {
      if (owner >= 0) membership.columns.push_back(owner);
      membership.end_row();
    }
    const HostPattern members = membership.transposed_pattern();
    std::vector<int32_t> seen_by(count, -1);
    double paths = 0;
    for (int32_t own = 0; own < count; ++own) {
      double degree = 0;
      for (const int64_t member : members.row(own)) {
        for (const int64_t at : a.row(members.columns[member])) {
          const int32_t other = owners[a.columns[at]];
          if (other >= 0 && std::exchange(seen_by[other], own) != own) ++degree;
        }
      }
      paths += degree * degree;
    }
    return std::min(paths, std::pow(count, 2)) > 16 * static_cast<double>(a.nnz());
  }

  /// The totals of a number for each unknown.
  std::vector<double> sums_of(const std::vector<double>& fine) const {
    std::vector<double> coarse(count);
    for (std::size_t i = 0; i < fine.size(); ++i) {
      if (owners[i] >= 0) coarse[owners[i]] += fine[i];
    }
    return coarse;
  }

  /// For each unknown, its aggregate or -1.
  std::vector<int32_t> owners;
  int32_t count = 0;
};

/// The inverse of the diagonal over a bound on the eigenvalues that this leaves. A diagonal element
/// that is only the rounding of terms of some magnitude, as in a Laplacian's null space, gives 0.
template <class T>
std::vector<T> damping_of(const HostMatrix<T>& a, const std::vector<double>& magnitudes,
                          double eps) {
  std::vector<T> damping = a.diagonal();
  double bound = 1;
  for (int32_t i = 0; i < a.height(); ++i) {
    damping[i] = std::abs(damping[i]) > 4 * eps * magnitudes[i] ? 1.0 / damping[i] : 0;
    double sum = 0;
    for (const int64_t at : a.row(i)) sum += std::abs(a.values[at]);
    bound = std::max(bound, sum * std::abs(damping[i]));
  }
  for (T& element : damping) element /= bound;
  return damping;
}

/// Each aggregate's indicator after a step of Jacobi's method. What is weak, or beyond the largest
/// few in a row, counts for the row's own aggregate, so that constants are still interpolated.
template <class T>
HostMatrix<T> interpolation(const HostMatrix<T>& a, double strength, const Aggregates& aggregates,
                            const std::vector<T>& damping) {
  const std::vector<bool> is_strong = strong_entries(a, strength);
  using Entry = std::pair<int32_t, T>;
  HostMatrix<T> p(aggregates.count);
  std::vector<Entry> row;
  std::vector<std::size_t> places(aggregates.count);
  for (int32_t i = 0; i < a.height(); p.end_row(), ++i) {
    const int32_t own = aggregates.owners[i];
    if (own < 0) continue;
    row = {{own, 1}};
    places[own] = 0;
    for (const int64_t at : a.row(i)) {
      const int32_t other = is_strong[at] ? aggregates.owners[a.columns[at]] : own;
      if (other < 0) continue;
      if (places[other] >= row.size() || row[places[other]].first != other) {
        places[other] = row.size();
        row.emplace_back(other, 0);
      }
      row[places[other]].second -= 4.0 / 3 * damping[i] * a.values[at];
    }
    if (row.size() > most_interpolated) {
      std::ranges::stable_sort(row.begin() + 1, row.end(), std::greater(),
                               [](const Entry& entry) { return std::abs(entry.second); });
      for (; row.size() > most_interpolated; row.pop_back()) row[0].second += row.back().second;
    }
    std::ranges::sort(row, {}, &Entry::first);
    for (const auto& [column, value] : row) p.add(column, value);
  }
  return p;
}

/// The dense inverse of a matrix on the host, less what is singular to within rounding.
Tensor pseudo_inverse(const SparseMatrix& a, std::vector<double> magnitudes, double eps) {
  for (double& size : magnitudes) size = size > 0 ? 1 / std::sqrt(size) : 1;
  const Tensor scale = asarray(magnitudes);
  const auto scaled = [&](const Tensor& x) { return x * scale * dense::as_column(scale); };
  const auto [u, s, vh] = dense::svd(scaled(a.to_dense()));
  const double least = std::max(4 * eps, 1e3 * epsilon(float64));
  return scaled(dense::adjoint(matmul(u * where(s > least, 1 / s, 0), vh)));
}

/// The magnitudes of the diagonal, which may be zero only in a row of zeros.
template <class T>
std::vector<double> checked_diagonal(const HostMatrix<T>& a) {
  std::vector<double> magnitudes;
  for (const T element : a.diagonal()) {
    const auto row = static_cast<int32_t>(magnitudes.size());
    if (element == T(0) && a.largest_in_row(row) > 0)
      fail<LinAlgError>(function, "the diagonal is zero in row ", row);
    magnitudes.push_back(std::abs(element));
  }
  return magnitudes;
}

struct Level {
  SparseMatrix a;
  Tensor damping{};
  /// To and from the next level.
  SparseMatrix restriction{};
  SparseMatrix prolongation{};
};

struct Hierarchy {
  Tensor cycle(std::size_t depth, const Tensor& b, bool is_adjoint) const {
    static const Formula swept(function, [](Value x, Value weight, Value d, Value right, Value ax) {
      return x + weight * d * (right - ax);
    });
    static const Formula started(
        function, [](Value weight, Value d, Value right) { return weight * d * right; });
    if (depth == levels.size()) return matmul(is_adjoint ? dense::adjoint(coarsest) : coarsest, b);
    const Level& level = levels[depth];
    const SparseMatrix a = is_adjoint ? adjoint(level.a) : level.a;
    Tensor d = is_adjoint ? conjugate(level.damping) : level.damping;
    if (b.ndim() == 2) d = dense::as_column(d);

    Tensor x = started(sweeps[0], d, b);
    x = swept(x, sweeps[1], d, b, matmul(a, x));
    const Tensor r =
        matmul(is_adjoint ? adjoint(level.prolongation) : level.restriction, b - matmul(a, x));
    x = x + matmul(is_adjoint ? adjoint(level.restriction) : level.prolongation,
                   descend(depth + 1, r, is_adjoint));
    for (const double weight : sweeps) x = swept(x, weight, d, b, matmul(a, x));
    return x;
  }

  /// Two cycles where they cost little beside the finer level's, and else one.
  Tensor descend(std::size_t depth, const Tensor& b, bool is_adjoint) const {
    Tensor x = cycle(depth, b, is_adjoint);
    if (depth == levels.size() || 4 * levels[depth].a.nnz() > levels[depth - 1].a.nnz()) return x;
    const SparseMatrix& a = levels[depth].a;
    return x + cycle(depth, b - matmul(is_adjoint ? adjoint(a) : a, x), is_adjoint);
  }

  int64_t nnz() const {
    int64_t count = coarsest.size();
    for (const auto& [a, damping, restriction, prolongation] : levels)
      count += a.nnz() + damping.size() + restriction.nnz() + prolongation.nnz();
    return count;
  }

  Sweeps sweeps;
  std::vector<Level> levels{};
  Tensor coarsest{};
};

/// Builds one hierarchy, on the host and in double precision.
class Coarsening {
 public:
  /// It uses `aggregates`, one for each level, and adds those that are missing.
  Coarsening(const SparseMatrix& given, const AmgOptions& options,
             std::vector<Aggregates>& aggregates)
      : stored_{given.dtype(), given.device()},
        strength_(options.strength),
        aggregates_(aggregates),
        a_(given.to_device({}).astype(given.dtype().is_complex() ? complex128 : float64)),
        magnitudes_(on_host(a_, function, [](const auto& a) { return checked_diagonal(a); })),
        is_hermitian_(is_hermitian(given)),
        hierarchy_{is_hermitian_ ? hermitian_sweeps : general_sweeps} {
    while (a_.shape(0) > options.max_coarse) {
      check_for_interrupt();
      hierarchy_.levels.push_back({hierarchy_.levels.empty() ? given : stored(a_)});
      on_host(a_, function, [&](const auto& a) { this->coarsen(a, hierarchy_.levels.back()); });
    }
    const Tensor inverse = pseudo_inverse(a_, magnitudes_, epsilon(given.dtype()));
    hierarchy_.coarsest = inverse.astype(given.dtype()).to_device(given.device());
  }

  Hierarchy finish() && { return std::move(hierarchy_); }

 private:
  /// Fills the level of `a_`, and goes on to the next.
  template <class T>
  void coarsen(const HostMatrix<T>& a, Level& level) {
    const Aggregates& aggregates = aggregates_of(a);
    const std::vector<T> damping = damping_of(a, magnitudes_, epsilon(*stored_.dtype));
    level.damping = asarray(damping, stored_);
    // With no entry strong enough, the interpolation is not smoothed.
    const double strength = aggregates.would_fill(a) ? 2 : strength_;
    const auto from = [&](const HostMatrix<T>& x) {
      return interpolation(x, strength, aggregates, damping);
    };
    const HostMatrix<T> up = from(a);
    const SparseMatrix p = up.to_matrix({});
    const SparseMatrix r =
        (is_hermitian_ ? up.adjoint() : from(a.transposed()).transposed()).to_matrix({});
    level.restriction = stored(r);
    level.prolongation = stored(p);
    magnitudes_ = aggregates.sums_of(magnitudes_);
    a_ = matmul(r, matmul(a_, p));
  }

  template <class T>
  const Aggregates& aggregates_of(const HostMatrix<T>& a) {
    const std::size_t depth = hierarchy_.levels.size() - 1;
    if (depth < aggregates_.size()) return aggregates_[depth];
    const auto add = [&](const auto& joins) {
      aggregates_.emplace_back(joins, strong_entries(joins, strength_));
    };
    if (is_hermitian_) {
      add(a);
    } else {
      const SparseMatrix sizes = a_.with_values(abs(a_.values()));
      on_host(sizes + sizes.T(), function, add);
    }
    return aggregates_.back();
  }

  SparseMatrix stored(const SparseMatrix& a) const {
    return a.with_values(as_type(a.values(), *stored_.dtype)).to_device(*stored_.device);
  }

  TensorOptions stored_;
  double strength_;
  std::vector<Aggregates>& aggregates_;
  SparseMatrix a_;
  /// For each unknown of `a_`, the sum of the finest diagonal's magnitudes over what it stands for.
  std::vector<double> magnitudes_;
  bool is_hermitian_;
  Hierarchy hierarchy_;
};

}  // namespace
}  // namespace detail::solvers

sparse::linalg::Inverse sparse::linalg::amg(const SparseMatrix& a, const AmgOptions& options) {
  using namespace detail::solvers;
  check_fraction(options.strength, "strength", function);
  check_at_least(options.max_coarse, 1, "max_coarse", function);
  const auto prepare = [options, aggregates = std::vector<Aggregates>()](
                           const SparseMatrix& own) mutable -> Prepared {
    const auto hierarchy =
        std::make_shared<const Hierarchy>(Coarsening(detached(own), options, aggregates).finish());
    const auto solve = [hierarchy](const Tensor& b, bool is_adjoint) {
      return hierarchy->cycle(0, b, is_adjoint);
    };
    return {LinearSystem{function, solve}, hierarchy->nnz()};
  };
  return square_inverse(a, prepare, function);
}

}  // namespace plait
