#pragma once

#include <functional>

#include "plait/tensor.hpp"

namespace plait::detail {

/// The objective at some length along a direction.
struct LinePoint {
  double length;
  double loss;
  /// The derivative along the direction.
  double slope;
  Tensor gradient;
};

/// A point that meets the strong Wolfe conditions, by bracketing and then zooming with cubic
/// interpolation (Nocedal and Wright, algorithms 3.5 and 3.6). It gives the best so far after
/// `most_trials` more than the first, or once the bracket is narrower than `resolution`.
LinePoint strong_wolfe(const std::function<LinePoint(double)>& evaluate, const LinePoint& origin,
                       double first_length, double resolution, std::int64_t most_trials);

}  // namespace plait::detail
