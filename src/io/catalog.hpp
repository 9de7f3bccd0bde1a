#pragma once

// GGUF and safetensors both keep each tensor's bytes in one run. Their parsers only list those
// runs, so reading and mapping are written once.

#include <memory>

#include "io/foreign_floats.hpp"
#include "io/name_filter.hpp"
#include "plait/io.hpp"
#include "platform/files.hpp"

namespace plait::detail {

/// Where a tensor lies. Its bytes are known to be within the file.
struct StoredTensor {
  std::string name;
  io::TensorInfo info;
  std::shared_ptr<InputFile> file{};
  std::uint64_t position = 0;
  std::uint64_t bytes = 0;
  /// What the file has, if that is widened to the dtype.
  const ForeignFloat* foreign = nullptr;
};

/// What the headers of a file, or of its shards, say.
struct Catalog {
  /// Drops the tensors that `filter` does not take.
  void keep_only(NameFilter& filter);

  std::vector<StoredTensor> tensors;
  io::Metadata metadata;
};

/// The tensors by file, and within a file in the order of their bytes.
std::vector<const StoredTensor*> in_stored_order(const std::vector<StoredTensor>& tensors);

/// Reads or maps the tensors. Before it allocates any, it throws `ValueError` if Plait cannot
/// decode some of them, and `TypeError` if the device lacks a dtype.
io::OrderedTensors read_tensors(const std::vector<StoredTensor>& tensors,
                                const std::filesystem::path& path, Device device, bool maps);

}  // namespace plait::detail
