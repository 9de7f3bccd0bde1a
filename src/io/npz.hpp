#pragma once

#include "plait/io.hpp"

namespace plait::detail {

io::NamedTensors load_npz(const std::filesystem::path& path, Device device);
void save_npz(const std::filesystem::path& path, const io::NamedTensors& tensors, bool compress);

}  // namespace plait::detail
