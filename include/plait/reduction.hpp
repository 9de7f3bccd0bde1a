#pragma once

#include "plait/tensor.hpp"

// Narrow floats accumulate in `float32`, and sums are pairwise or better. An axis out of range
// throws `IndexError`, and one named twice `ValueError`.
#pragma GCC visibility push(default)
namespace plait {

/// The sum; by default integers and bool give `int64`, or `uint64` if unsigned.
Tensor sum(const Tensor& x, const SumOptions& options = {});
/// The product, in the dtype that `sum` gives.
Tensor prod(const Tensor& x, const SumOptions& options = {});
/// The mean; integers give `float32`, and no elements NaN.
Tensor mean(const Tensor& x, const ReduceOptions& options = {});
/// The variance, from the deviations about the mean; NaN if the divisor is not positive.
Tensor var(const Tensor& x, const VarianceOptions& options = {});
/// The square root of `var`.
Tensor std(const Tensor& x, const VarianceOptions& options = {});
/// log(sum(exp(x))) without overflow. Throws `TypeError` for complex numbers.
Tensor logsumexp(const Tensor& x, const ReduceOptions& options = {});

/// The largest element, or NaN if there is one; ties share the gradient. Throws `ValueError` for an
/// empty axis and `TypeError` for complex numbers.
Tensor max(const Tensor& x, const ReduceOptions& options = {});
/// The smallest element; otherwise as `max`.
Tensor min(const Tensor& x, const ReduceOptions& options = {});
/// The position of the first NaN, or else of the first largest element. Throws as `max` does.
Tensor argmax(const Tensor& x, const SearchOptions& options = {});
/// The position of the first NaN, or else of the first smallest element. Throws as `max` does.
Tensor argmin(const Tensor& x, const SearchOptions& options = {});

/// Whether every element is nonzero.
Tensor all(const Tensor& x, const ReduceOptions& options = {});
/// Whether some element is nonzero.
Tensor any(const Tensor& x, const ReduceOptions& options = {});
/// The number of nonzero elements.
Tensor count_nonzero(const Tensor& x, const ReduceOptions& options = {});

}  // namespace plait
#pragma GCC visibility pop
