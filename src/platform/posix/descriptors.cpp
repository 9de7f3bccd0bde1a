#include "platform/descriptors.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <tuple>

namespace plait::detail::os {

int open(const std::filesystem::path& path) { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); }

int create(const std::filesystem::path& path, bool is_private) {
  return ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, is_private ? 0600 : 0666);
}

// Reads and writes name their position, so they have not moved the descriptor.
int duplicate(int descriptor) { return ::fcntl(descriptor, F_DUPFD_CLOEXEC, 0); }

bool close(int descriptor) { return ::close(descriptor) == 0; }

std::optional<FileStatus> status(int descriptor) {
  struct stat found{};
  if (::fstat(descriptor, &found) != 0) return std::nullopt;
  return FileStatus{found.st_ino, static_cast<std::uint64_t>(found.st_size)};
}

std::int64_t read(int descriptor, std::uint64_t position, std::span<std::byte> bytes) {
  return ::pread(descriptor, bytes.data(), std::min(bytes.size(), longest_transfer),
                 static_cast<off_t>(position));
}

std::int64_t write(int descriptor, std::uint64_t position, std::span<const std::byte> bytes) {
  return ::pwrite(descriptor, bytes.data(), std::min(bytes.size(), longest_transfer),
                  static_cast<off_t>(position));
}

#ifdef __linux__
void start_writeback(int descriptor, std::uint64_t position, std::uint64_t length) {
  ::sync_file_range(descriptor, static_cast<off_t>(position), static_cast<off_t>(length),
                    SYNC_FILE_RANGE_WRITE);
}
#else
void start_writeback(int /*descriptor*/, std::uint64_t /*position*/, std::uint64_t /*length*/) {}
#endif

bool flush(int descriptor) {
#ifdef __APPLE__
  // Here `fsync` stops at the drive's cache. Some file systems know nothing stronger.
  if (::fcntl(descriptor, F_FULLFSYNC) == 0) return true;
#endif
  return ::fsync(descriptor) == 0;
}

std::shared_ptr<std::byte> map(int descriptor, std::uint64_t size) {
  // Without MAP_NORESERVE the system may refuse a file larger than its memory, as all of it could
  // be written.
  void* start =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
  if (start == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(start), [size](std::byte* mapped) { ::munmap(mapped, size); }};
}

void copy_owner(int descriptor, const std::filesystem::path& model) {
  struct stat old{};
  if (::lstat(model.c_str(), &old) != 0 || !S_ISREG(old.st_mode)) return;
  // Only root may give a file away, but a member of its group may keep that.
  if (::fchown(descriptor, old.st_uid, old.st_gid) != 0)
    std::ignore = ::fchown(descriptor, ::geteuid(), old.st_gid);
}

void set_permissions(int descriptor, std::filesystem::perms permissions) {
  ::fchmod(descriptor, static_cast<mode_t>(permissions));
}

bool is_write_denied(const std::filesystem::path& path) {
  return ::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0 && errno == EACCES;
}

bool rename(const std::filesystem::path& from, const std::filesystem::path& to) {
  return ::rename(from.c_str(), to.c_str()) == 0;
}

}  // namespace plait::detail::os
