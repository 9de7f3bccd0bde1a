#pragma once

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
      return b < a || std::isnan(b) ? b : a;
    default:
      return b > a || std::isnan(b) ? b : a;
  }
}

}  // namespace plait::detail::cpu
