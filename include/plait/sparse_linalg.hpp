#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "plait/linalg.hpp"
#include "plait/sparse.hpp"
#include "plait/transforms.hpp"

// Equations and eigenvalues of sparse matrices and of linear functions, real or complex. Narrow
// floats and integers become `float32`. Functions throw `ValueError` for a matrix that must be
// square and is not, and for an option outside its range.
#pragma GCC visibility push(default)
namespace plait {

namespace detail::solvers {
class InverseSlot;
class Operator;
}  // namespace detail::solvers

namespace sparse::linalg {

using plait::linalg::EigResult;
using plait::linalg::LinAlgError;
using plait::linalg::SvdResult;

// Inverses. They are prepared on the host, which throws `LinAlgError` for a matrix that is not
// finite, and applied on the matrix's device.

/// 1 solves with the transpose, and 2 with the conjugate transpose.
struct TransOptions {
  int trans = 0;
};

/// A matrix's inverse, exact or approximate, ready for many right-hand sides. Any can be the `M` of
/// an iterative solver. It is a handle: copies see a `refactor`.
class Inverse {
 public:
  explicit Inverse(std::shared_ptr<detail::solvers::InverseSlot> slot) : slot_(std::move(slot)) {}

  /// That of the matrix.
  Shape shape() const;
  /// How many numbers it stores.
  std::int64_t nnz() const;

  /// The inverse times a vector or a matrix. It has a gradient by b, and if it is exact by the
  /// values that the matrix had. Throws `ValueError` unless b has a row for each equation.
  Tensor solve(const Tensor& b, TransOptions options = {}) const;
  /// Becomes the inverse of a matrix with entries at the same places, and keeps the ordering or the
  /// aggregates. Throws `ValueError` for another pattern, and what making it throws; it is then
  /// unchanged.
  void refactor(const SparseMatrix& a) const;

 private:
  friend class detail::solvers::InverseSlot;
  std::shared_ptr<detail::solvers::InverseSlot> slot_;
};

/// Triangular factors, complete or not: element (i, j) of the matrix is element (perm_r[i],
/// perm_c[j]) of L @ U.
class SparseLU : public Inverse {
 public:
  using Inverse::Inverse;

  /// The lower triangular factor, with ones on its diagonal.
  SparseMatrix L() const;  // NOLINT(readability-identifier-naming)
  /// The upper triangular factor.
  SparseMatrix U() const;  // NOLINT(readability-identifier-naming)
  /// Where each row goes.
  Tensor perm_r() const;
  /// Where each column goes.
  Tensor perm_c() const;
};

/// The R of a QR factorization. Its `solve` brings A @ x nearest to b. Of many such x, it gives the
/// shortest if the rows are independent, and otherwise one with at most `rank` nonzeros.
class SparseQR : public Inverse {
 public:
  using Inverse::Inverse;

  /// The number of columns that are independent, to working precision.
  std::int64_t rank() const;
};

/// Options of `splu` and `spsolve`.
struct LuOptions {
  /// The order of the columns: `"AMD"`, `"COLAMD"`, `"NATURAL"`, or `"AUTO"`, which takes AMD if
  /// the pattern is nearly symmetric and the diagonal can be the pivots, and else COLAMD.
  std::string_view permc_spec = "AUTO";
  /// A diagonal element is the pivot if it is at least this fraction of the best, with each row
  /// scaled by its largest element. By default 0.01 with AMD, and else 1.
  std::optional<double> diag_pivot_thresh{};
};

/// The LU factors of a square matrix, in an order that keeps them sparse (*host*). Throws
/// `LinAlgError` if it is singular, and `ValueError` if the ordering's library is missing.
SparseLU splu(const SparseMatrix& a, const LuOptions& options = {});
/// The x for which A @ x = b, by `splu` and a step of refinement. b is a vector or a matrix.
Tensor spsolve(const SparseMatrix& a, const Tensor& b, const LuOptions& options = {});

/// The order of the columns: `"COLAMD"` or `"NATURAL"`.
struct QrOptions {
  std::string_view permc_spec = "COLAMD";
};

/// Factors a matrix of any shape and rank for least squares (*host*). Throws `ValueError` if the
/// ordering's library is missing.
SparseQR spqr(const SparseMatrix& a, const QrOptions& options = {});

/// Options of `solve_triangular`.
struct TriangularOptions {
  bool lower = true;
  /// Whether the diagonal is taken as ones, unread.
  bool unit_diagonal = false;
};

/// The x for which A @ x = b, reading one triangle of A, which is analysed on the host. b is a
/// vector or a matrix. Throws `LinAlgError` for a zero on the diagonal.
Tensor solve_triangular(const SparseMatrix& a, const Tensor& b, TriangularOptions options = {});

/// The inverse of the diagonal. Throws `LinAlgError` if that has a zero.
Inverse jacobi_preconditioner(const SparseMatrix& a);

/// Options of `ilu` and `ic`.
struct IncompleteOptions {
  int level = 0;
  double drop_tol = 0;
  double shift = 0;
};

/// Incomplete LU factors of A + shift · I, without pivoting. They keep the fill up to `level`, less
/// what is below `drop_tol` times the largest element of its row. Throws `LinAlgError` if a pivot
/// is zero or overflows.
SparseLU ilu(const SparseMatrix& a, const IncompleteOptions& options = {});
/// Incomplete Cholesky factors, with the options of `ilu`, as L and U = D @ L.H. Throws
/// `ValueError` unless A is Hermitian, and `LinAlgError` if a pivot is not positive.
SparseLU ic(const SparseMatrix& a, const IncompleteOptions& options = {});

/// Options of `amg`.
struct AmgOptions {
  /// An entry joins two unknowns if it is at least this fraction of the strongest in its row.
  double strength = 0.25;
  /// A level with no more unknowns is solved exactly.
  std::int64_t max_coarse = 200;
};

/// One cycle of algebraic multigrid, by smoothed aggregation, for matrices like those of diffusion,
/// convection and graphs. It is Hermitian if A is. Throws `LinAlgError` if a row with other entries
/// has a zero on the diagonal.
Inverse amg(const SparseMatrix& a, const AmgOptions& options = {});

// Patterns (*host*). Stored zeros count as entries. These throw `ValueError` if SuiteSparse is
// missing.

/// The columns in an order that keeps the LU and QR factors sparse, as `int64`.
Tensor colamd(const SparseMatrix& a);
/// For each column, a row with an entry in it, or -1. No row is taken twice, and as many columns as
/// possible get one.
Tensor maximum_transversal(const SparseMatrix& a);
/// The highest rank that a matrix of this pattern can have.
std::int64_t structural_rank(const SparseMatrix& a);

// Iterations.

/// Options of a `LinearOperator` with a shape.
struct OperatorOptions {
  UnaryFunction rmatvec{};
  DType dtype = float32;
  Device device{};
};

/// A linear function of vectors: a sparse or dense matrix, an `Inverse` as it is now, or a
/// function. A function needs its shape if it is not square, or if no vector tells its size, dtype
/// and device. Unless `rmatvec` multiplies by its conjugate transpose, that is found by
/// differentiating it.
class LinearOperator {
 public:
  LinearOperator(const SparseMatrix& matrix);
  LinearOperator(const Tensor& matrix);
  LinearOperator(const Inverse& inverse);
  LinearOperator(UnaryFunction matvec);
  template <std::invocable<const Tensor&> F>
  LinearOperator(F matvec) : LinearOperator(UnaryFunction(std::move(matvec))) {}
  LinearOperator(const Shape& shape, UnaryFunction matvec, const OperatorOptions& options = {});

  /// The product with a vector. Throws `ValueError` if that or the result does not fit the shape.
  Tensor matvec(const Tensor& x) const;
  /// As `matvec`, with the conjugate transpose.
  Tensor rmatvec(const Tensor& x) const;

 private:
  friend class detail::solvers::Operator;
  std::shared_ptr<const detail::solvers::Operator> operator_;
};

/// Why an iterative solver stopped.
enum class Reason : std::uint8_t {
  converged,
  /// It made as many iterations as it may.
  maxiter,
  /// The residual no longer falls, as when the dtype cannot reach the tolerance.
  stalled,
  /// The method would divide by zero, and has made no progress from which to start anew.
  breakdown,
  /// The residual grew until it had no correct digit.
  diverged,
  /// A, b, x0 or M gave a NaN or an infinity.
  not_finite,
};

/// The enumerator's name.
std::string_view to_string(Reason reason);

/// What an iterative solver found: `x`, the length of b - A @ x as `residual`, and the method's own
/// estimate of that after each iteration as `history`. `reason` is converged, maxiter, stalled,
/// breakdown, diverged or not_finite. Only an x that converged has a gradient.
struct SolveResult {
  Tensor x;
  bool converged = false;
  std::int64_t iterations = 0;
  double residual = 0;
  Reason reason = Reason::maxiter;
  std::vector<double> history;
};

/// Is called with x after each iteration.
using Callback = std::function<void(const Tensor&)>;

/// What every iterative solver takes.
struct SolveOptions {
  /// The first guess; by default zeros.
  std::optional<Tensor> x0{};
  /// x has converged once |b - A @ x| <= max(rtol · |b|, atol).
  double rtol = 1e-5;
  double atol = 0;
  /// By default 10 for each unknown, and at least 1,000.
  std::optional<std::int64_t> maxiter{};
  /// An approximate inverse of A.
  std::optional<LinearOperator> M{};
  Callback callback{};
};

/// Solves A @ x = b for a vector b by conjugate gradients, until |b - A @ x| <= max(rtol · |b|,
/// atol). `M` is an approximate inverse of A; both must be Hermitian and definite. `callback` gets
/// x after each iteration. The result tells whether it converged.
SolveResult cg(const LinearOperator& a, const Tensor& b, const SolveOptions& options = {});
/// As `cg`, by MINRES, for any Hermitian A and a positive definite M.
SolveResult minres(const LinearOperator& a, const Tensor& b, const SolveOptions& options = {});
/// As `cg`, by stabilized biconjugate gradients, for any square A and M.
SolveResult bicgstab(const LinearOperator& a, const Tensor& b, const SolveOptions& options = {});
/// As `cg`, by conjugate gradients squared, for any square A and M.
SolveResult cgs(const LinearOperator& a, const Tensor& b, const SolveOptions& options = {});
/// As `cg`, by quasi-minimal residuals, for any square A and M. It also uses their adjoints.
SolveResult qmr(const LinearOperator& a, const Tensor& b, const SolveOptions& options = {});

/// `SolveOptions`, and the iterations between restarts.
struct GmresOptions {
  std::optional<Tensor> x0{};
  double rtol = 1e-5;
  double atol = 0;
  std::optional<std::int64_t> maxiter{};
  std::optional<LinearOperator> M{};
  Callback callback{};
  std::int64_t restart = 20;
};

/// As `cg`, by GMRES, for any square A and any M, which may even change between calls. It starts
/// anew after `restart` iterations; `maxiter` counts iterations, not restarts.
SolveResult gmres(const LinearOperator& a, const Tensor& b, const GmresOptions& options = {});

/// `GmresOptions`, and the corrections to keep.
struct LgmresOptions {
  std::optional<Tensor> x0{};
  double rtol = 1e-5;
  double atol = 0;
  std::optional<std::int64_t> maxiter{};
  std::optional<LinearOperator> M{};
  Callback callback{};
  std::int64_t restart = 30;
  std::int64_t outer_k = 3;
};

/// As `gmres`, but each cycle also searches along the corrections of the last `outer_k` cycles.
SolveResult lgmres(const LinearOperator& a, const Tensor& b, const LgmresOptions& options = {});

/// `GmresOptions`, and the longest cycle.
struct AdaptiveGmresOptions {
  std::optional<Tensor> x0{};
  double rtol = 1e-5;
  double atol = 0;
  std::optional<std::int64_t> maxiter{};
  std::optional<LinearOperator> M{};
  Callback callback{};
  std::int64_t restart = 20;
  std::int64_t max_restart = 200;
};

/// As `gmres`, but `restart` doubles, up to `max_restart`, after a cycle that does not halve the
/// residual.
SolveResult adaptive_gmres(const LinearOperator& a, const Tensor& b,
                           const AdaptiveGmresOptions& options = {});

/// `SolveOptions`, and the weight of each correction.
struct RelaxationOptions {
  std::optional<Tensor> x0{};
  double rtol = 1e-5;
  double atol = 0;
  std::optional<std::int64_t> maxiter{};
  std::optional<LinearOperator> M{};
  Callback callback{};
  double omega = 1;
};

/// As `cg`, by Jacobi's method: x += omega · M @ (b - A @ x), where M is by default the inverse of
/// A's diagonal. Without M, throws `LinAlgError` if that has a zero and `ValueError` for a
/// function.
SolveResult jacobi(const LinearOperator& a, const Tensor& b, const RelaxationOptions& options = {});
/// As `jacobi`, by successive over-relaxation: M is by default the inverse of A's diagonal plus
/// omega times what is below it. omega is between 0 and 2, and 1 gives Gauss and Seidel's method.
SolveResult sor(const LinearOperator& a, const Tensor& b, const RelaxationOptions& options = {});

// A few eigenvalues.

/// Options of `eigsh` and `eigs`.
struct EigsOptions {
  std::int64_t k = 6;
  std::optional<double> sigma{};
  std::string_view which = "LM";
  /// The vector to start from; by default a random one that is always the same.
  std::optional<Tensor> v0{};
  /// How many vectors to work with; by default 2k + 1, and at least 20.
  std::optional<std::int64_t> ncv{};
  /// How many restarts to make at most; by default 10 for each row, and at least 1,000.
  std::optional<std::int64_t> maxiter{};
  /// The relative accuracy of the eigenvalues; by default all that the dtype has.
  double tol = 0;
  /// A Hermitian positive definite matrix, for A @ v = value · M @ v with vᴴ @ M @ v = 1.
  std::optional<LinearOperator> M{};
};

/// k eigenvalues of a Hermitian A, ascending and as often as they repeat, and their eigenvectors as
/// columns. `which` takes those of largest or smallest magnitude (`"LM"`, `"SM"`) or value (`"LA"`,
/// `"SA"`). With `sigma`, A is a matrix, which is factored by `splu`, and `which` is about
/// 1 / (eigenvalue - sigma). With the matrix `M`, they solve A @ v = value · M @ v. Throws
/// `ValueError` if A or M is far from Hermitian, and `LinAlgError` if A is not finite, M is not
/// positive definite, or they do not converge.
EigResult eigsh(const LinearOperator& a, const EigsOptions& options = {});
/// As `eigsh`, for any square A, with complex results in the order of `which`. That may also choose
/// by real part (`"LR"`, `"SR"`) or imaginary part (`"LI"`, `"SI"`; its magnitude if A is real).
EigResult eigs(const LinearOperator& a, const EigsOptions& options = {});

/// Options of `svds`; see `EigsOptions`. `v0` has the smaller of the matrix's sizes.
struct SvdsOptions {
  std::int64_t k = 6;
  std::optional<std::int64_t> ncv{};
  double tol = 0;
  std::string_view which = "LM";
  std::optional<Tensor> v0{};
  std::optional<std::int64_t> maxiter{};
};

/// The k largest (`"LM"`) or smallest (`"SM"`) singular values, ascending, with their vectors. They
/// come from `eigsh` of A.H @ A, so those far below the largest lose digits. Throws as that does.
SvdResult svds(const LinearOperator& a, const SvdsOptions& options = {});

}  // namespace sparse::linalg
}  // namespace plait
#pragma GCC visibility pop
