#pragma once

#include "core/block_types.hpp"

namespace plait::detail {

inline constexpr std::size_t gguf_type_count = 13;

/// The block dtypes that are built in, in the order of their constants in `plait/quant.hpp`.
const std::array<BlockType, gguf_type_count>& gguf_types();

}  // namespace plait::detail
