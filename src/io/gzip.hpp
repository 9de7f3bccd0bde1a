#pragma once

// Files that may be compressed with gzip.

#include <memory>

#include "platform/files.hpp"

struct gzFile_s;  // NOLINT(readability-identifier-naming): the name is zlib's.

namespace plait::detail {

/// zlib's state for one file.
using GzipStream = std::unique_ptr<gzFile_s, int (*)(gzFile_s*)>;

/// Reads a file from its start, and inflates it if its first bytes are gzip's magic number.
class InflatedInput : private InputFile {
 public:
  explicit InflatedInput(const std::filesystem::path& path);

  /// Fills `bytes`, or fewer at the end of the file, and returns how many it read. Throws
  /// `ValueError` if the compressed data is damaged.
  std::size_t read_next(std::span<char> bytes);

 private:
  std::uint64_t position_ = 0;
  GzipStream stream_{nullptr, nullptr};
};

/// An atomic output that deflates what it is given, if asked to.
class DeflatedOutput : private AtomicOutputFile {
 public:
  DeflatedOutput(const std::filesystem::path& path, bool compresses);

  void append(std::string_view characters);
  void finish();

 private:
  GzipStream stream_{nullptr, nullptr};
};

}  // namespace plait::detail
