#pragma once

// A layer that is moved gets new parameters. An optimizer that was made before would go on with the
// old ones and train nothing, so it asks here.

#include "plait/tensor.hpp"

namespace plait::detail {

void note_replaced(const Tensor& parameter);
bool was_replaced(const Tensor& parameter);

}  // namespace plait::detail
