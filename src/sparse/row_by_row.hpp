#pragma once

#include "primitives/sparse_pair.hpp"
#include "sparse/matrix.hpp"

namespace plait::detail {

/// The result by the back end's own kernel, which needs little memory besides it. It is laid out as
/// a is.
///
/// Nothing where a composition must serve: for gradients, traces, other numbers than 32- and 64-bit
/// floats, and matrices with far more rows or columns than entries.
std::optional<sparse::SparseMatrix> row_by_row(SparsePair::Operation operation,
                                               const sparse::SparseMatrix& a,
                                               const sparse::SparseMatrix& b, const char* function);

}  // namespace plait::detail
