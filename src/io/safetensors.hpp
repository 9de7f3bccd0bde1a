#pragma once

#include "plait/io.hpp"

namespace plait::detail {

io::NamedTensors load_safetensors(const std::filesystem::path& path, Device device);
void save_safetensors(const std::filesystem::path& path, const io::NamedTensors& tensors);

}  // namespace plait::detail
