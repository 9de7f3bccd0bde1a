#pragma once

#include "backends/cpu/plan.hpp"

namespace plait::detail::cpu {

/// Rewrites the steps of a plan that has no registers yet, for fewer passes over each tile and the
/// same results to the bit.
void take_shortcuts(Plan& plan);

/// 1 / (1 + exp(-x)) in `float32` or `float64`, with the roundings of those four steps.
TileKernel sigmoid_kernel(DType dtype);

}  // namespace plait::detail::cpu
