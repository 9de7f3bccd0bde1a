#pragma once

#include "core/errors.hpp"
#include "plait/tensor.hpp"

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

}  // namespace plait::detail
