#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "plait/tensor.hpp"

// The extension of a path chooses the format. Functions here throw `OSError` if the system refuses
// the file, and `ValueError`, naming the file and the cause, for an unknown extension or a file
// that is truncated or inconsistent.
namespace PLAIT_API plait {
namespace io {

/// Tensors by name.
using NamedTensors = std::map<std::string, Tensor>;

/// Writes a `.safetensors` file. A failed save leaves an old file whole. Throws `TypeError` for a
/// dtype that the format lacks.
void save(const std::filesystem::path& path, const NamedTensors& data);

/// Reads a `.safetensors` file onto `device`.
NamedTensors load_tensors(const std::filesystem::path& path, Device device = {});

}  // namespace io
}  // namespace plait
