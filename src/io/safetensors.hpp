#pragma once

#include "io/foreign_floats.hpp"
#include "plait/io.hpp"
#include "platform/files.hpp"

namespace plait::detail {

using Metadata = std::map<std::string, std::string>;

/// An open safetensors file, whose whole header has been checked against it.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::filesystem::path& path);

  /// In the order of the header.
  const std::vector<std::string>& names() const { return names_; }
  bool contains(const std::string& name) const { return entries_.contains(name); }
  /// Those of these names, in that order. It reads in the order of their data, which is fastest.
  io::OrderedTensors read(const std::vector<std::string>& names, Device device) const;

  struct Entry {
    DType dtype;
    Shape shape;
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    /// What the file has, if that is not `dtype`.
    const ForeignFloat* stored = nullptr;
  };

 private:
  /// The positions in `names`, in the order of their data.
  std::vector<std::size_t> by_offset(const std::vector<std::string>& names) const;

  InputFile file_;
  std::uint64_t data_start_ = 0;
  std::map<std::string, Entry> entries_;
  std::vector<std::string> names_;
};

/// Throws `TypeError` or `ValueError` if safetensors cannot hold one of them.
void check_storable(const io::OrderedTensors& tensors);

io::OrderedTensors load_safetensors(const std::filesystem::path& path, Device device);
void save_safetensors(const std::filesystem::path& path, const io::OrderedTensors& tensors,
                      const Metadata& metadata);

}  // namespace plait::detail
