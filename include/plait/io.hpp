#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "plait/sparse.hpp"

// The extension of a path, in either case, chooses the format. Functions here throw `OSError` if
// the system refuses the file, and `ValueError`, naming the file and the cause, for an unknown
// extension or a file that is truncated or inconsistent.
namespace PLAIT_API plait {
namespace io {

/// Tensors by name.
using NamedTensors = std::map<std::string, Tensor>;
/// Tensors with their names, in the order of a file.
using OrderedTensors = std::vector<std::pair<std::string, Tensor>>;

/// What a file holds: `.npy`, `.npz`, `.safetensors`, `.safetensors.index.json`, `.mtx` or
/// `.mtx.gz`.
enum class Format : std::uint8_t { npy, npz, safetensors, sharded_safetensors, mtx, gzipped_mtx };

/// The format that a path's extension names. Throws `ValueError` if there is none.
Format format_of(const std::filesystem::path& path);

/// Each of these belongs to certain formats, and is an error with the others.
struct SaveOptions {
  /// The most bytes of tensors in a shard, by default 5 GB. A larger tensor gets its own shard.
  std::optional<std::int64_t> max_shard_size{};
  /// Text for the header of a safetensors file, or of each shard.
  std::map<std::string, std::string> metadata{};
  /// Whether the members of an `.npz` are deflated.
  bool compress = false;
};

/// Writes a tensor to `.npy`; a dense or sparse matrix to `.mtx` or `.mtx.gz`; or tensors by name
/// to `.npz`, `.safetensors`, or `.safetensors.index.json` and shards beside it. A failed save
/// leaves the old files whole. No other checkpoint changes: a link is replaced, not followed, and
/// shards that another index in the folder lists are kept.
///
/// `max_shard_size` is in bytes, by default 5 GB; `metadata` goes into safetensors headers;
/// `compress` deflates an `.npz`. Throws `TypeError` for a dtype that the format lacks,
/// `ValueError` for an extension or option that does not suit, and `OSError`, also for a
/// read-only file.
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

/// Reads an `.npy` file, or a dense Matrix Market file, onto `device`. One in Fortran order, as the
/// latter are, gives column-major strides. Throws `ValueError` for another format, a damaged file
/// or a dtype that Plait lacks, and `OSError`.
Tensor load_tensor(const std::filesystem::path& path, Device device = {});

/// Reads a sparse Matrix Market file onto `device` as COO, with both triangles of a symmetric
/// matrix. Values have 64 bits, or floats 32 on WebGPU. Throws as `load_tensor` does, with the
/// line.
sparse::SparseMatrix load_sparse(const std::filesystem::path& path, Device device = {});

/// Whether a file is one for `load_sparse`, which its header says. Throws as `load_tensor` does.
bool holds_sparse(const std::filesystem::path& path);

/// Reads an `.npz` or `.safetensors` file, or the tensors that a `.safetensors.index.json` lists,
/// onto `device`. Throws as `load_tensor` does.
NamedTensors load_tensors(const std::filesystem::path& path, Device device = {});
/// As `load_tensors`, in the order in which the file lists them.
OrderedTensors load_ordered(const std::filesystem::path& path, Device device = {});

}  // namespace io
}  // namespace plait
