#pragma once

// The system's calls on files, of which `files.hpp` is made. A call that fails sets `errno`, and
// returns -1, false or null.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>

namespace plait::detail::os {

struct FileStatus {
  bool operator==(const FileStatus&) const = default;

  /// What tells the file from the others on its disk.
  std::uint64_t inode;
  std::uint64_t size;
};

/// Opens a file for reading. Child processes inherit no descriptor of this header.
int open(const std::filesystem::path& path);
/// Creates a file that must not exist, for writing. Only its owner may open a private one.
int create(const std::filesystem::path& path, bool is_private);
/// Another descriptor of the file, which stands at its first byte.
int duplicate(int descriptor);
bool close(int descriptor);
std::optional<FileStatus> status(int descriptor);

/// Each moves at most `longest_transfer` bytes, and returns how many it did.
std::int64_t read(int descriptor, std::uint64_t position, std::span<std::byte> bytes);
std::int64_t write(int descriptor, std::uint64_t position, std::span<const std::byte> bytes);
/// macOS refuses a call for 2 GiB, and Windows counts in 32 bits.
inline constexpr std::size_t longest_transfer = std::size_t{1} << 30;

/// Asks the disk to start writing these bytes, where the system takes such a hint.
void start_writeback(int descriptor, std::uint64_t position, std::uint64_t length);
/// Waits until the disk has all that was written.
bool flush(int descriptor);
/// Maps the file's `size` bytes privately, for as long as a copy of the result lives.
std::shared_ptr<std::byte> map(int descriptor, std::uint64_t size);

/// Gives the file the owner and group of `model`, as far as this process may.
void copy_owner(int descriptor, const std::filesystem::path& model);
void set_permissions(int descriptor, std::filesystem::perms permissions);
bool is_write_denied(const std::filesystem::path& path);
/// Replaces any file `to` in one step.
bool rename(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace plait::detail::os
