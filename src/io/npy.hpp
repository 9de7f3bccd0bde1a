#pragma once

#include "io/npy_header.hpp"

namespace plait::detail {

/// The tensor that follows `header` in `source`.
Tensor read_npy_elements(const ByteSource& source, const NpyHeader& header, Device device);

Tensor load_npy(const std::filesystem::path& path, Device device, bool maps);
io::TensorInfo describe_npy(const std::filesystem::path& path);
void save_npy(const std::filesystem::path& path, const Tensor& x);

}  // namespace plait::detail
