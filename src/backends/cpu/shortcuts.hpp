#pragma once

#include "backends/cpu/plan.hpp"

namespace plait::detail::cpu {

/// A map's plan with fewer passes over each tile, and the same results to the bit.
struct ShortenedPlan : Plan {
  explicit ShortenedPlan(const Program& program);
};

/// 1 / (1 + exp(-x)) in `float32` or `float64`, with the roundings of those four steps.
TileKernel sigmoid_kernel(DType dtype);

}  // namespace plait::detail::cpu
