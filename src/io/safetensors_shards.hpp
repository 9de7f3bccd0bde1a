#pragma once

#include "io/name_filter.hpp"
#include "io/safetensors.hpp"

namespace plait::detail {

/// How the names of an index's shards start, or nothing if this is not the name of an index. That
/// may have a variant, as `model.safetensors.index.fp16.json` does, whose stem is `model.fp16`.
std::optional<std::string> shard_stem(const std::string& filename);

/// The tensors that the index lists and `filter` takes. It opens only the shards that hold them.
Catalog read_sharded_catalog(const std::filesystem::path& index, NameFilter& filter);
void save_shards(const std::filesystem::path& index, const io::OrderedTensors& tensors,
                 const io::Metadata& metadata, std::int64_t max_shard_size);

}  // namespace plait::detail
