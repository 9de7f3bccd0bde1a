#pragma once

// What the shards of safetensors and of GGUF have in common.

#include "plait/io.hpp"

namespace plait::detail {

using Shards = std::vector<io::OrderedTensors>;

/// The tensors in order, with at most `max_shard_size` bytes in a shard that has several.
Shards split(const io::OrderedTensors& tensors, std::int64_t max_shard_size);

/// Such as `stem-00001-of-00003`.
std::string shard_name(const std::string& stem, std::size_t number, std::size_t count);

}  // namespace plait::detail
