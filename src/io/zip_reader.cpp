#include "io/zip_reader.hpp"

#include <zip.h>

#include <cerrno>

#include "platform/errors.hpp"
#include "platform/paths.hpp"

namespace plait::detail {
namespace {

/// Deflate spends at least 2 bits on a run of 258 bytes.
constexpr std::uint64_t largest_expansion = 1032;
/// The CRC is then computed on bytes that are still in the cache.
constexpr std::size_t inflate_bytes = 1 << 18;

[[noreturn]] void fail_to_read(const std::string& subject, zip_error_t* error) {
  const int code = zip_error_code_zip(error);
  const int system_code = zip_error_code_system(error);
  // An offset in a damaged archive can make a seek fail with EINVAL.
  const bool is_system = zip_error_system_type(error) == ZIP_ET_SYS && system_code != EINVAL;
  const std::string cause = zip_error_strerror(error);
  if (code == ZIP_ER_MEMORY) fail<MemoryError>("load", "no memory to read ", subject);
  if (is_system) throw OSError(text("load: cannot read ", subject, ": ", cause), system_code);
  fail<ValueError>("load", subject, " is damaged: ", cause);
}

zip_t* open_archive(const InputFile& file) {
  refuse_lfs_pointer(file);
  if (file.size() == 0) fail<ValueError>("load", file.path(), " is truncated at 0 bytes");
  int code = 0;
  // No CRC covers a name, so only comparing its two copies shows damage to it.
  zip_t* archive = zip_open(to_utf8(file.path()).c_str(), ZIP_RDONLY | ZIP_CHECKCONS, &code);
  if (archive != nullptr) return archive;
  if (code == ZIP_ER_NOZIP) fail<ValueError>("load", file.path(), " is not a ZIP archive");
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::unique_ptr<zip_error_t, void (*)(zip_error_t*)> release(&error, zip_error_fini);
  fail_to_read(text(file.path()), &error);
}

/// `room` is what the members before this one leave of the archive.
void check_member(const zip_stat_t& status, std::uint64_t room, const std::string& subject) {
  if (status.encryption_method != ZIP_EM_NONE) fail<ValueError>("load", subject, " is encrypted");
  const bool is_stored = status.comp_method == ZIP_CM_STORE;
  if (!is_stored && status.comp_method != ZIP_CM_DEFLATE) {
    fail<ValueError>("load", subject, " is compressed with ZIP method ", status.comp_method,
                     "; only stored and deflated members can be read");
  }
  if (status.comp_size > room) {
    fail<ValueError>("load", subject, " claims ", status.comp_size,
                     " bytes of the archive, which has room for ", room);
  }
  if (is_stored ? status.size != status.comp_size
                : status.size / largest_expansion > status.comp_size) {
    fail<ValueError>("load", subject, " claims ", status.size, " bytes, which its ",
                     status.comp_size, is_stored ? " stored" : " deflated", " bytes cannot give");
  }
}

std::size_t read_some(zip_file_t* file, std::span<std::byte> bytes, const std::string& subject) {
  const zip_int64_t count = zip_fread(file, bytes.data(), std::min(bytes.size(), inflate_bytes));
  if (count < 0) fail_to_read(subject, zip_file_get_error(file));
  return count;
}

}  // namespace

ZipReader::ZipReader(const std::filesystem::path& path) : archive_(nullptr, zip_discard) {
  const InputFile file(path, "load");
  archive_.reset(open_archive(file));
  std::uint64_t room = file.size();
  const std::uint64_t count = zip_get_num_entries(archive_.get(), 0);
  for (std::uint64_t index = 0; index < count; ++index) {
    zip_stat_t status;
    if (zip_stat_index(archive_.get(), index, 0, &status) != 0) {
      fail_to_read(text(path), zip_get_error(archive_.get()));
    }
    const std::string name = status.name;
    if (name.ends_with('/')) continue;
    members_.push_back({name, text("member \"", name, "\" of ", path), index, status.size});
    check_member(status, room, members_.back().description);
    room -= status.comp_size;
  }
}

ByteSource ZipReader::open(const ZipMember& member) const {
  zip_file_t* opened = zip_fopen_index(archive_.get(), member.index, 0);
  if (opened == nullptr) fail_to_read(member.description, zip_get_error(archive_.get()));
  return [file = std::shared_ptr<zip_file_t>(opened, zip_fclose), &member,
          done = std::uint64_t{0}](std::span<std::byte> bytes) mutable {
    while (!bytes.empty()) {
      const std::size_t count = read_some(file.get(), bytes, member.description);
      if (count == 0) fail<ValueError>("load", member.description, " is truncated at byte ", done);
      done += count;
      bytes = bytes.subspan(count);
    }
    // libzip checks the CRC when it is asked to read past the end.
    std::byte extra{};
    if (done == member.size && read_some(file.get(), {&extra, 1}, member.description) != 0) {
      fail<ValueError>("load", member.description, " is longer than its ", done, " claimed bytes");
    }
  };
}

}  // namespace plait::detail
