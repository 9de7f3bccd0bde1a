// Files are opened as handles, and wrapped in the C library's descriptors for zlib's sake.

#include "platform/descriptors.hpp"

#include <fcntl.h>
#include <io.h>
#include <windows.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <vector>

namespace plait::detail::os {
namespace {

namespace fs = std::filesystem;

/// Passes a call's outcome on, and after a failure sets `errno` from the system's own code.
bool succeeded(bool outcome) {
  if (outcome) return true;
  const std::error_condition condition =
      std::system_category().default_error_condition(static_cast<int>(GetLastError()));
  errno = condition.category() == std::generic_category() ? condition.value() : EIO;
  return false;
}

HANDLE handle_of(int descriptor) { return reinterpret_cast<HANDLE>(_get_osfhandle(descriptor)); }

/// The form of a path that may be longer than `MAX_PATH`.
std::wstring unlimited(const fs::path& path) {
  std::error_code unresolved;
  std::wstring whole = fs::absolute(path, unresolved).lexically_normal().native();
  if (whole.size() < MAX_PATH || whole.starts_with(LR"(\\?\)")) return whole;
  return whole.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + whole.substr(1) : LR"(\\?\)" + whole;
}

/// Others may go on using, renaming and removing the file, as they can on POSIX.
int open_shared(const fs::path& path, DWORD access, DWORD disposition) {
  HANDLE file = CreateFileW(unlimited(path).c_str(), access,
                            FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr,
                            disposition, FILE_ATTRIBUTE_NORMAL, nullptr);
  if (!succeeded(file != INVALID_HANDLE_VALUE)) return -1;
  const int descriptor = _open_osfhandle(reinterpret_cast<std::intptr_t>(file), _O_NOINHERIT);
  if (descriptor < 0) CloseHandle(file);
  return descriptor;
}

template <class Call, class Byte>
std::int64_t transfer(Call call, int descriptor, std::uint64_t position, std::span<Byte> bytes) {
  OVERLAPPED at{};
  at.Offset = static_cast<DWORD>(position);
  at.OffsetHigh = static_cast<DWORD>(position >> 32);
  const auto length = static_cast<DWORD>(std::min(bytes.size(), longest_transfer));
  DWORD count = 0;
  const bool is_done = call(handle_of(descriptor), bytes.data(), length, &count, &at);
  if (!succeeded(is_done || GetLastError() == ERROR_HANDLE_EOF)) return -1;
  return count;
}

/// Replaces even a file that is open, but only on NTFS and since Windows 10.
bool rename_as_posix_does(const fs::path& from, const std::wstring& to) {
  const int descriptor = open_shared(from, DELETE, OPEN_EXISTING);
  if (descriptor < 0) return false;
  std::vector<std::byte> buffer(sizeof(FILE_RENAME_INFO) + to.size() * sizeof(wchar_t));
  auto* request = reinterpret_cast<FILE_RENAME_INFO*>(buffer.data());
  constexpr DWORD replace_if_exists = 1;
  constexpr DWORD posix_semantics = 2;
  request->Flags = replace_if_exists | posix_semantics;
  request->FileNameLength = static_cast<DWORD>(to.size() * sizeof(wchar_t));
  to.copy(request->FileName, to.size());
  const bool is_renamed = SetFileInformationByHandle(handle_of(descriptor), FileRenameInfoEx,
                                                     request, static_cast<DWORD>(buffer.size()));
  close(descriptor);
  return is_renamed;
}

}  // namespace

int open(const fs::path& path) { return open_shared(path, GENERIC_READ, OPEN_EXISTING); }

// A new file takes its access list from its folder.
int create(const fs::path& path, bool /*is_private*/) {
  return open_shared(path, GENERIC_WRITE, CREATE_NEW);
}

int duplicate(int descriptor) {
  // Here a read moves the descriptor even though it names its position.
  if (_lseeki64(descriptor, 0, SEEK_SET) != 0) return -1;
  const int copy = _dup(descriptor);
  if (copy >= 0) SetHandleInformation(handle_of(copy), HANDLE_FLAG_INHERIT, 0);
  return copy;
}

bool close(int descriptor) { return _close(descriptor) == 0; }

std::optional<FileStatus> status(int descriptor) {
  BY_HANDLE_FILE_INFORMATION found{};
  if (!succeeded(GetFileInformationByHandle(handle_of(descriptor), &found))) return std::nullopt;
  return FileStatus{std::uint64_t{found.nFileIndexHigh} << 32 | found.nFileIndexLow,
                    std::uint64_t{found.nFileSizeHigh} << 32 | found.nFileSizeLow};
}

std::int64_t read(int descriptor, std::uint64_t position, std::span<std::byte> bytes) {
  return transfer(ReadFile, descriptor, position, bytes);
}

std::int64_t write(int descriptor, std::uint64_t position, std::span<const std::byte> bytes) {
  return transfer(WriteFile, descriptor, position, bytes);
}

void start_writeback(int /*descriptor*/, std::uint64_t /*position*/, std::uint64_t /*length*/) {}

bool flush(int descriptor) { return succeeded(FlushFileBuffers(handle_of(descriptor))); }

std::shared_ptr<std::byte> map(int descriptor, std::uint64_t size) {
  const std::unique_ptr<void, decltype(&CloseHandle)> section(
      CreateFileMappingW(handle_of(descriptor), nullptr, PAGE_WRITECOPY, 0, 0, nullptr),
      CloseHandle);
  void* start = section ? MapViewOfFile(section.get(), FILE_MAP_COPY, 0, 0, size) : nullptr;
  if (!succeeded(start != nullptr)) return nullptr;
  return {static_cast<std::byte*>(start), UnmapViewOfFile};
}

void copy_owner(int /*descriptor*/, const fs::path& /*model*/) {}

// All that `perms` can say here is that a file is read-only, and such a file is never replaced.
void set_permissions(int /*descriptor*/, fs::perms /*permissions*/) {}

bool is_write_denied(const fs::path& path) {
  const int descriptor = open_shared(path, FILE_WRITE_DATA, OPEN_EXISTING);
  if (descriptor < 0) return GetLastError() == ERROR_ACCESS_DENIED;
  close(descriptor);
  return false;
}

bool rename(const fs::path& from, const fs::path& to) {
  const std::wstring target = unlimited(to);
  return rename_as_posix_does(from, target) ||
         succeeded(MoveFileExW(unlimited(from).c_str(), target.c_str(), MOVEFILE_REPLACE_EXISTING));
}

}  // namespace plait::detail::os
