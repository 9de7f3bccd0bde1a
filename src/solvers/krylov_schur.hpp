#pragma once

#include "solvers/operator.hpp"

namespace plait::detail::solvers {

/// Which eigenvalues are wanted, and how hard to look.
struct EigenSearch {
  const char* function;
  bool is_hermitian;
  /// Those that score highest are wanted. For a real operator, conjugates must score the same.
  std::function<double(Complex)> score;
  int64_t k;
  int64_t ncv;
  int64_t maxiter;
  double tol;
  /// Of the inner product in which the operator is Hermitian and vectors have the length 1, if that
  /// is not the usual one.
  UnaryFunction metric{};
};

/// The pairs that were found, best first. They are complex unless the operator is Hermitian.
struct Eigenpairs {
  /// On the host.
  Tensor values;
  /// As rows.
  Tensor vectors;
  /// About the largest magnitude of any eigenvalue, to which rounding errors are relative.
  double radius = 0;
};

/// `start` has the dtype of the operator's products.
Eigenpairs search_eigenpairs(const Operator& a, const Tensor& start, const EigenSearch& search);

/// The same random vector for the same arguments, on any device.
Tensor arbitrary_vector(int64_t size, const TensorOptions& options, std::uint64_t seed = 0);

}  // namespace plait::detail::solvers
