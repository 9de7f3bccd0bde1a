// Eigenvalues and singular values of real matrices, in LAPACK's three steps: reflections reduce the
// matrix to two or three diagonals, that one is solved, and the reflections are applied to its
// vectors. OpenBLAS's own drivers gain almost nothing from more than two threads.

#include "backends/cpu/linalg/blocked_spectral.hpp"

#include "backends/cpu/linalg/divide_and_conquer.hpp"
#include "backends/cpu/linalg/reflectors.hpp"
#include "backends/cpu/linalg/trailing_matrix.hpp"

namespace plait::detail::cpu {
namespace {

using Method = Factorization::Method;
using std::int64_t;

constexpr int64_t least_blocked_spectral = 64;

/// The reflections that clear a matrix's columns or rows, one after another.
template <class T>
class Reduction {
 public:
  /// Their vectors will go below the diagonal of `kept`, whose rows start at `offset`.
  Reduction(Workspace<T>& workspace, ColumnMajor<T> kept, int64_t offset, int64_t padded_size)
      : vector(workspace.zeros(padded_size)),
        workspace_(workspace),
        kept_(kept),
        offset_(offset),
        tau_(workspace.vector(kept.columns)) {}

  /// Turns `vector` from the kth line into that of its reflection, and returns what is left of it.
  T reflect(int64_t k) {
    T* first = vector + offset_ + k;
    larfg_(kept_.rows - k, first, first + 1, 1, tau_ + k);
    std::copy_n(first, kept_.rows - k, kept_.at(k, k));
    std::fill(vector, first, T{0});
    return std::exchange(*first, T{1});
  }

  T tau(int64_t k) const { return tau_[k]; }
  Reflectors<T> product() const {
    return {workspace_, kept_, tau_,
            kept_.columns <= 512 ? 32 : panel_width_for(kept_.columns, 64)};
  }

  T* vector;

 private:
  Workspace<T>& workspace_;
  decltype(workspace_.larfg()) larfg_ = workspace_.larfg();
  ColumnMajor<T> kept_;
  int64_t offset_;
  T* tau_;
};

/// Returns the status.
template <class T>
int symmetric_eigenvalues(Workspace<T>& workspace, ColumnMajor<T> a, T* d, bool has_vectors) {
  const int64_t n = a.rows;
  TrailingMatrix<T> rest(workspace, a, true);
  Reduction<T> reduction(workspace, a.block(1, 0, n - 1, n - 1), 1, rest.storage().rows);
  T* v = reduction.vector;
  T* w = workspace.zeros(rest.storage().rows);
  T* e = workspace.vector(n);
  for (int64_t k = 0; k < n; ++k) {
    rest.move_corner(k);
    rest.read_column(k, v);
    d[k] = v[k];
    if (k == n - 1) break;
    e[k] = reduction.reflect(k);
    // H A H = A - v wᵀ - w vᵀ.
    rest.multiply(v, reduction.tau(k), w);
    rest.add_along(v, -reduction.tau(k) / 2, w);
    rest.subtract(v, w);
    rest.subtract(w, v);
  }
  int info = 0;
  if (!has_vectors) {
    workspace.sterf()(n, d, e, &info);
    return info;
  }
  const ColumnMajor<T> z = rest.storage().block(0, 0, n, n);
  const int* order = solve_tridiagonal(workspace, d, e, z);
  if (order == nullptr) return 1;
  reduction.product().multiply(z.from(1, 0));
  a.for_each_column([&](int64_t j) { std::copy_n(z.at(0, order[j]), n, a.at(0, j)); });
  return 0;
}

/// Returns the status. a is not wide, and is destroyed. u has no columns if no vectors are wanted.
template <class T>
int singular_values(Workspace<T>& workspace, ColumnMajor<T> a, T* d, ColumnMajor<T> u,
                    ColumnMajor<T> vt) {
  const int64_t n = a.columns;
  const bool has_vectors = u.columns > 0;
  const ColumnMajor<T> corner = u.block(0, 0, n, has_vectors ? n : 0);
  if (a.rows >= n * 5 / 3) {
    // QR is mostly GEMMs, and leaves less to reduce.
    const auto q = Reflectors<T>::of_qr(workspace, a);
    const ColumnMajor<T> r = workspace.matrix(n, n);
    r.for_each_column([&](int64_t j) {
      std::fill(std::copy_n(a.at(0, j), j + 1, r.at(0, j)), r.at(n, j), T{0});
    });
    q.write_diagonal(r);
    const int info = singular_values(workspace, r, d, corner, vt);
    u.assign(corner, 1);
    q.multiply(u);
    return info;
  }
  TrailingMatrix<T> rest(workspace, a, false);
  const ColumnMajor<T> padded = rest.storage();
  Reduction<T> left(workspace, a, 0, padded.rows);
  Reduction<T> right(workspace, workspace.matrix(n - 1, n - 1), 1, padded.columns);
  T* x = workspace.zeros(padded.rows);
  T* e = workspace.vector(n);
  for (int64_t k = 0; k < n; ++k) {
    rest.move_corner(k);
    rest.read_column(k, left.vector);
    d[k] = left.reflect(k);
    if (k == n - 1) break;
    rest.multiply_transposed(left.vector, left.tau(k), x);
    rest.subtract(left.vector, x);
    rest.read_row(k, right.vector);
    e[k] = right.reflect(k);
    rest.multiply(right.vector, right.tau(k), x);
    rest.subtract(x, right.vector);
  }
  if (!has_vectors) {
    int info = 0;
    T* work = workspace.vector(4 * n);
    workspace.lasdq()('U', 0, n, 0, 0, 0, d, e, work, 1, work, 1, work, 1, work, &info);
    std::sort(d, d + n, std::greater());
    return info;
  }
  const ColumnMajor<T> square = padded.block(0, 0, n, n), v = workspace.matrix(n, n);
  const int* order = solve_bidiagonal(workspace, d, e, square, v);
  if (order == nullptr) return 1;
  std::reverse(d, d + n);
  // The vectors of either side are multiplied as columns, and put in descending order on the way.
  const auto place_of = [&](int64_t j) { return order[n - 1 - j]; };
  corner.for_each_column([&](int64_t j) { std::copy_n(square.at(0, place_of(j)), n, u.at(0, j)); });
  u.assign(corner, 1);
  left.product().multiply(u);
  square.assign_transpose(v);
  right.product().multiply(square.from(1, 0));
  v.for_each_column([&](int64_t j) { std::copy_n(square.at(0, place_of(j)), n, v.at(0, j)); });
  vt.assign_transpose(v);
  return 0;
}

}  // namespace

bool suits_blocked_spectral(const Factorization& what, const FactorizationOperands& operands) {
  return (what.method == Method::eigh || what.method == Method::svd) &&
         operands.dtype.is_floating() && operands.columns >= least_blocked_spectral;
}

void blocked_spectral(const Factorization& what, const FactorizationOperands& operands,
                      int64_t entry) {
  visit_among<float, double>(operands.dtype, [&]<class T>(std::type_identity<T>) {
    Workspace<T> workspace(what, operands, entry);
    const ColumnMajor<T> a = workspace.output(0, operands.rows);
    T* values = workspace.output(1, a.columns).data;
    *operands.status(entry) =
        what.method == Method::eigh
            ? symmetric_eigenvalues(workspace, a, values, what.has_vectors)
            : singular_values(workspace, a, values, workspace.output(2, a.rows),
                              workspace.output(3, a.columns));
  });
}

}  // namespace plait::detail::cpu
