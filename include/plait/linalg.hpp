#pragma once

#include <optional>
#include <string_view>

#include "plait/autograd.hpp"
#include "plait/manipulation.hpp"
#include "plait/products.hpp"

// Dense linear algebra on stacks of real or complex matrices, whose leading axes broadcast. Narrow
// floats compute in `float32`, and integers become `float32` where a function divides. Functions
// throw `ValueError` for too few axes, or a matrix that must be square and is not. Those marked
// *host* compute on the CPU and wait for a GPU.
#pragma GCC visibility push(default)
namespace plait {
namespace linalg {

/// A matrix has no such result, as a singular one has no inverse. The message names its position in
/// the flattened stack. A GPU throws this at the next read or `synchronize`.
class LinAlgError : public ValueError {
 public:
  using ValueError::ValueError;
};

// Products.

using plait::matmul;
using plait::matrix_transpose;
using plait::tensordot;
using plait::vecdot;

/// The cross product of the vectors along an axis. Throws `ValueError` unless they have 3 elements.
Tensor cross(const Tensor& x1, const Tensor& x2, LastAxisOptions options = {});
/// The matrix of x1[i] * x2[j]. Throws `ValueError` unless both are vectors.
Tensor outer(const Tensor& x1, const Tensor& x2);
/// The Kronecker product of each column of a with that of b. Throws `ValueError` unless they have
/// as many columns.
Tensor khatri_rao(const Tensor& a, const Tensor& b);
/// x multiplied by itself n times, or its inverse if n is negative, which throws as `inv` does.
Tensor matrix_power(const Tensor& x, std::int64_t n);

/// Which diagonal: above the main one if positive.
struct OffsetOptions {
  std::int64_t offset = 0;
};

/// A view of a diagonal of each matrix.
Tensor diagonal(const Tensor& x, OffsetOptions options = {});

/// Options of `trace`.
struct TraceOptions {
  std::int64_t offset = 0;
  std::optional<DType> dtype{};
};

/// The sum of a diagonal of each matrix, in the dtype that `sum` gives.
Tensor trace(const Tensor& x, TraceOptions options = {});

// Systems of equations. A right-hand side with one axis is a vector, and any other is matrices.

/// The x for which x1 @ x = x2. Throws `LinAlgError` if x1 is singular or not finite.
Tensor solve(const Tensor& x1, const Tensor& x2);
/// The inverse. Throws `LinAlgError` if x is singular or not finite.
Tensor inv(const Tensor& x);

/// Options of `solve_triangular`.
struct SolveTriangularOptions {
  /// 1 solves with the transpose, and 2 with the conjugate transpose.
  int trans = 0;
  bool lower = false;
  /// Whether the diagonal is taken as ones, unread.
  bool unit_diagonal = false;
};

/// The x for which a @ x = b, reading one triangle of a. Throws `LinAlgError` if an element of the
/// diagonal is zero or not finite.
Tensor solve_triangular(const Tensor& a, const Tensor& b, SolveTriangularOptions options = {});

/// How many diagonals a band has below and above the main one.
struct Band {
  std::int64_t lower;
  std::int64_t upper;
};

/// The x for which a @ x = b, given a's diagonals as the rows of ab: ab[upper + i - j, j] is
/// a[i, j]. Throws `ValueError` unless it has a row for each, and `LinAlgError` as `solve` does.
Tensor solve_banded(Band l_and_u, const Tensor& ab, const Tensor& b);

/// The determinant, which is NaN for a matrix that is not finite.
Tensor det(const Tensor& x);

/// What `slogdet` returns.
struct SlogdetResult {
  Tensor sign;
  Tensor logabsdet;
};

/// The determinant as sign * exp(logabsdet), which does not overflow: 0 and -inf if x is singular.
SlogdetResult slogdet(const Tensor& x);

// Factorizations.

/// Options of `cholesky`.
struct CholeskyOptions {
  bool upper = false;
};

/// The lower triangular L with x = L @ L.H, or with `upper` its conjugate transpose. Only that
/// triangle of x is read. Throws `LinAlgError` unless x is positive definite and finite.
Tensor cholesky(const Tensor& x, CholeskyOptions options = {});
/// The x for which a @ x = b, given the `cholesky` factor c of a, of which one triangle is read. In
/// Python, c comes with whether it is lower, as in SciPy. Throws as `solve_triangular` does.
Tensor cho_solve(const Tensor& c, const Tensor& b, CholeskyOptions options = {});

/// What `lu` returns.
struct LuResult {
  Tensor P;
  Tensor L;
  Tensor U;
};

/// a = P @ L @ U, with a permutation P, a lower triangular L with ones on its diagonal and an upper
/// triangular U. a may be singular or oblong. Throws `LinAlgError` if it is not finite.
LuResult lu(const Tensor& a);

/// What `lu_factor` returns.
struct LuFactorResult {
  /// U, and below its diagonal L.
  Tensor lu;
  /// Step i exchanged rows i and piv[i].
  Tensor piv;
};

/// The factors of `lu`, packed for `lu_solve`.
LuFactorResult lu_factor(const Tensor& a);

/// 1 solves with the transpose, and 2 with the conjugate transpose.
struct LuSolveOptions {
  int trans = 0;
};

/// As `solve`, given the matrix's `lu_factor`. Throws `ValueError` for pivots that do not fit it.
Tensor lu_solve(const LuFactorResult& lu_and_piv, const Tensor& b, LuSolveOptions options = {});

/// `"reduced"` keeps the columns of Q that x needs, and `"complete"` makes Q square.
struct QrOptions {
  std::string_view mode = "reduced";
};

/// What `qr` returns.
struct QrResult {
  Tensor Q;
  Tensor R;
};

/// x = Q @ R, with orthonormal columns in Q and an upper triangular R. NaN propagates. Throws
/// `ValueError` for an unknown mode.
QrResult qr(const Tensor& x, QrOptions options = {});

/// What `eigh` and `eig` return. The eigenvectors are columns, of length 1.
struct EigResult {
  Tensor eigenvalues;
  Tensor eigenvectors;
};

/// The ascending eigenvalues and the eigenvectors of a Hermitian matrix, of which the lower
/// triangle is read. Throws `LinAlgError` if that is not finite.
EigResult eigh(const Tensor& x);
/// The same for a @ v = value · b @ v, with vᴴ @ b @ v = 1. Also throws `LinAlgError` unless b is
/// positive definite, and `ValueError` unless the matrices have one size.
EigResult eigh(const Tensor& a, const Tensor& b);
/// The eigenvalues of `eigh`.
Tensor eigvalsh(const Tensor& x);

/// Whether U and Vh are square, or keep one vector for each singular value.
struct SvdOptions {
  bool full_matrices = true;
};

/// What `svd` returns.
struct SvdResult {
  Tensor U;
  Tensor S;
  Tensor Vh;
};

/// x = U @ diag(S) @ Vh, with orthonormal columns in U and rows in Vh, and S descending. Throws
/// `LinAlgError` if x is not finite.
SvdResult svd(const Tensor& x, SvdOptions options = {});
/// The singular values of `svd`.
Tensor svdvals(const Tensor& x);

/// `"right"` gives a = u @ p, and `"left"` a = p @ u.
struct PolarOptions {
  std::string_view side = "right";
};

/// What `polar` returns.
struct PolarResult {
  Tensor u;
  Tensor p;
};

/// a as a product of u, with orthonormal columns or rows, and a positive semidefinite p. Throws as
/// `svd` does, and `ValueError` for an unknown side.
PolarResult polar(const Tensor& a, PolarOptions options = {});

/// The complex eigenvalues and eigenvectors of any square matrix (*host*). Throws `LinAlgError` if
/// it is not finite.
EigResult eig(const Tensor& x);
/// The eigenvalues of `eig` (*host*).
Tensor eigvals(const Tensor& x);

/// `"real"` keeps a real matrix's factors real, with a 2 by 2 block on the diagonal for each pair
/// of complex eigenvalues. `"complex"` makes them triangular.
struct SchurOptions {
  std::string_view output = "real";
};

/// What `schur` and `rsf2csf` return.
struct SchurResult {
  Tensor T;
  Tensor Z;
};

/// a = Z @ T @ Z.H, with a unitary Z and an upper triangular T (*host*, no gradient). Throws
/// `LinAlgError` if a is not finite, and `ValueError` for an unknown output.
SchurResult schur(const Tensor& a, SchurOptions options = {});
/// The complex Schur form of a real one.
SchurResult rsf2csf(const Tensor& t, const Tensor& z);

/// What `qz` returns.
struct QzResult {
  Tensor AA;
  Tensor BB;
  Tensor Q;
  Tensor Z;
};

/// a = Q @ AA @ Z.H and b = Q @ BB @ Z.H, with unitary Q and Z and upper triangular AA and BB
/// (*host*, no gradient). Throws as `schur` does.
QzResult qz(const Tensor& a, const Tensor& b, SchurOptions options = {});

// Least squares. These throw as `svd` does.

/// Singular values up to `rtol` times the largest count as zero. By default it is the machine
/// epsilon times the larger size. A tensor has one for each matrix.
struct RankOptions {
  std::optional<Operand> rtol{};
};

/// The number of singular values that count.
Tensor matrix_rank(const Tensor& x, const RankOptions& options = {});
/// The Moore-Penrose pseudo-inverse.
Tensor pinv(const Tensor& x, const RankOptions& options = {});

/// `rcond` is the `rtol` of `pinv`.
struct LstsqOptions {
  std::optional<Operand> rcond{};
};

/// What `lstsq` returns.
struct LstsqResult {
  Tensor x;
  /// The squared length of each column of b - a @ x, whatever the rank.
  Tensor residuals;
  Tensor rank;
  /// The singular values of a.
  Tensor s;
};

/// The shortest x that brings a @ x nearest to b.
LstsqResult lstsq(const Tensor& a, const Tensor& b, const LstsqOptions& options = {});

// Norms. They overflow only if the result does, and their gradient at zero is zero.

/// Options of `vector_norm`.
struct VectorNormOptions {
  Axes axis{};
  bool keepdims = false;
  double ord = 2;
};

/// sum(abs(x) ** ord) ** (1 / ord), or its limit for an infinite order. Order 0 counts the elements
/// that are not zero. Throws `ValueError` for an order of NaN.
Tensor vector_norm(const Tensor& x, const VectorNormOptions& options = {});

/// The order of a norm: a number or a name.
struct Order {
  template <Element T>
  Order(T order) : number(order) {}
  Order(const char* order) : name(order) {}

  std::optional<double> number;
  std::string_view name;
};

/// Options of `matrix_norm`.
struct MatrixNormOptions {
  bool keepdims = false;
  Order ord = "fro";
};

/// The norm of each matrix: `"fro"` is that of its elements and `"nuc"` the sum of its singular
/// values; 1 is the largest sum of a column, 2 the largest singular value and infinity the largest
/// sum of a row, and their negatives are the smallest. Throws `ValueError` for another order.
Tensor matrix_norm(const Tensor& x, const MatrixNormOptions& options = {});

/// Options of `norm`.
struct NormOptions {
  std::optional<Order> ord{};
  Axes axis{};
  bool keepdims = false;
};

/// As in NumPy: `vector_norm` along one axis and `matrix_norm` along two, or with no order the
/// length of all the elements. Throws `ValueError` for an order along any other number of axes.
Tensor norm(const Tensor& x, const NormOptions& options = {});

/// The order of `matrix_norm` to measure in.
struct CondOptions {
  std::optional<Order> p{};
};

/// The condition number, by default in order 2, which is infinite for a singular matrix. Throws
/// `ValueError` for an empty one, and `LinAlgError` for one that is not finite.
Tensor cond(const Tensor& x, const CondOptions& options = {});

// Functions of matrices. They throw `LinAlgError` for a matrix that is not finite, or on whose
// eigenvalues the function is not defined. Those that go through the Schur form give a real result
// for real matrices if all of it is real, and otherwise a complex one.

/// The exponential. Throws `LinAlgError` if the norm exceeds about 10 ** 10.
Tensor expm(const Tensor& a);
/// The principal square root (*host* Schur form).
Tensor sqrtm(const Tensor& a);
/// The principal logarithm (*host* Schur form).
Tensor logm(const Tensor& a);
/// The matrix whose eigenvalues are the signs of the real parts of a's (*host* Schur form).
Tensor signm(const Tensor& a);
/// a to a real power (*host* Schur form). Throws `ValueError` if that is not finite.
Tensor fractional_matrix_power(const Tensor& a, double t);
/// The matrix with a's eigenvectors and `func` of its eigenvalues, which it gets as `complex128` on
/// the CPU (*host*, no gradient). Throws `LinAlgError` if eigenvalues nearly repeat and a is nearly
/// defective, where values of `func` do not determine the result.
Tensor funm(const Tensor& a, const std::function<Tensor(const Tensor&)>& func);

}  // namespace linalg
}  // namespace plait
#pragma GCC visibility pop
