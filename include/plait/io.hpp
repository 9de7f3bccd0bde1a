#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "plait/metadata.hpp"
#include "plait/optional_list.hpp"
#include "plait/sparse.hpp"

// The extension of a path, in either case, chooses the format. Functions here throw `OSError` if
// the system refuses the file, and `ValueError`, naming the file and the cause, for an unknown
// extension or a file that is truncated or inconsistent.
#pragma GCC visibility push(default)
namespace plait {
namespace io {

/// Tensors by name.
using NamedTensors = std::map<std::string, Tensor>;
/// Tensors with their names, in the order of a file.
using OrderedTensors = std::vector<std::pair<std::string, Tensor>>;

/// What a file holds: `.npy`, `.npz`, `.safetensors`, `.safetensors.index.json`, `.mtx`,
/// `.mtx.gz` or `.gguf`.
enum class Format : std::uint8_t {
  npy,
  npz,
  safetensors,
  sharded_safetensors,
  mtx,
  gzipped_mtx,
  gguf,
};

/// The format that a path's extension names. Throws `ValueError` if there is none.
Format format_of(const std::filesystem::path& path);

/// Each of these belongs to certain formats, and is an error with the others.
struct SaveOptions {
  /// The most bytes of tensors in a shard: by default 5 GB for safetensors, and no limit for GGUF.
  /// A larger tensor gets its own shard.
  std::optional<std::int64_t> max_shard_size{};
  /// Values for the header of a GGUF file, or text for that of a safetensors file or each shard.
  Metadata metadata{};
  /// Whether the members of an `.npz` are deflated.
  bool compress = false;
};

/// Writes a tensor to `.npy`; a dense or sparse matrix to `.mtx` or `.mtx.gz`; or tensors by name
/// to `.npz`, `.gguf`, `.safetensors`, or `.safetensors.index.json` and shards beside it. A failed
/// save leaves the old files whole. No other checkpoint changes: a link is replaced, not followed,
/// and shards that another index in the folder lists are kept.
///
/// `max_shard_size` is in bytes, by default 5 GB for an index. With it, `m.gguf` becomes
/// `m-00001-of-00003.gguf` and so on, unless all fits in one file. `metadata` goes into a GGUF or
/// safetensors header; `compress` deflates an `.npz`. Throws `TypeError` for a dtype or a type of
/// metadata that the format lacks, `ValueError` for an extension or option that does not suit, and
/// `OSError`, also for a read-only file.
void save(const std::filesystem::path& path, const NamedTensors& data,
          const SaveOptions& options = {});
/// As `save`, in the order given. Throws as that does, and `ValueError` for a repeated name.
void save_ordered(const std::filesystem::path& path, const OrderedTensors& data,
                  const SaveOptions& options = {});
/// Writes a tensor to `.npy`, or a matrix to `.mtx` or `.mtx.gz`, where a vector becomes a column.
/// Throws as the first `save` does.
void save(const std::filesystem::path& path, const Tensor& data, const SaveOptions& options = {});
/// Writes a sparse matrix's entries to `.mtx` or `.mtx.gz`. Throws as the first `save` does.
void save(const std::filesystem::path& path, const sparse::SparseMatrix& data,
          const SaveOptions& options = {});

/// What to load, and how.
struct LoadOptions {
  /// Only these tensors are read, and a name that the file lacks is a `ValueError`. By default all.
  OptionalList<std::vector<std::string>> names{};
  /// Whether CPU tensors lie in a private mapping of the file: only what is touched is read, and
  /// writes never reach the file. What is compressed, converted or misaligned is read as usual.
  bool mmap = false;
};

/// Reads an `.npy` file, or a dense Matrix Market file, onto `device`. One in Fortran order, as the
/// latter are, gives column-major strides. Throws `ValueError` for another format, a damaged file
/// or a dtype that Plait lacks, and `OSError`.
Tensor load_tensor(const std::filesystem::path& path, Device device = {},
                   const LoadOptions& options = {});

/// Reads a sparse Matrix Market file onto `device` as COO, with both triangles of a symmetric
/// matrix. Values have 64 bits, or floats 32 on WebGPU. Throws as `load_tensor` does, with the
/// line.
sparse::SparseMatrix load_sparse(const std::filesystem::path& path, Device device = {});

/// Whether a file is one for `load_sparse`, which its header says. Throws as `load_tensor` does.
bool holds_sparse(const std::filesystem::path& path);

/// Reads an `.npz`, `.gguf` or `.safetensors` file, or the tensors that a `.safetensors.index.json`
/// lists, onto `device`. A split GGUF file is named by any of its shards, or without their numbers.
/// Throws as `load_tensor` does; a type that Plait lacks is no error if `names` leaves it out.
NamedTensors load_tensors(const std::filesystem::path& path, Device device = {},
                          const LoadOptions& options = {});
/// As `load_tensors`, in the order in which the file lists them.
OrderedTensors load_ordered(const std::filesystem::path& path, Device device = {},
                            const LoadOptions& options = {});

/// What a file's header says of a tensor.
struct TensorInfo {
  bool operator==(const TensorInfo&) const = default;

  Shape shape;
  /// The dtype that it loads as, or none if Plait cannot decode it.
  std::optional<DType> dtype;
  /// The file's own name for its type, such as `"Q4_K"` or `"F8_E8M0"`.
  std::string stored_as;
};
/// Names with what is known of their tensors, in the order of a file.
using Description = std::vector<std::pair<std::string, TensorInfo>>;

/// The shape and dtype of each tensor in an `.npy`, `.npz`, GGUF or safetensors file or its shards,
/// from the headers alone. The tensor of an `.npy` has no name. Throws `ValueError` for another
/// format or a damaged file, and `OSError`.
Description describe(const std::filesystem::path& path);

/// The keys and values of a GGUF or safetensors file or its shards, which `save` can write again.
/// Throws as `describe` does.
Metadata metadata(const std::filesystem::path& path);

}  // namespace io
}  // namespace plait
#pragma GCC visibility pop
