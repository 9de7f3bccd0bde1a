#pragma once

// A GGUF checkpoint: `m.gguf`, or the shards `m-00001-of-00003.gguf` and so on. There is no index.
// Each shard is a whole GGUF file, and the first has the metadata.

#include "io/catalog.hpp"
#include "io/name_filter.hpp"

namespace plait::detail::gguf {

/// The tensors that `filter` takes. It opens no shard after the one that satisfies the filter.
Catalog read_checkpoint(const std::filesystem::path& path, NameFilter& filter);

void save_checkpoint(const std::filesystem::path& path, const io::OrderedTensors& tensors,
                     const io::SaveOptions& options);

}  // namespace plait::detail::gguf
