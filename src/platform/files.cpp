#include "platform/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "platform/errors.hpp"

namespace plait::detail {
namespace {

constexpr std::size_t writeback_bytes = 8 << 20;

[[noreturn]] void fail_with_code(const char* function, const char* action,
                                 const std::filesystem::path& path, int code) {
  throw OSError(
      text(function, ": cannot ", action, ' ', path, ": ", std::generic_category().message(code)),
      code);
}

std::filesystem::path temporary_beside(const std::filesystem::path& path) {
  std::random_device entropy;
  return path.parent_path() / text(".plait-", std::hex, entropy(), entropy(), ".tmp");
}

}  // namespace

File::File(std::filesystem::path path, const char* function)
    : path_(std::move(path)), function_(function) {
  // The system would end the path at a null character, and open a different file.
  if (path_.native().find('\0') != std::string::npos) {
    fail<ValueError>(function, "the path \"", path_.c_str(), "\" goes on after a null character");
  }
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void File::fail_with_errno(const char* action) const {
  fail_with_code(function_, action, path_, errno);
}

InputFile::InputFile(const std::filesystem::path& path, const char* function)
    : File(path, function), identity_(open()) {}

InputFile::Identity InputFile::open() {
  descriptor_ = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat status{};
  if (descriptor_ < 0 || ::fstat(descriptor_, &status) != 0) fail_with_errno("open");
  if (S_ISDIR(status.st_mode)) {
    errno = EISDIR;
    fail_with_errno("open");
  }
  std::error_code unknown;
  return {status.st_ino, static_cast<std::uint64_t>(status.st_size),
          last_write_time(path_, unknown)};
}

void InputFile::suspend() {
  if (descriptor_ >= 0) ::close(std::exchange(descriptor_, -1));
}

void InputFile::resume() {
  if (descriptor_ >= 0 || open() == identity_) return;
  fail<ValueError>(function_, path_, " was changed while it was being read");
}

Mapping InputFile::map() const {
  // Without MAP_NORESERVE the system may refuse a file larger than its memory, as all of it could
  // be written.
  void* start =
      ::mmap(nullptr, size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor_, 0);
  if (start == MAP_FAILED) fail_with_errno("map");
  return {static_cast<std::byte*>(start),
          [bytes = size()](std::byte* mapped) { ::munmap(mapped, bytes); }};
}

void discard_pages(std::span<std::byte> bytes) noexcept {
  static const std::size_t page = ::sysconf(_SC_PAGESIZE);
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(bytes.data()) % page;
  if (bytes.size() < skipped + page) return;
  ::madvise(bytes.data() + skipped, (bytes.size() - skipped) / page * page, MADV_DONTNEED);
}

void InputFile::read(std::uint64_t position, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        ::pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(position));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno("read");
    if (count == 0) fail<ValueError>(function_, path_, " is truncated at byte ", position);
    position += count;
    bytes = bytes.subspan(count);
  }
}

std::string InputFile::read_text(std::uint64_t position, std::uint64_t length) const {
  std::string characters(length, '\0');
  read(position, std::as_writable_bytes(std::span(characters)));
  return characters;
}

void refuse_lfs_pointer(const InputFile& file) {
  constexpr std::string_view start = "version https://git-lfs";
  if (file.size() >= start.size() && file.read_text(0, start.size()) == start) {
    fail<ValueError>("load", file.path(), " is a Git LFS pointer; fetch the real file");
  }
}

void refuse_read_only(const std::filesystem::path& path, const char* function) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  if ((status.st_mode & 0222) == 0) fail_with_code(function, "write", path, EACCES);
  if (::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0 && errno == EACCES)
    fail_with_code(function, "write", path, EACCES);
}

std::optional<std::filesystem::perms> kept_permissions(const std::filesystem::path& path) {
  using std::filesystem::perms;
  std::error_code absent;
  const std::filesystem::file_status status = std::filesystem::status(path, absent);
  if (!is_regular_file(status)) return std::nullopt;
  // A file that a link leads to may be read-only because it is shared, which the new one is not.
  const perms added = is_symlink(path, absent) ? perms::owner_write : perms::none;
  return (status.permissions() & perms::all) | added;
}

AtomicOutputFile::AtomicOutputFile(const std::filesystem::path& path, const char* function,
                                   OnLink on_link)
    : File(path, function) {
  std::error_code unresolved;
  if (on_link == OnLink::follow) target_ = std::filesystem::canonical(path, unresolved);
  if (target_.empty()) target_ = path;
  refuse_read_only(target_, function);
  const std::optional<std::filesystem::perms> kept = kept_permissions(target_);

  temporary_ = temporary_beside(target_);
  descriptor_ =
      ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kept ? 0600 : 0666);
  if (descriptor_ < 0) fail_with_errno("write");
  if (struct stat old{}; ::lstat(target_.c_str(), &old) == 0 && S_ISREG(old.st_mode)) {
    // Only root may give a file away, but a member of its group may keep that.
    if (::fchown(descriptor_, old.st_uid, old.st_gid) != 0)
      std::ignore = ::fchown(descriptor_, ::geteuid(), old.st_gid);
  }
  if (kept) set_permissions(*kept);
}

AtomicOutputFile::~AtomicOutputFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicOutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const std::size_t length = std::min(bytes.size(), writeback_bytes);
    const ssize_t count =
        ::pwrite(descriptor_, bytes.data(), length, static_cast<off_t>(position_));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno("write");
    position_ += count;
    bytes = bytes.subspan(count);
    start_writeback();
  }
}

// The disk then works while the rest is copied, and `close` has little left to wait for.
void AtomicOutputFile::start_writeback() {
  const std::uint64_t end = position_ / writeback_bytes * writeback_bytes;
  if (end <= written_back_) return;
#ifdef SYNC_FILE_RANGE_WRITE
  ::sync_file_range(descriptor_, static_cast<off_t>(written_back_),
                    static_cast<off_t>(end - written_back_), SYNC_FILE_RANGE_WRITE);
#endif
  written_back_ = end;
}

void AtomicOutputFile::set_permissions(std::filesystem::perms permissions) {
  ::fchmod(descriptor_, static_cast<mode_t>(permissions));
}

void AtomicOutputFile::close(bool durable) {
  if (durable && ::fsync(descriptor_) != 0) fail_with_errno("write");
  if (::close(std::exchange(descriptor_, -1)) != 0) fail_with_errno("write");
}

void AtomicOutputFile::take_name() {
  if (::rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno("write");
  temporary_.clear();
}

void AtomicOutputFile::commit(bool durable) {
  close(durable);
  take_name();
}

void AtomicOutputFile::commit_together(std::deque<AtomicOutputFile>& files) {
  if (files.size() == 1) return files.front().take_name();
  // Where each old file has been moved to, and its own name.
  std::vector<std::pair<std::filesystem::path, std::filesystem::path>> set_aside;
  set_aside.reserve(files.size());
  try {
    for (const AtomicOutputFile& file : files) {
      struct stat old{};
      if (::lstat(file.target_.c_str(), &old) != 0 || S_ISDIR(old.st_mode)) continue;
      const auto& [aside, own] =
          set_aside.emplace_back(temporary_beside(file.target_), file.target_);
      if (::rename(own.c_str(), aside.c_str()) != 0) file.fail_with_errno("write");
    }
    for (AtomicOutputFile& file : files) file.take_name();
  } catch (...) {
    for (const AtomicOutputFile& file : files) {
      if (file.temporary_.empty()) ::unlink(file.target_.c_str());
    }
    for (const auto& [aside, own] : set_aside) std::ignore = ::rename(aside.c_str(), own.c_str());
    throw;
  }
  for (const auto& [aside, own] : set_aside) ::unlink(aside.c_str());
}

}  // namespace plait::detail
