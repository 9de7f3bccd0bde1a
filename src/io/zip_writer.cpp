// libzip pulls each member from one callback and pushes the archive into another.

#include "io/zip_writer.hpp"

#include <zip.h>

#include <algorithm>
#include <deque>
#include <exception>
#include <memory>
#include <tuple>

#include "platform/errors.hpp"

namespace plait::detail {
namespace {

/// 1 January 1980, the first date that ZIP has.
constexpr zip_uint16_t fixed_date = 1 << 5 | 1;

/// One of libzip's sources. Exceptions cannot pass through C, so they wait in `failure`.
class Source {
 public:
  explicit Source(std::exception_ptr& failure) : failure_(failure) {}
  virtual ~Source() = default;

  zip_source_t* create() {
    zip_source_t* source = zip_source_function_create(callback, this, nullptr);
    if (source == nullptr) fail<MemoryError>("save", "no memory for a ZIP archive");
    return source;
  }

 private:
  virtual zip_int64_t run(zip_source_cmd_t command, void* data, zip_uint64_t length) = 0;

  static zip_int64_t callback(void* state, void* data, zip_uint64_t length,
                              zip_source_cmd_t command) {
    auto& source = *static_cast<Source*>(state);
    if (command == ZIP_SOURCE_ERROR) {
      const zip_error_t error{ZIP_ER_INTERNAL, 0, nullptr};
      return zip_error_to_data(&error, data, length);
    }
    try {
      return source.run(command, data, length);
    } catch (...) {
      if (!source.failure_) source.failure_ = std::current_exception();
      return -1;
    }
  }

  std::exception_ptr& failure_;
};

zip_int64_t report_size(void* data, std::uint64_t size) {
  auto* status = static_cast<zip_stat_t*>(data);
  status->size = size;
  status->valid |= ZIP_STAT_SIZE;
  return sizeof *status;
}

class MemberSource : public Source {
 public:
  MemberSource(const NewZipMember& member, std::exception_ptr& failure)
      : Source(failure), member_(member) {}

 private:
  zip_int64_t run(zip_source_cmd_t command, void* data, zip_uint64_t length) override {
    if (command == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_READABLE;
    if (command == ZIP_SOURCE_STAT) return report_size(data, member_.size);
    if (command != ZIP_SOURCE_READ) return 0;
    if (piece_.empty()) piece_ = member_.next();
    const std::size_t count = std::min<std::size_t>(length, piece_.size());
    std::copy_n(piece_.data(), count, static_cast<std::byte*>(data));
    piece_ = piece_.subspan(count);
    return static_cast<zip_int64_t>(count);
  }

  const NewZipMember& member_;
  std::span<const std::byte> piece_;
};

/// An archive that starts empty. Committing or dropping the file is left to its owner.
class ArchiveSource : public Source {
 public:
  ArchiveSource(AtomicOutputFile& file, std::exception_ptr& failure)
      : Source(failure), file_(file) {}

 private:
  zip_int64_t run(zip_source_cmd_t command, void* data, zip_uint64_t length) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT:
        return report_size(data, 0);
      case ZIP_SOURCE_WRITE:
        file_.write({static_cast<const std::byte*>(data), length});
        size_ = std::max(size_, file_.position());
        return static_cast<zip_int64_t>(length);
      case ZIP_SOURCE_TELL_WRITE:
        return static_cast<zip_int64_t>(file_.position());
      case ZIP_SOURCE_SEEK_WRITE: {
        const zip_int64_t position =
            zip_source_seek_compute_offset(file_.position(), size_, data, length, nullptr);
        if (position < 0) return -1;
        file_.seek(position);
        return 0;
      }
      default:
        return 0;
    }
  }

  AtomicOutputFile& file_;
  std::uint64_t size_ = 0;
};

/// Whether it worked. If not, the archive has the error.
bool add_member(zip_t* archive, const std::string& name, Source& content, bool compress) {
  if (name.find('\0') != std::string::npos) {
    fail<ValueError>("save", "the name \"", name.c_str(), "\" goes on after a null character");
  }
  zip_source_t* source = content.create();
  const zip_int64_t index = zip_file_add(archive, name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) {
    zip_source_free(source);
    if (zip_error_code_zip(zip_get_error(archive)) != ZIP_ER_INVAL) return false;
    fail<ValueError>("save", "ZIP cannot hold the name \"", name.substr(0, 100),
                     "\": it must be UTF-8 of at most 65535 bytes");
  }
  // zlib's usual level: libzip's own default is the slowest.
  const zip_uint32_t level = compress ? 6 : 0;
  return zip_set_file_compression(archive, index, compress ? ZIP_CM_DEFLATE : ZIP_CM_STORE,
                                  level) == 0 &&
         zip_file_set_dostime(archive, index, 0, fixed_date, 0) == 0;
}

}  // namespace

void write_zip(AtomicOutputFile& file, std::span<const NewZipMember> members, bool compress) {
  std::exception_ptr failure;
  ArchiveSource output(file, failure);
  std::deque<MemberSource> contents;

  zip_source_t* source = output.create();
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open_from_source(source, ZIP_CREATE | ZIP_TRUNCATE, nullptr), zip_discard);
  if (!archive) {
    zip_source_free(source);
    fail<Error>("save", "libzip cannot start ", file.path());
  }
  const auto require = [&](bool succeeded) {
    if (failure) std::rethrow_exception(failure);
    if (!succeeded) {
      fail<Error>("save", "libzip cannot write ", file.path(), ": ", zip_strerror(archive.get()));
    }
  };
  require(zip_set_archive_flag(archive.get(), ZIP_AFL_CREATE_OR_KEEP_FILE_FOR_EMPTY_ARCHIVE, 1) ==
          0);
  for (const NewZipMember& member : members) {
    contents.emplace_back(member, failure);
    require(add_member(archive.get(), member.name, contents.back(), compress));
  }
  const bool is_closed = zip_close(archive.get()) == 0;
  if (is_closed) std::ignore = archive.release();  // Closing has freed it.
  require(is_closed);
}

}  // namespace plait::detail
