#pragma once

#include "plait/io.hpp"

namespace plait::detail {

io::OrderedTensors load_npz(const std::filesystem::path& path, Device device);
void save_npz(const std::filesystem::path& path, const io::OrderedTensors& tensors, bool compress);

}  // namespace plait::detail
