#pragma once

#include <optional>

#include "plait/dtype.hpp"

namespace plait::detail {

/// The dtype of a sum or product of `dtype`, unless another is requested.
inline DType sum_type(DType dtype, std::optional<DType> requested) {
  if (requested) return *requested;
  if (dtype.is_inexact()) return dtype;
  return dtype.kind() == Kind::unsigned_integer ? uint64 : int64;
}

}  // namespace plait::detail
