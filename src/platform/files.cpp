#include "platform/files.hpp"

#include <algorithm>
#include <cerrno>
#include <random>
#include <system_error>
#include <utility>
#include <vector>

#include "platform/errors.hpp"
#include "platform/paths.hpp"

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

/// Whether anything but a folder has this name.
bool is_replaceable(const std::filesystem::path& path) {
  std::error_code absent;
  const std::filesystem::file_status status = symlink_status(path, absent);
  return exists(status) && !is_directory(status);
}

void remove_if_possible(const std::filesystem::path& path) {
  std::error_code ignored;
  remove(path, ignored);
}

}  // namespace

File::File(std::filesystem::path path, const char* function)
    : path_(std::move(path)), function_(function) {
  // The system would end the path at a null character, and open a different file.
  if (const std::string name = to_utf8(path_); name.find('\0') != std::string::npos) {
    fail<ValueError>(function, "the path \"", name.c_str(), "\" goes on after a null character");
  }
}

File::~File() {
  if (descriptor_ >= 0) os::close(descriptor_);
}

void File::fail_with_errno(const char* action) const {
  fail_with_code(function_, action, path_, errno);
}

InputFile::InputFile(const std::filesystem::path& path, const char* function)
    : File(path, function), identity_(open()) {}

InputFile::Identity InputFile::open() {
  std::error_code unknown;
  if (is_directory(path_, unknown)) fail_with_code(function_, "open", path_, EISDIR);
  descriptor_ = os::open(path_);
  if (descriptor_ < 0) fail_with_errno("open");
  const std::optional<os::FileStatus> status = os::status(descriptor_);
  if (!status) fail_with_errno("open");
  return {*status, last_write_time(path_, unknown)};
}

void InputFile::suspend() {
  if (descriptor_ >= 0) os::close(std::exchange(descriptor_, -1));
}

void InputFile::resume() {
  if (descriptor_ >= 0 || open() == identity_) return;
  fail<ValueError>(function_, path_, " was changed while it was being read");
}

Mapping InputFile::map() const {
  Mapping mapping = os::map(descriptor_, size());
  if (!mapping) fail_with_errno("map");
  return mapping;
}

void InputFile::read(std::uint64_t position, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const std::int64_t count = os::read(descriptor_, position, bytes);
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
  using std::filesystem::perms;
  std::error_code absent;
  const std::filesystem::file_status status = symlink_status(path, absent);
  if (!is_regular_file(status)) return;
  constexpr perms any_write = perms::owner_write | perms::group_write | perms::others_write;
  if ((status.permissions() & any_write) == perms::none || os::is_write_denied(path))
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
  descriptor_ = os::create(temporary_, /*is_private=*/kept.has_value());
  if (descriptor_ < 0) fail_with_errno("write");
  os::copy_owner(descriptor_, target_);
  if (kept) set_permissions(*kept);
}

AtomicOutputFile::~AtomicOutputFile() {
  if (descriptor_ >= 0) os::close(std::exchange(descriptor_, -1));
  if (!temporary_.empty()) remove_if_possible(temporary_);
}

void AtomicOutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const std::size_t length = std::min(bytes.size(), writeback_bytes);
    const std::int64_t count = os::write(descriptor_, position_, bytes.first(length));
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
  os::start_writeback(descriptor_, written_back_, end - written_back_);
  written_back_ = end;
}

void AtomicOutputFile::set_permissions(std::filesystem::perms permissions) {
  os::set_permissions(descriptor_, permissions);
}

void AtomicOutputFile::close(bool durable) {
  if (durable && !os::flush(descriptor_)) fail_with_errno("write");
  if (!os::close(std::exchange(descriptor_, -1))) fail_with_errno("write");
}

void AtomicOutputFile::take_name() {
  if (!os::rename(temporary_, target_)) fail_with_errno("write");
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
      if (!is_replaceable(file.target_)) continue;
      const auto& [aside, own] =
          set_aside.emplace_back(temporary_beside(file.target_), file.target_);
      if (!os::rename(own, aside)) file.fail_with_errno("write");
    }
    for (AtomicOutputFile& file : files) file.take_name();
  } catch (...) {
    for (const AtomicOutputFile& file : files) {
      if (file.temporary_.empty()) remove_if_possible(file.target_);
    }
    for (const auto& [aside, own] : set_aside) os::rename(aside, own);
    throw;
  }
  for (const auto& [aside, own] : set_aside) remove_if_possible(aside);
}

}  // namespace plait::detail
