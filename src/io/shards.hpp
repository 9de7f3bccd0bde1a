#pragma once

#include "io/safetensors.hpp"

namespace plait::detail {

inline constexpr std::string_view index_suffix = ".safetensors.index.json";

io::NamedTensors load_shards(const std::filesystem::path& index, Device device);
void save_shards(const std::filesystem::path& index, const io::NamedTensors& tensors,
                 const Metadata& metadata, std::int64_t max_shard_size);

}  // namespace plait::detail
