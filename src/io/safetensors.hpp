#pragma once

#include "io/catalog.hpp"

namespace plait::detail {

/// Reads the header, and checks all of it against the file.
Catalog read_safetensors_catalog(const std::shared_ptr<InputFile>& file);

/// Throws `TypeError` or `ValueError` if safetensors cannot hold a tensor or a value.
void check_storable(const io::OrderedTensors& tensors, const io::Metadata& metadata);

void save_safetensors(const std::filesystem::path& path, const io::OrderedTensors& tensors,
                      const io::Metadata& metadata);

}  // namespace plait::detail
