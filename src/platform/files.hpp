#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "platform/descriptors.hpp"

namespace plait::detail {

/// An open file. Failures of the system throw `OSError`, naming `function` and the path.
class File {
 public:
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  const std::filesystem::path& path() const { return path_; }

 protected:
  File(std::filesystem::path path, const char* function);
  ~File();
  [[noreturn]] void fail_with_errno(const char* action) const;

  std::filesystem::path path_;
  const char* function_;
  int descriptor_ = -1;
};

/// The bytes of a whole file in memory, which stay mapped while a copy of this lives.
using Mapping = std::shared_ptr<std::byte>;

class InputFile : public File {
 public:
  InputFile(const std::filesystem::path& path, const char* function);

  std::uint64_t size() const { return identity_.status.size; }
  /// Fills `bytes` from `position`. Throws `ValueError` if the file ends first.
  void read(std::uint64_t position, std::span<std::byte> bytes) const;
  std::string read_text(std::uint64_t position, std::uint64_t length) const;
  /// Maps the file privately: pages are read when touched, and copied when written.
  Mapping map() const;

  /// Closes the file until `resume`, since a checkpoint may have more shards than can be open.
  void suspend();
  /// Throws `ValueError` if the file has been replaced or changed meanwhile.
  void resume();

 private:
  struct Identity {
    bool operator==(const Identity&) const = default;

    os::FileStatus status;
    std::filesystem::file_time_type modified;
  };

  Identity open();

  Identity identity_;
};

/// Throws `ValueError` if this is the stand-in that a clone without Git LFS leaves for a file.
void refuse_lfs_pointer(const InputFile& file);

/// Throws `OSError` if this is a file that may not be written, which a rename would not notice. One
/// that nobody may write is protected from root too.
void refuse_read_only(const std::filesystem::path& path, const char* function);

/// The permissions for a file that takes this one's place, if there is one.
std::optional<std::filesystem::perms> kept_permissions(const std::filesystem::path& path);

/// What a new file replaces if its path is a symbolic link: the file that it leads to, or the link.
enum class OnLink : std::uint8_t { follow, replace };

/// Writes beside its path, and takes that name only on `commit`: readers see the old file or the
/// whole new one.
class AtomicOutputFile : public File {
 public:
  AtomicOutputFile(const std::filesystem::path& path, const char* function,
                   OnLink on_link = OnLink::follow);
  ~AtomicOutputFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view characters) { write(std::as_bytes(std::span(characters))); }
  /// Where the next write goes.
  std::uint64_t position() const { return position_; }
  void seek(std::uint64_t position) { position_ = position; }
  void set_permissions(std::filesystem::perms permissions);
  /// Ends the writing. `durable` also waits until the disk has the data.
  void close(bool durable);
  /// Closes the file and gives it its name.
  void commit(bool durable);
  /// Gives closed files their names, or on a failure restores all that they would have replaced.
  /// In between one name at least has no file, so old and new ones are never a complete set.
  static void commit_together(std::deque<AtomicOutputFile>& files);

 private:
  void start_writeback();
  void take_name();

  std::filesystem::path target_;
  std::filesystem::path temporary_;
  std::uint64_t position_ = 0;
  /// The system has been told to write the bytes before this to the disk.
  std::uint64_t written_back_ = 0;
};

}  // namespace plait::detail
