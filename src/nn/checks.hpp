#pragma once

#include "core/shape.hpp"
#include "ops/kit/require.hpp"

namespace plait::detail {

/// Throws `TypeError` unless the argument called `name` is floating.
inline void require_floating(const Tensor& x, const char* name, const char* function) {
  if (!x.dtype().is_floating()) {
    fail<TypeError>(function, name, " must be floating-point, not ", x.dtype());
  }
}

/// Throws `ValueError` if the argument called `name` is given with another shape than `expected`.
inline void require_shape(const std::optional<Tensor>& x, const Shape& expected, const char* name,
                          const char* function) {
  if (x && x->shape() != expected) {
    fail<ValueError>(function, name, " is ", x->shape(), " but must be ", expected);
  }
}

/// Throws unless the argument called `name`, if it is given, is real and broadcasts to `shape`.
inline void check_broadcast(const std::optional<Tensor>& x, const char* name, const Shape& shape,
                            const char* function) {
  if (!x) return;
  require_real(*x, function);
  if (!broadcasts_to(x->shape(), shape)) {
    fail<ValueError>(function, name, " is ", x->shape(), ", which does not broadcast to ", shape);
  }
}

/// The shape of x · weightᵀ + bias. Throws unless x is floating and the shapes fit.
inline Shape linear_shape(const Tensor& x, const Shape& weight, const std::optional<Tensor>& bias,
                          const char* function) {
  require_floating(x, "x", function);
  if (x.ndim() == 0 || weight.size() != 2 || x.shape(-1) != weight[1]) {
    fail<ValueError>(function, "x is ", x.shape(), " and weight is ", weight,
                     ", but they must be [..., in] and [out, in]");
  }
  require_shape(bias, {weight[0]}, "bias", function);
  Shape shape = x.shape();
  shape.back() = weight[0];
  return shape;
}

}  // namespace plait::detail
