#pragma once

// Divide and conquer for tridiagonal and bidiagonal matrices. LAPACK solves the leaves, deflates
// and finds each root of a secular equation. Its drivers do all that on one thread, and these on
// the pool.
//
// Both replace the diagonal d by the ascending values, and destroy the other diagonal e. They leave
// the vectors unsorted, and return the place of each, or null if an iteration did not converge.

#include "backends/cpu/linalg/column_major.hpp"

namespace plait::detail::cpu {

/// The eigenvectors of a symmetric matrix, whose norm must not be far below 1.
template <class T>
const int* solve_tridiagonal(Workspace<T>& workspace, T* d, T* e, ColumnMajor<T> z);

/// The singular vectors of an upper bidiagonal matrix: the columns of u, and the rows of vt.
template <class T>
const int* solve_bidiagonal(Workspace<T>& workspace, T* d, T* e, ColumnMajor<T> u,
                            ColumnMajor<T> vt);

}  // namespace plait::detail::cpu
