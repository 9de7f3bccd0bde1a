#pragma once

#include <cstdint>
#include <vector>

namespace plait::detail {

inline constexpr std::int64_t sobol_dimensions = 21201;
inline constexpr int sobol_bits = 32;

/// The direction numbers of the first dimensions, `sobol_bits` for each, as fractions of 2^32.
std::vector<std::uint32_t> sobol_directions(std::int64_t dimensions);

}  // namespace plait::detail
