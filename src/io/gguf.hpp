#pragma once

// One GGUF file. `gguf_shards.hpp` puts several together.

#include "io/catalog.hpp"

namespace plait::detail::gguf {

/// Reads the header, and checks it against the file. A later shard that names no alignment may
/// have been padded to the first one's, which is `inherited_alignment`.
Catalog read_catalog(const std::shared_ptr<InputFile>& file,
                     std::optional<std::uint32_t> inherited_alignment = std::nullopt);

/// The bytes before the tensors' elements, without padding. Throws `TypeError` for a dtype that
/// GGUF lacks, and `ValueError` for what `read_catalog` would refuse.
std::string header_of(const io::OrderedTensors& tensors, const io::Metadata& metadata,
                      std::uint32_t alignment);

/// Writes a header and its tensors, each padded to the alignment.
void write(AtomicOutputFile& file, const std::string& header, const io::OrderedTensors& tensors,
           std::uint32_t alignment);

}  // namespace plait::detail::gguf
