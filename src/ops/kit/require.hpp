#pragma once

#include "plait/tensor.hpp"
#include "platform/errors.hpp"

namespace plait::detail {

/// Throws `TypeError` for complex numbers.
inline void require_real(const Tensor& x, const char* function) {
  if (x.dtype().is_complex()) fail<TypeError>(function, "not defined for ", x.dtype());
}

}  // namespace plait::detail
