#pragma once

#include "io/name_filter.hpp"
#include "plait/io.hpp"

namespace plait::detail {

io::OrderedTensors load_npz(const std::filesystem::path& path, Device device, NameFilter filter);
io::Description describe_npz(const std::filesystem::path& path);
void save_npz(const std::filesystem::path& path, const io::OrderedTensors& tensors, bool compress);

}  // namespace plait::detail
