// The parameter of `factor.cuh`. `Factorization` describes the methods and their operands.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

enum class FactorMethod : uint8 {
  lu,
  permutation,
  cholesky,
  reflect,
  expand_reflections,
  solve_triangular,
  solve_banded,
  orthogonalize,
};

/// An operand of every matrix in a batch.
struct BatchedOperand {
  /// Where the first matrix's is.
  void* data;
  /// The bytes from there to the next matrix's.
  int64 step;
};

struct FactorParams {
  BatchedOperand first, second, status;
  int64 rows, columns, size;
  /// The number of reflections, or of a banded system's right-hand sides.
  int64 second_size;
  int64 is_lower, has_unit_diagonal, is_transposed;
};

}  // namespace plait::kernels
