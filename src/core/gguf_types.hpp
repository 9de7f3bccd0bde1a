#pragma once

#include "core/block_types.hpp"

namespace plait::detail {

inline constexpr std::size_t gguf_type_count = 13;

/// Twice the values of E2M1, which makes them integers.
inline constexpr std::array<float, 16> doubled_e2m1{0, 1,  2,  3,  4,  6,  8,  12,
                                                    0, -1, -2, -3, -4, -6, -8, -12};

/// The block dtypes that are built in, in the order of their constants in `plait/quant.hpp`.
const std::array<BlockType, gguf_type_count>& gguf_types();

}  // namespace plait::detail
