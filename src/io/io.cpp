#include "plait/io.hpp"

#include <set>

#include "io/gguf_shards.hpp"
#include "io/lines.hpp"
#include "io/matrix_market.hpp"
#include "io/npy.hpp"
#include "io/npz.hpp"
#include "io/safetensors.hpp"
#include "io/safetensors_shards.hpp"
#include "platform/errors.hpp"
#include "platform/paths.hpp"

namespace plait::io {
namespace {

using detail::fail;

constexpr std::int64_t default_shard_size = 5'000'000'000;

Format find_format(const std::filesystem::path& path, const char* function) {
  const std::string name = detail::lowercase(detail::to_utf8(path.filename()));
  if (name.ends_with(".npy")) return Format::npy;
  if (name.ends_with(".npz")) return Format::npz;
  if (name.ends_with(".safetensors")) return Format::safetensors;
  if (detail::shard_stem(name)) return Format::sharded_safetensors;
  if (name.ends_with(".mtx")) return Format::mtx;
  if (name.ends_with(".mtx.gz")) return Format::gzipped_mtx;
  if (name.ends_with(".gguf")) return Format::gguf;
  fail<ValueError>(function, "the extension of ", path, " names no format; use .npy, .npz, .gguf, ",
                   ".safetensors, .safetensors.index.json, .mtx or .mtx.gz");
}

bool is_matrix_market(Format format) {
  return format == Format::mtx || format == Format::gzipped_mtx;
}

void check_options(const std::filesystem::path& path, Format format, const SaveOptions& options) {
  const bool has_shards = format == Format::sharded_safetensors || format == Format::gguf;
  if (options.max_shard_size && !has_shards) {
    fail<ValueError>("save", "max_shard_size needs a .safetensors.index.json or a .gguf, not ",
                     path);
  }
  if (options.max_shard_size.value_or(1) <= 0) {
    fail<ValueError>("save", "max_shard_size must be positive, not ", *options.max_shard_size);
  }
  if (!options.metadata.empty() && !has_shards && format != Format::safetensors) {
    fail<ValueError>("save", "metadata needs a safetensors or GGUF file, not ", path);
  }
  if (options.compress && format != Format::npz) {
    fail<ValueError>("save", "compress needs an .npz file, not ", path);
  }
}

/// The metadata of a GGUF or safetensors checkpoint, and those of its tensors that are named.
detail::Catalog catalog_of(const std::filesystem::path& path, Format format,
                           const std::optional<std::vector<std::string>>& names) {
  detail::NameFilter filter(names);
  detail::Catalog catalog;
  if (format == Format::gguf) {
    catalog = detail::gguf::read_checkpoint(path, filter);
  } else if (format == Format::sharded_safetensors) {
    catalog = detail::read_sharded_catalog(path, filter);
  } else {
    catalog = detail::read_safetensors_catalog(std::make_shared<detail::InputFile>(path, "load"));
    catalog.keep_only(filter);
  }
  filter.require_all_found(path);
  return catalog;
}

bool has_catalog(Format format) {
  return format == Format::gguf || format == Format::safetensors ||
         format == Format::sharded_safetensors;
}

}  // namespace

Format format_of(const std::filesystem::path& path) { return find_format(path, "load"); }

void save(const std::filesystem::path& path, const NamedTensors& data, const SaveOptions& options) {
  save_ordered(path, {data.begin(), data.end()}, options);
}

void save_ordered(const std::filesystem::path& path, const OrderedTensors& data,
                  const SaveOptions& options) {
  const Format format = find_format(path, "save");
  check_options(path, format, options);
  std::set<std::string_view> names;
  for (const auto& [name, x] : data) {
    if (!names.insert(name).second) fail<ValueError>("save", "two tensors are named \"", name, '"');
  }
  switch (format) {
    case Format::npy:
    case Format::mtx:
    case Format::gzipped_mtx:
      fail<ValueError>("save", path,
                       " can hold one tensor; use .npz or .safetensors for tensors by name");
    case Format::npz:
      return detail::save_npz(path, data, options.compress);
    case Format::safetensors:
      return detail::save_safetensors(path, data, options.metadata);
    case Format::sharded_safetensors:
      return detail::save_shards(path, data, options.metadata,
                                 options.max_shard_size.value_or(default_shard_size));
    case Format::gguf:
      return detail::gguf::save_checkpoint(path, data, options);
  }
}

void save(const std::filesystem::path& path, const Tensor& data, const SaveOptions& options) {
  const Format format = find_format(path, "save");
  if (format != Format::npy && !is_matrix_market(format)) {
    fail<ValueError>("save", path, " holds tensors by name; give this one a name, or use .npy");
  }
  check_options(path, format, options);
  if (format == Format::npy) return detail::save_npy(path, data);
  detail::save_matrix_market(path, data, format == Format::gzipped_mtx);
}

void save(const std::filesystem::path& path, const sparse::SparseMatrix& data,
          const SaveOptions& options) {
  const Format format = find_format(path, "save");
  if (!is_matrix_market(format)) {
    fail<ValueError>("save", path, " cannot hold a sparse matrix; use .mtx or .mtx.gz");
  }
  check_options(path, format, options);
  detail::save_matrix_market(path, data, format == Format::gzipped_mtx);
}

Tensor load_tensor(const std::filesystem::path& path, Device device, const LoadOptions& options) {
  const Format format = format_of(path);
  if (format != Format::npy && !is_matrix_market(format)) {
    fail<ValueError>("load_tensor", path, " holds tensors by name; use load_tensors");
  }
  if (options.names) fail<ValueError>("load", "names needs a file of tensors by name, not ", path);
  if (is_matrix_market(format)) return detail::load_dense_matrix_market(path, device);
  return detail::load_npy(path, device, options.mmap);
}

sparse::SparseMatrix load_sparse(const std::filesystem::path& path, Device device) {
  if (!is_matrix_market(format_of(path))) {
    fail<ValueError>("load_sparse", path, " is not an .mtx or .mtx.gz file");
  }
  return detail::load_sparse_matrix_market(path, device);
}

bool holds_sparse(const std::filesystem::path& path) {
  return is_matrix_market(format_of(path)) && detail::is_sparse_matrix_market(path);
}

NamedTensors load_tensors(const std::filesystem::path& path, Device device,
                          const LoadOptions& options) {
  const OrderedTensors tensors = load_ordered(path, device, options);
  return {tensors.begin(), tensors.end()};
}

OrderedTensors load_ordered(const std::filesystem::path& path, Device device,
                            const LoadOptions& options) {
  const Format format = format_of(path);
  if (is_matrix_market(format)) {
    fail<ValueError>("load_tensors", path, " holds one matrix; use load_sparse or load_tensor");
  }
  if (format == Format::npy) {
    fail<ValueError>("load_tensors", path, " holds one tensor; use load_tensor");
  }
  if (format == Format::npz) return load_npz(path, device, detail::NameFilter(options.names));
  return read_tensors(catalog_of(path, format, options.names).tensors, path, device, options.mmap);
}

Description describe(const std::filesystem::path& path) {
  const Format format = find_format(path, "describe");
  if (format == Format::npy) return {{"", detail::describe_npy(path)}};
  if (format == Format::npz) return detail::describe_npz(path);
  if (!has_catalog(format)) {
    fail<ValueError>("describe", "needs an .npy, .npz, GGUF or safetensors file, not ", path);
  }
  const detail::Catalog catalog = catalog_of(path, format, std::nullopt);
  Description description;
  for (const detail::StoredTensor& stored : catalog.tensors)
    description.emplace_back(stored.name, stored.info);
  return description;
}

Metadata metadata(const std::filesystem::path& path) {
  const Format format = find_format(path, "metadata");
  if (!has_catalog(format)) {
    fail<ValueError>("metadata", "needs a GGUF or safetensors file, not ", path);
  }
  return catalog_of(path, format, std::nullopt).metadata;
}

}  // namespace plait::io
