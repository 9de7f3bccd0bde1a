#pragma once

namespace plait::detail {

/// The slope at distance 1 of the cubic filter that OpenCV and PyTorch use.
inline constexpr double sharp_cubic = -0.75;

// Keys's cubic filter with that slope, for a number or a `Value`.

/// For a distance from 0 to 1.
template <class T>
T cubic_near(const T& distance, double slope) {
  return (distance * (slope + 2) - (slope + 3)) * distance * distance + 1;
}

/// For a distance from 1 to 2.
template <class T>
T cubic_far(const T& distance, double slope) {
  return (distance - 1) * (distance - 2) * (distance - 2) * slope;
}

}  // namespace plait::detail
