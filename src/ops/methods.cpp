// The methods of `Tensor` that only call the function of the same name.

#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"
#include "plait/reduction.hpp"
#include "platform/errors.hpp"

namespace plait {

Tensor Tensor::T() const {
  if (ndim() != 2) {
    detail::fail<ValueError>("T", "needs a matrix, but the shape is ", shape(), "; use mT");
  }
  return mT();
}

Tensor Tensor::mT() const { return matrix_transpose(*this); }
Tensor Tensor::astype(DType dtype, const CastOptions& options) const {
  return plait::astype(*this, dtype, options);
}
Tensor Tensor::reshape(const Shape& shape, ReshapeOptions options) const {
  return plait::reshape(*this, shape, options);
}
Tensor Tensor::transpose(int axis1, int axis2) const {
  return plait::transpose(*this, axis1, axis2);
}
Tensor Tensor::flatten(int start_axis, int end_axis) const {
  return plait::flatten(*this, start_axis, end_axis);
}
Tensor Tensor::contiguous() const { return plait::contiguous(*this); }
Tensor Tensor::copy() const { return plait::copy(*this); }
Tensor Tensor::sum(const SumOptions& options) const { return plait::sum(*this, options); }
Tensor Tensor::prod(const SumOptions& options) const { return plait::prod(*this, options); }
Tensor Tensor::mean(const ReduceOptions& options) const { return plait::mean(*this, options); }
Tensor Tensor::var(const VarianceOptions& options) const { return plait::var(*this, options); }
Tensor Tensor::std(const VarianceOptions& options) const { return plait::std(*this, options); }
Tensor Tensor::max(const ReduceOptions& options) const { return plait::max(*this, options); }
Tensor Tensor::min(const ReduceOptions& options) const { return plait::min(*this, options); }
Tensor Tensor::all(const ReduceOptions& options) const { return plait::all(*this, options); }
Tensor Tensor::any(const ReduceOptions& options) const { return plait::any(*this, options); }
Tensor Tensor::argmax(const SearchOptions& options) const { return plait::argmax(*this, options); }
Tensor Tensor::argmin(const SearchOptions& options) const { return plait::argmin(*this, options); }

}  // namespace plait
