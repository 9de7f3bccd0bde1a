#pragma once

#include "plait/io.hpp"
#include "platform/files.hpp"

namespace plait::detail {

using Metadata = std::map<std::string, std::string>;

/// An open safetensors file, whose whole header has been checked against it.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::filesystem::path& path);

  /// In the order of their data, which is the fastest to read.
  const std::vector<std::string>& names() const { return names_; }
  bool contains(const std::string& name) const { return entries_.contains(name); }
  Tensor read(const std::string& name, Device device) const;

  struct Entry {
    DType dtype;
    Shape shape;
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
  };

 private:
  InputFile file_;
  std::uint64_t data_start_ = 0;
  std::map<std::string, Entry> entries_;
  std::vector<std::string> names_;
};

/// Throws `TypeError` or `ValueError` if safetensors cannot hold one of them.
void check_storable(const io::NamedTensors& tensors);

io::NamedTensors load_safetensors(const std::filesystem::path& path, Device device);
void save_safetensors(const std::filesystem::path& path, const io::NamedTensors& tensors,
                      const Metadata& metadata);

}  // namespace plait::detail
