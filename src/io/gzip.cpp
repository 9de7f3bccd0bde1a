#include "io/gzip.hpp"

#include <zlib.h>

#include "platform/errors.hpp"

namespace plait::detail {
namespace {

/// Returns null, with `errno` set, on failure. The stream owns a copy of the descriptor.
GzipStream open_stream(int descriptor, const char* mode) {
  const int copy = os::duplicate(descriptor);
  GzipStream stream(gzdopen(copy, mode), gzclose);
  if (!stream && copy >= 0) os::close(copy);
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
  const int count = gzread(stream_.get(), bytes.data(), bytes.size());
  int status = Z_OK;
  const std::string_view message = gzerror(stream_.get(), &status);
  if (status == Z_ERRNO) fail_with_errno("read");
  if (status == Z_BUF_ERROR) fail<ValueError>("load", path_, " is truncated");
  // zlib's message starts with the number of the descriptor, which means nothing to a user.
  if (status != Z_OK)
    fail<ValueError>("load", path_, " is damaged: ", message.substr(message.find(' ') + 1));
  return count;
}

DeflatedOutput::DeflatedOutput(const std::filesystem::path& path, bool compresses)
    : AtomicOutputFile(path, "save", OnLink::replace) {
  if (!compresses) return;
  stream_ = open_stream(descriptor_, "wb");
  if (!stream_) fail_with_errno("write");
}

void DeflatedOutput::append(std::string_view characters) {
  if (!stream_) return write(characters);
  if (gzwrite(stream_.get(), characters.data(), characters.size()) != std::ssize(characters))
    fail_with_errno("write");
}

void DeflatedOutput::finish() {
  if (stream_ && gzclose(stream_.release()) != Z_OK) fail_with_errno("write");
  commit(/*durable=*/true);
}

}  // namespace plait::detail
