#pragma once

#include "plait/tensor.hpp"

namespace plait::detail {

/// The inclusive scan along the last axis with an associative function. It is composed of calls of
/// that function, and so has its derivatives.
Tensor scan_by_pairs(const Tensor& x, Tensor (*combine)(const Operand&, const Operand&));

}  // namespace plait::detail
