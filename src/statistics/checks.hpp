#pragma once

#include "ops/indexing/selection.hpp"
#include "ops/kit/require.hpp"
#include "plait/operators.hpp"

namespace plait::detail {

/// Whether SciPy's `nan_policy` leaves NaNs out. `refusal` is the message of `require_all` if it
/// forbids them.
inline bool omits_nan(const Tensor& x, std::string_view policy, const char* function,
                      const char* refusal) {
  if (policy != "propagate" && policy != "omit" && policy != "raise") {
    fail<ValueError>(function, "the nan_policy \"", policy,
                     "\" is not one of propagate, omit and raise");
  }
  if (policy == "raise") require_all(~isnan(x), refusal);
  return policy == "omit";
}

}  // namespace plait::detail
