#include "io/gzip.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "platform/errors.hpp"
#include "platform/shared_library.hpp"

namespace plait::detail {
namespace {

/// zlib, which libzip has already brought into the process. These few functions take only plain
/// types, so building needs no header of it.
struct Zlib : SharedLibrary {
#ifdef __APPLE__
  Zlib() : SharedLibrary("libz.1.dylib", "zlib") {}
#else
  Zlib() : SharedLibrary("libz.so.1", "zlib") {}
#endif

  enum Status : std::int8_t { ok = 0, system_error = -1, truncated = -5 };

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

  void* (*open)(int, const char*) = find<void*(int, const char*)>("gzdopen");
  int (*read)(void*, void*, unsigned) = find<int(void*, void*, unsigned)>("gzread");
  int (*write)(void*, const void*, unsigned) = find<int(void*, const void*, unsigned)>("gzwrite");
  const char* (*error)(void*, int*) = find<const char*(void*, int*)>("gzerror");
  int (*close)(void*) = find<int(void*)>("gzclose");
};

/// Null, with `errno` set, on failure. The stream owns a copy of the descriptor.
GzipStream open_stream(int descriptor, const char* mode) {
  const Zlib& zlib = library<Zlib>();
  const int copy = ::fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  GzipStream stream(zlib.open(copy, mode), zlib.close);
  if (!stream && copy >= 0) ::close(copy);
  return stream;
}

}  // namespace

InflatedInput::InflatedInput(const std::filesystem::path& path) : InputFile(path, "load") {
  refuse_lfs_pointer(*this);
  if (size() < 2 || read_text(0, 2) != "\x1f\x8b") return;
  stream_ = open_stream(descriptor_, "rb");
  if (!stream_) fail_with_errno("open");
}

std::size_t InflatedInput::read_next(std::span<char> bytes) {
  if (!stream_) {
    bytes = bytes.first(std::min<std::uint64_t>(bytes.size(), size() - position_));
    read(position_, std::as_writable_bytes(bytes));
    position_ += bytes.size();
    return bytes.size();
  }
  const Zlib& zlib = library<Zlib>();
  const int count = zlib.read(stream_.get(), bytes.data(), bytes.size());
  int status = Zlib::ok;
  const std::string_view message = zlib.error(stream_.get(), &status);
  if (status == Zlib::system_error) fail_with_errno("read");
  if (status == Zlib::truncated) fail<ValueError>("load", path_, " is truncated");
  // The message starts with the number of the descriptor.
  if (status != Zlib::ok)
    fail<ValueError>("load", path_, " is damaged: ", message.substr(message.find(' ') + 1));
  return count;
}

DeflatedOutput::DeflatedOutput(const std::filesystem::path& path, bool compresses)
    : AtomicOutputFile(path, "save") {
  if (!compresses) return;
  stream_ = open_stream(descriptor_, "wb");
  if (!stream_) fail_with_errno("write");
}

void DeflatedOutput::append(std::string_view characters) {
  if (!stream_) return write(characters);
  if (library<Zlib>().write(stream_.get(), characters.data(), characters.size()) !=
      std::ssize(characters))
    fail_with_errno("write");
}

void DeflatedOutput::finish() {
  if (stream_ && library<Zlib>().close(stream_.release()) != Zlib::ok) fail_with_errno("write");
  commit(/*durable=*/true);
}

}  // namespace plait::detail
