// The format: a ZIP archive with the member NAME.npy for each tensor.

#include "io/npz.hpp"

#include <set>
#include <utility>

#include "io/npy.hpp"
#include "io/zip_reader.hpp"
#include "io/zip_writer.hpp"
#include "platform/errors.hpp"

namespace plait::detail {
namespace {

constexpr std::string_view suffix = ".npy";

std::string tensor_name(const std::string& member) {
  return member.ends_with(suffix) ? member.substr(0, member.size() - suffix.size()) : member;
}

/// The members that `filter` takes.
std::vector<ZipMember> members_of(const ZipReader& archive, const std::filesystem::path& path,
                                  NameFilter filter) {
  std::set<std::string> names;
  std::vector<ZipMember> taken;
  for (const ZipMember& member : archive.members()) {
    const std::string name = tensor_name(member.name);
    if (!names.insert(name).second) fail<ValueError>("load", path, " holds \"", name, "\" twice");
    if (filter.take(name)) taken.push_back(member);
  }
  filter.require_all_found(path);
  return taken;
}

NpyHeader read_member_header(const ZipReader& archive, const ZipMember& member) {
  return read_npy_header(archive.open(member), member.size, member.description);
}

}  // namespace

io::Description describe_npz(const std::filesystem::path& path) {
  const ZipReader archive(path);
  io::Description description;
  for (const ZipMember& member : members_of(archive, path, NameFilter()))
    description.emplace_back(tensor_name(member.name), read_member_header(archive, member).info());
  return description;
}

io::OrderedTensors load_npz(const std::filesystem::path& path, Device device, NameFilter filter) {
  const ZipReader archive(path);
  const std::vector<ZipMember> members = members_of(archive, path, std::move(filter));
  // Every header is checked before the first tensor is allocated.
  for (const ZipMember& member : members) read_member_header(archive, member);
  io::OrderedTensors tensors;
  for (const ZipMember& member : members) {
    const ByteSource source = archive.open(member);
    const NpyHeader header = read_npy_header(source, member.size, member.description);
    tensors.emplace_back(tensor_name(member.name), read_npy_elements(source, header, device));
  }
  return tensors;
}

void save_npz(const std::filesystem::path& path, const io::OrderedTensors& tensors, bool compress) {
  std::vector<NewZipMember> members;
  for (const auto& [name, x] : tensors) {
    const std::string header = npy_header_of(x, text('"', name, '"'));
    auto next = [header, elements = ElementPieces(x), is_started = false]() mutable {
      return std::exchange(is_started, true) ? elements.next() : std::as_bytes(std::span(header));
    };
    members.push_back({text(name, suffix), header.size() + x.nbytes(), std::move(next)});
  }
  AtomicOutputFile file(path, "save", OnLink::replace);
  write_zip(file, members, compress);
  file.commit(/*durable=*/true);
}

}  // namespace plait::detail
