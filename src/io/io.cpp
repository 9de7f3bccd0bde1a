#include "plait/io.hpp"

#include <algorithm>

#include "core/errors.hpp"
#include "io/npy.hpp"
#include "io/npz.hpp"
#include "io/safetensors.hpp"
#include "io/shards.hpp"

namespace plait::io {
namespace {

using detail::fail;

constexpr std::int64_t default_shard_size = 5'000'000'000;

Format find_format(const std::filesystem::path& path, const char* function) {
  std::string name = path.filename().string();
  std::ranges::transform(name, name.begin(),
                         [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; });
  if (name.ends_with(".npy")) return Format::npy;
  if (name.ends_with(".npz")) return Format::npz;
  if (name.ends_with(".safetensors")) return Format::safetensors;
  if (name.ends_with(detail::index_suffix)) return Format::sharded_safetensors;
  fail<ValueError>(function, "the extension of ", path,
                   " names no format; use .npy, .npz, .safetensors or .safetensors.index.json");
}

void check_options(const std::filesystem::path& path, Format format, const SaveOptions& options) {
  const bool is_sharded = format == Format::sharded_safetensors;
  if (options.max_shard_size && !is_sharded) {
    fail<ValueError>("save", "max_shard_size needs a .safetensors.index.json, not ", path);
  }
  if (options.max_shard_size.value_or(1) <= 0) {
    fail<ValueError>("save", "max_shard_size must be positive, not ", *options.max_shard_size);
  }
  if (!options.metadata.empty() && !is_sharded && format != Format::safetensors) {
    fail<ValueError>("save", "metadata needs a safetensors file, not ", path);
  }
  if (options.compress && format != Format::npz) {
    fail<ValueError>("save", "compress needs an .npz file, not ", path);
  }
}

}  // namespace

Format format_of(const std::filesystem::path& path) { return find_format(path, "load"); }

void save(const std::filesystem::path& path, const NamedTensors& data, const SaveOptions& options) {
  const Format format = find_format(path, "save");
  check_options(path, format, options);
  switch (format) {
    case Format::npy:
      fail<ValueError>("save", path,
                       " can hold one tensor; use .npz or .safetensors for tensors by name");
    case Format::npz:
      return detail::save_npz(path, data, options.compress);
    case Format::safetensors:
      return detail::save_safetensors(path, data, options.metadata);
    case Format::sharded_safetensors:
      return detail::save_shards(path, data, options.metadata,
                                 options.max_shard_size.value_or(default_shard_size));
  }
}

void save(const std::filesystem::path& path, const Tensor& data, const SaveOptions& options) {
  if (find_format(path, "save") != Format::npy) {
    fail<ValueError>("save", path, " holds tensors by name; give this one a name, or use .npy");
  }
  check_options(path, Format::npy, options);
  detail::save_npy(path, data);
}

Tensor load_tensor(const std::filesystem::path& path, Device device) {
  if (format_of(path) != Format::npy) {
    fail<ValueError>("load_tensor", path, " holds tensors by name; use load_tensors");
  }
  return detail::load_npy(path, device);
}

NamedTensors load_tensors(const std::filesystem::path& path, Device device) {
  switch (format_of(path)) {
    case Format::npz:
      return detail::load_npz(path, device);
    case Format::safetensors:
      return detail::load_safetensors(path, device);
    case Format::sharded_safetensors:
      return detail::load_shards(path, device);
    case Format::npy:
      break;
  }
  fail<ValueError>("load_tensors", path, " holds one tensor; use load_tensor");
}

}  // namespace plait::io
