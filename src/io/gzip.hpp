#pragma once

// Files that may be compressed with gzip.

#include <memory>

#include "platform/files.hpp"

namespace plait::detail {

/// zlib's state for one file.
using GzipStream = std::unique_ptr<void, int (*)(void*)>;

/// A file's content from its start on, inflated if its first bytes say that it is compressed.
class InflatedInput : private InputFile {
 public:
  explicit InflatedInput(const std::filesystem::path& path);

  /// Fills `bytes`, or fewer at the end, and says how many. Throws `ValueError` for damage.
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
