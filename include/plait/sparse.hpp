#pragma once

#include <cstdint>
#include <memory>

#include "plait/index.hpp"

#pragma GCC visibility push(default)
namespace plait {

namespace detail {
class SparsePattern;
struct SparseAccess;
}  // namespace detail

namespace sparse {

/// How a matrix says where its entries are: by coordinates, by compressed rows, or by compressed
/// columns. Repeated products `A @ x` are fastest with `csr`.
enum class Format : std::uint8_t { coo, csr, csc };

struct Equilibrated;

/// Options of `SparseMatrix::equilibrate`.
struct EquilibrateOptions {
  /// Each brings the largest magnitudes of all rows and columns about twice as close to 1, on a
  /// logarithmic scale.
  int iterations = 10;
};

/// A matrix that stores only some entries: a fixed pattern, and a tensor with a value for each
/// entry. Entries may be in any order, and those at one place add up.
///
/// It is a handle, as a tensor is: copies share the values, and products see writes to them.
/// Gradients flow to the values through every function.
class SparseMatrix {
 public:
  /// A handle to nothing, to be assigned later. Any other use throws `ValueError`.
  SparseMatrix() = default;

  /// COO, CSR or CSC.
  Format format() const;
  /// [rows, columns].
  Shape shape() const;
  /// The size of one axis; negative axes count from the end. Throws `IndexError`.
  std::int64_t shape(int axis) const;
  /// The number of stored entries, counting duplicates and zeros.
  std::int64_t nnz() const { return values_.size(); }
  /// The dtype of the values.
  DType dtype() const { return values_.dtype(); }
  /// Where the values and the pattern are.
  Device device() const { return values_.device(); }

  /// The stored entries [nnz], which may require a gradient.
  const Tensor& values() const { return values_; }
  /// The row of each entry, in any format, as a new `int64` tensor.
  Tensor rows() const;
  /// The column of each entry, in any format, as a new `int64` tensor.
  Tensor cols() const;
  /// The column of each entry of CSR, or the row of each of CSC, as a new `int64` tensor. Throws
  /// `ValueError` for COO.
  Tensor indices() const;
  /// Where each row of CSR or column of CSC starts among the entries, and then `nnz`, as a new
  /// `int64` tensor. Throws `ValueError` for COO.
  Tensor indptr() const;

  /// The same pattern with other values, which are not copied. What has been derived from the
  /// pattern is shared. Throws `ValueError` unless they are [nnz] and on the matrix's device.
  SparseMatrix with_values(const Tensor& values) const;
  /// Whether both have one pattern by descent, as through `with_values`. No indices are compared.
  bool shares_pattern_with(const SparseMatrix& other) const;

  /// The matrix as a tensor, with zeros where nothing is stored.
  Tensor to_dense() const;
  /// The same entries in the same order, as COO.
  SparseMatrix to_coo() const;
  /// The matrix as CSR, with each row's columns ascending and duplicates added up.
  SparseMatrix to_csr() const;
  /// The matrix as CSC, with each column's rows ascending and duplicates added up.
  SparseMatrix to_csc() const;
  /// The matrix on `device`: itself if it is there, or else a copy.
  SparseMatrix to_device(Device device) const;
  /// The matrix with its values cast to `dtype`. Throws as a tensor's `astype` does.
  SparseMatrix astype(DType dtype) const;
  /// The transpose, which shares the values: CSR becomes CSC, and CSC becomes CSR.
  SparseMatrix T() const;
  /// The complex conjugate.
  SparseMatrix conj() const;
  /// The matrix without the elements whose magnitude is at most `threshold`. NaN stays. Throws
  /// `ValueError` for a threshold that is negative or NaN.
  SparseMatrix prune(double threshold = 0) const;

  /// Some rows, or with `{rows, cols}` some columns of those, as a matrix in the same format. Each
  /// is a slice, a vector of positions or a mask, or an integer, which keeps its axis. Waits for
  /// the device. Throws `IndexError` for a position out of range, or for two vectors.
  SparseMatrix operator[](const Index& index) const;

  /// The elements (i, i + offset) as a vector.
  Tensor diagonal(std::int64_t offset = 0) const;
  /// The sum of all elements, or along an axis, as a tensor. Throws as a tensor's `sum` does.
  Tensor sum(const SumOptions& options = {}) const;
  /// The `ord`-norm of each row. Throws `ValueError` unless `ord` is positive; infinity gives the
  /// largest magnitude.
  Tensor row_norms(double ord = 2) const;
  /// The `ord`-norm of each column. Throws as `row_norms` does.
  Tensor col_norms(double ord = 2) const;
  /// diag(scale) · A. Throws `ValueError` unless `scale` has an element for each row.
  SparseMatrix scale_rows(const Tensor& scale) const;
  /// A · diag(scale). Throws `ValueError` unless `scale` has an element for each column.
  SparseMatrix scale_cols(const Tensor& scale) const;
  /// Scales rows and columns until the largest magnitude in each is about 1, by Ruiz's method,
  /// which keeps symmetry. An empty one has the scale 1. Gives the scaled matrix, the rows' scale
  /// and the columns'. Throws `ValueError` for a negative count of iterations.
  Equilibrated equilibrate(const EquilibrateOptions& options = {}) const;

 private:
  friend struct detail::SparseAccess;

  std::shared_ptr<const detail::SparsePattern> pattern_;
  Tensor values_;
  /// Whether the pattern's first axis is the columns.
  bool is_transposed_ = false;
  bool is_compressed_ = false;
};

/// matrix = diag(row_scale) · A · diag(col_scale).
struct Equilibrated {
  SparseMatrix matrix;
  Tensor row_scale;
  Tensor col_scale;
};

/// The matrix with `values[i]` at (`rows[i]`, `cols[i]`). The values are shared and the indices
/// copied. Throws `TypeError` unless the indices are integers, `ValueError` if the lengths or
/// devices differ, and `IndexError` for an index that is negative or too large, which a GPU
/// reports at the next read or `synchronize`.
SparseMatrix coo(const Tensor& values, const Tensor& rows, const Tensor& cols, const Shape& shape);

/// The matrix whose row i has the `values` from `indptr[i]` up to `indptr[i + 1]`, in the columns
/// `indices`. Throws as `coo` does, and `ValueError` unless `indptr` has one more element than
/// there are rows, starts at 0, never decreases, and ends at the number of values.
SparseMatrix csr(const Tensor& values, const Tensor& indices, const Tensor& indptr,
                 const Shape& shape);

/// As `csr`, with rows and columns exchanged.
SparseMatrix csc(const Tensor& values, const Tensor& indices, const Tensor& indptr,
                 const Shape& shape);

/// Options of `from_dense`.
struct FromDenseOptions {
  Format format = Format::csr;
  double threshold = 0;
};

/// The elements of x whose magnitude exceeds `threshold`, and its NaNs. Throws `ValueError` unless
/// x is a matrix and the threshold is at least 0.
SparseMatrix from_dense(const Tensor& x, const FromDenseOptions& options = {});

/// The square CSR matrix that has the vector x on its diagonal. Throws `ValueError` unless x has
/// one axis.
SparseMatrix from_diagonal(const Tensor& x);

/// The product with a vector, a matrix or a stack of matrices. Elements that are not stored take no
/// part, so they do not spread a NaN in b. Throws `ValueError` if the inner sizes differ.
Tensor matmul(const SparseMatrix& a, const Tensor& b);
/// As above, with the dense operand on the left.
Tensor matmul(const Tensor& a, const SparseMatrix& b);
/// The product of two sparse matrices, in a's format. Throws `ValueError` if the inner sizes
/// differ.
SparseMatrix matmul(const SparseMatrix& a, const SparseMatrix& b);

/// The elements of the dense product a · b at the entries of `pattern`, whose values are not used.
/// Throws `ValueError` unless a and b are matrices whose product has the pattern's shape.
SparseMatrix sampled_matmul(const Tensor& a, const Tensor& b, const SparseMatrix& pattern);

// Element-wise arithmetic. Sparse operands have one shape, to which a dense one broadcasts; else
// these throw `ValueError`. A sum stores what either operand does, a product what both do, and a
// quotient what the dividend does, even where the value is 0. A sum with a tensor is dense.
SparseMatrix operator-(const SparseMatrix& a);
SparseMatrix operator+(const SparseMatrix& a, const SparseMatrix& b);
SparseMatrix operator-(const SparseMatrix& a, const SparseMatrix& b);
SparseMatrix operator*(const SparseMatrix& a, const SparseMatrix& b);
SparseMatrix operator/(const SparseMatrix& a, const SparseMatrix& b);
SparseMatrix operator*(const SparseMatrix& a, const Operand& b);
SparseMatrix operator*(const Operand& a, const SparseMatrix& b);
SparseMatrix operator/(const SparseMatrix& a, const Operand& b);
Tensor operator+(const SparseMatrix& a, const Tensor& b);
Tensor operator+(const Tensor& a, const SparseMatrix& b);
Tensor operator-(const SparseMatrix& a, const Tensor& b);
Tensor operator-(const Tensor& a, const SparseMatrix& b);

}  // namespace sparse
}  // namespace plait
#pragma GCC visibility pop
