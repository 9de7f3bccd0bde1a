#include "platform/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>
#include <utility>

#include "platform/errors.hpp"

namespace plait::detail {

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
  const int code = errno;
  throw OSError(
      text(function_, ": cannot ", action, ' ', path_, ": ", std::generic_category().message(code)),
      code);
}

InputFile::InputFile(const std::filesystem::path& path, const char* function)
    : File(path, function) {
  descriptor_ = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat status{};
  if (descriptor_ < 0 || ::fstat(descriptor_, &status) != 0) fail_with_errno("open");
  if (S_ISDIR(status.st_mode)) {
    errno = EISDIR;
    fail_with_errno("open");
  }
  size_ = status.st_size;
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

AtomicOutputFile::AtomicOutputFile(const std::filesystem::path& path, const char* function)
    : File(path, function) {
  // Replace the file that a link points to, not the link.
  std::error_code unresolved;
  target_ = std::filesystem::canonical(path, unresolved);
  if (unresolved) target_ = path;

  std::random_device entropy;
  temporary_ = target_.parent_path() / text(".plait-", std::hex, entropy(), entropy(), ".tmp");
  descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_with_errno("write");
  struct stat old{};
  if (::stat(target_.c_str(), &old) == 0) ::fchmod(descriptor_, old.st_mode & 0777);
}

AtomicOutputFile::~AtomicOutputFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicOutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(position_));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno("write");
    position_ += count;
    bytes = bytes.subspan(count);
  }
}

void AtomicOutputFile::commit(bool durable) {
  if (durable && ::fsync(descriptor_) != 0) fail_with_errno("write");
  if (::close(std::exchange(descriptor_, -1)) != 0) fail_with_errno("write");
  if (::rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno("write");
  temporary_.clear();
}

}  // namespace plait::detail
