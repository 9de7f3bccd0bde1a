#pragma once

#include <vector>

#include "primitives/primitive.hpp"

namespace plait::detail {

/// One routine of dense linear algebra on each matrix of a stack, in `float32`, `float64` or their
/// complex types.
///
/// Matrices are column-major, as LAPACK and cuSOLVER have them: an array of them is
/// [..., columns, rows]. The first outputs start as copies of the first inputs, and are
/// overwritten. The last output is each matrix's `int32` status, where a method below has one.
struct Factorization final : PrimitiveBase<Factorization> {
  enum class Method : std::uint8_t {
    /// A → L and U in one, `int32` pivots that count from 1.
    lu,
    /// The pivots of `lu` → for each of `size` rows, the `int64` row that the pivots move there.
    permutation,
    /// A → the factor, in one triangle. The status, or else its diagonal, shows a failure.
    cholesky,
    /// A → R with Householder's vectors below it, their scales.
    reflect,
    /// Those vectors followed by any further columns, their scales → that many columns of Q.
    expand_reflections,
    /// Row-major B, triangular A (one, or one for each) → X, for which A X = B or Aᵀ X = B.
    solve_triangular,
    /// A band with `size` diagonals below the main one and as many rows of zeros above it, B → its
    /// factors, X, pivots.
    solve_banded,
    /// A → it times the rotations that make the first `size` rows of its columns orthogonal. They
    /// are of the order of 1. The status is 0 if that converged, as it is for all that follow.
    orthogonalize,
    /// Hermitian A → its eigenvectors, its ascending eigenvalues.
    eigh,
    /// A, not wide → scratch, its descending singular values, `size` columns of U, Vᴴ.
    svd,
    /// A → scratch, its eigenvalues, its eigenvectors. For a real A the values' real and imaginary
    /// parts are two columns, and so are those of the first vector of a conjugate pair.
    eig,
    /// A → T, Z.
    schur,
    /// A, B → AA, BB, Q, Z.
    qz,
  };

  Factorization(const char* function, Method which, std::int64_t count = 0)
      : PrimitiveBase(function), method(which), size(count) {}

  /// The shape and dtype of each output.
  std::vector<Array> outputs_for(Arrays inputs) const;
  const char* name() const override { return "Factorization"; }
  bool operator==(const Factorization&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  Method method;
  std::int64_t size;
  /// Which triangle `cholesky` and `solve_triangular` read.
  bool is_lower = true;
  /// For `cholesky`, where the back end offers it: the output does not start as a copy, and gets
  /// zeros in its other triangle.
  bool writes_whole_factor = false;
  bool has_unit_diagonal = false;
  bool is_transposed = false;
  /// Whether `eigh`, `svd` and `eig` give more than values.
  bool has_vectors = true;
};

/// The contiguous operands of a `Factorization`, matrix by matrix.
struct FactorizationOperands {
  FactorizationOperands(Arrays all_inputs, Arrays all_outputs);

  /// The part of an operand that belongs to one matrix. An input may be one for all.
  std::byte* input(std::size_t which, std::int64_t entry) const;
  std::byte* output(std::size_t which, std::int64_t entry) const;
  int* status(std::int64_t entry) const { return outputs.back()->data<int>() + entry; }

  Arrays inputs;
  Arrays outputs;
  DType dtype;
  /// How many matrices the first input has, and their sizes.
  std::int64_t count;
  std::int64_t rows;
  std::int64_t columns;
};

/// The letter that starts the names of LAPACK's routines for a dtype: s, d, c or z.
char lapack_letter(DType dtype);

}  // namespace plait::detail
