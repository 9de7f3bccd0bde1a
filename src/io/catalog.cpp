#include "io/catalog.hpp"

#include <algorithm>
#include <tuple>

#include "platform/errors.hpp"
#include "primitives/backend.hpp"

namespace plait::detail {
namespace {

void refuse_undecodable(const std::vector<StoredTensor>& tensors,
                        const std::filesystem::path& path) {
  std::map<std::string, std::set<std::string>> by_type;
  for (const StoredTensor& stored : tensors) {
    if (!stored.info.dtype) by_type[stored.info.stored_as].insert(stored.name);
  }
  if (by_type.empty()) return;
  std::string causes;
  for (const auto& [type, names] : by_type) {
    causes += text(causes.empty() ? "" : ", and ", "the unsupported dtype \"", type, "\" in ",
                   quoted_names(names));
  }
  fail<ValueError>("load", path, " has ", causes,
                   "; to load the other tensors, pass as names those that describe gives a dtype");
}

Tensor read_tensor(const StoredTensor& stored, DType dtype, Device device, const Mapping& mapping) {
  const Shape& shape = stored.info.shape;
  const ByteSource source = bytes_from(*stored.file, stored.position);
  if (stored.foreign != nullptr) {
    return read_elements(stored.foreign->widened(source), shape, dtype, device);
  }
  const std::optional<Tensor> mapped = map_elements(mapping, stored.position, shape, dtype);
  return mapped ? *mapped : read_elements(source, shape, dtype, device);
}

}  // namespace

void Catalog::keep_only(NameFilter& filter) {
  std::erase_if(tensors, [&](const StoredTensor& stored) { return !filter.take(stored.name); });
}

std::vector<const StoredTensor*> in_stored_order(const std::vector<StoredTensor>& tensors) {
  std::vector<const StoredTensor*> order;
  order.reserve(tensors.size());
  for (const StoredTensor& stored : tensors) order.push_back(&stored);
  std::ranges::sort(order, {}, [](const StoredTensor* stored) {
    return std::tie(stored->file->path().native(), stored->position, stored->bytes);
  });
  return order;
}

io::OrderedTensors read_tensors(const std::vector<StoredTensor>& tensors,
                                const std::filesystem::path& path, Device device, bool maps) {
  refuse_undecodable(tensors, path);
  const auto dtype_of = [](const StoredTensor& stored) {
    return stored.info.dtype.value_or(uint8);
  };
  for (const StoredTensor& stored : tensors) Backend::of(device).require(dtype_of(stored), "load");

  io::OrderedTensors loaded(tensors.size());
  InputFile* file = nullptr;
  Mapping mapping;
  for (const StoredTensor* stored : in_stored_order(tensors)) {
    if (stored->file.get() != file) {
      if (file != nullptr) file->suspend();
      file = stored->file.get();
      file->resume();
      mapping = maps ? mapping_for(*file, device) : nullptr;
    }
    loaded[stored - tensors.data()] = {stored->name,
                                       read_tensor(*stored, dtype_of(*stored), device, mapping)};
  }
  return loaded;
}

}  // namespace plait::detail
