#pragma once

#include <algorithm>
#include <cmath>

#include "primitives/reduce.hpp"

namespace plait::detail::cpu {

/// Combines two numbers of a compute type as a reduction would.
template <class T>
T combined(Combine combine, T a, T b) {
  // Unsigned arithmetic wraps where signed would be undefined.
  using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  switch (combine) {
    case Combine::add:
      return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
    case Combine::multiply:
      return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
    case Combine::minimum:
      return std::isnan(b) ? b : std::min(a, b);
    default:
      return std::isnan(b) ? b : std::max(a, b);
  }
}

}  // namespace plait::detail::cpu
