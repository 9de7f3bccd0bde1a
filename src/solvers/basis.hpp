#pragma once

#include "solvers/support.hpp"

namespace plait::detail::solvers {

/// Orthonormal vectors on a device, as Arnoldi's method builds them.
class Basis {
 public:
  /// Room for `capacity` vectors like `model`. With `metric`, the inner product is uᴴ @ metric(v).
  Basis(int64_t capacity, const Tensor& model, UnaryFunction metric = {})
      : rows_(empty({capacity, model.size()}, {model.dtype(), model.device()})),
        metric_(std::move(metric)) {}

  int64_t size() const { return size_; }
  Tensor operator[](int64_t i) const { return rows_[i]; }

  /// Adds the part of w that is new, and reads w's coefficients, of which the last is that part's
  /// length. If it is 0, w lies in the span and nothing is added.
  std::vector<Complex> extend(const Tensor& w);
  /// Sums of the first vectors, with a vector or the rows of a matrix of weights on the host.
  Tensor combined(const Tensor& weights) const;
  /// Makes the rows, which must be orthonormal, the only vectors.
  void assign(const Tensor& rows);

 private:
  Tensor rows_;
  UnaryFunction metric_;
  int64_t size_ = 0;
};

/// The length of x in a positive definite metric, or without one its usual length, as [1].
Tensor length_in(const UnaryFunction& metric, const Tensor& x);

/// Numbers from the host as a tensor like `model`. If that is real, their real parts.
Tensor numbers_like(const Tensor& numbers, const Tensor& model);

}  // namespace plait::detail::solvers
