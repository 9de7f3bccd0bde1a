#include "io/gguf_shards.hpp"

#include <deque>
#include <exception>

#include "io/gguf.hpp"
#include "io/gguf_format.hpp"
#include "io/sharding.hpp"
#include "platform/errors.hpp"
#include "platform/paths.hpp"

namespace plait::detail::gguf {
namespace {

namespace fs = std::filesystem;

/// What the name of a shard says.
struct ShardName {
  static std::optional<ShardName> of(const fs::path& path) {
    constexpr std::string_view pattern = "-#####-of-#####";
    const std::string stem = to_utf8(path.stem());
    if (stem.size() < pattern.size()) return std::nullopt;
    const std::size_t start = stem.size() - pattern.size();
    const auto matches = [](char c, char wanted) {
      return wanted == '#' ? c >= '0' && c <= '9' : c == wanted;
    };
    if (!std::ranges::equal(stem.substr(start), pattern, matches)) return std::nullopt;
    const std::size_t number = std::stoul(stem.substr(start + 1));
    const std::size_t count = std::stoul(stem.substr(start + pattern.rfind('-') + 1));
    if (number < 1 || number > count) return std::nullopt;
    return ShardName{path.parent_path() / (from_utf8(stem.substr(0, start)) += path.extension()),
                     number, count};
  }

  fs::path path() const {
    return whole.parent_path() /
           (from_utf8(shard_name(to_utf8(whole.stem()), number, count)) += whole.extension());
  }

  /// The checkpoint's path, without the numbers.
  fs::path whole;
  /// From 1.
  std::size_t number;
  std::size_t count;
};

/// The files beside `whole` that are named as its shards, in order.
std::set<fs::path> shards_beside(const fs::path& whole) {
  std::set<fs::path> found;
  std::error_code unlisted;
  const fs::path folder = whole.parent_path();
  for (const fs::path& entry : fs::directory_iterator(folder / ".", unlisted)) {
    const std::optional<ShardName> name = ShardName::of(entry.filename());
    if (name && name->whole == whole.filename()) found.insert(folder / entry.filename());
  }
  return found;
}

/// `path` itself, or a shard of that name if there is no such file.
fs::path file_or_shard(const fs::path& path) {
  std::error_code absent;
  if (fs::exists(fs::symlink_status(path, absent))) return path;
  std::map<std::size_t, fs::path> by_count;
  for (const fs::path& shard : shards_beside(path)) {
    if (const auto name = ShardName::of(shard)) by_count.emplace(name->count, shard);
  }
  if (by_count.size() > 1) {
    fail<ValueError>("load", path, " could mean ", by_count.begin()->second, " or ",
                     by_count.rbegin()->second, "; name one of them");
  }
  return by_count.empty() ? path : by_count.begin()->second;
}

/// A file's catalog, with the keys that place it among shards taken out of the metadata.
struct Shard {
  explicit Shard(const fs::path& path, std::optional<std::uint32_t> alignment = std::nullopt)
      : file(std::make_shared<InputFile>(path, "load")),
        catalog(read_catalog(file, alignment)),
        number(extract(shard_number_key) + 1),
        count(extract(shard_count_key)),
        tensor_count(extract(tensor_count_key)) {}

  /// Zero if the key is absent.
  std::size_t extract(const char* key) {
    const auto entry = catalog.metadata.extract(key);
    const std::optional<std::uint32_t> value = entry ? count_in(entry.mapped()) : 0;
    if (value) return *value;
    fail<ValueError>("load", file->path(), " is not a valid GGUF file: ", key, " is not a count");
  }

  void require_place(const std::optional<ShardName>& name) const {
    if (name && name->number == number && name->count == count) return;
    if (count <= 1) fail<ValueError>("load", file->path(), " is named as a shard, but is not one");
    fail<ValueError>("load", file->path(), " is shard ", number, " of ", count,
                     ", so its name must end in ", shard_name("", number, count), ".gguf");
  }

  std::shared_ptr<InputFile> file;
  Catalog catalog;
  std::size_t number;
  std::size_t count;
  std::size_t tensor_count;
};

/// Joins the catalogs of all the shards, of which `given` is one.
Catalog read_shards(const Shard& given, ShardName name, NameFilter& filter) {
  Catalog joined;
  std::set<std::string> names;
  std::optional<std::uint32_t> alignment;
  std::exception_ptr unreadable;
  for (name.number = 1; name.number <= name.count; ++name.number) {
    std::optional<Shard> shard;
    try {
      const bool is_read = name.number == 1 && given.number == 1;
      shard = is_read ? given : Shard(name.path(), alignment);
    } catch (const OSError&) {
      // A shard that is missing does no harm if the wanted tensors are in others.
      if (!unreadable) unreadable = std::current_exception();
      continue;
    }
    shard->require_place(name);
    shard->file->suspend();
    if (name.number == 1) alignment = alignment_in(shard->catalog.metadata, "load", "");
    joined.metadata.merge(shard->catalog.metadata);
    for (StoredTensor& stored : shard->catalog.tensors) {
      if (!names.insert(stored.name).second) {
        fail<ValueError>("load", name.path(), " has tensor \"", stored.name,
                         "\", and so has an earlier shard");
      }
      if (filter.take(stored.name)) joined.tensors.push_back(std::move(stored));
    }
    if (filter.is_satisfied()) return joined;
  }
  if (unreadable) std::rethrow_exception(unreadable);
  if (names.size() != given.tensor_count) {
    fail<ValueError>("load", given.file->path(), " says that the shards hold ", given.tensor_count,
                     " tensors, but they hold ", names.size());
  }
  return joined;
}

/// Whether a file that is named as a shard is one, even damaged, and no checkpoint by itself.
bool is_shard(const fs::path& path) {
  try {
    return Shard(path).count > 1;
  } catch (const ValueError&) {
    return true;
  } catch (const OSError&) {
    return false;
  }
}

/// The files of the checkpoint that a save with shards replaces.
std::vector<fs::path> files_of(const fs::path& whole) {
  std::vector<fs::path> files;
  std::error_code absent;
  if (fs::is_regular_file(whole, absent) || fs::is_symlink(whole, absent)) files.push_back(whole);
  std::ranges::copy_if(shards_beside(whole), std::back_inserter(files), is_shard);
  return files;
}

/// The headers of the shards. Making them all first finds any fault before a byte is written.
std::vector<std::string> headers_of(const Shards& shards, io::Metadata metadata,
                                    std::optional<std::uint32_t> alignment) {
  if (shards.size() > most_shards) {
    fail<ValueError>("save", shards.size(), " shards are over GGUF's limit of ", most_shards);
  }
  std::size_t tensor_count = 0;
  for (const io::OrderedTensors& shard : shards) tensor_count += shard.size();
  for (const char* key : {shard_number_key, shard_count_key, tensor_count_key}) metadata.erase(key);
  std::vector<std::string> headers;
  for (const io::OrderedTensors& shard : shards) {
    // llama.cpp insists on these types.
    if (alignment) metadata[alignment_key] = *alignment;
    if (shards.size() > 1) {
      metadata[shard_number_key] = static_cast<std::uint16_t>(headers.size());
      metadata[shard_count_key] = static_cast<std::uint16_t>(shards.size());
      metadata[tensor_count_key] = static_cast<std::int32_t>(tensor_count);
    }
    headers.push_back(header_of(shard, metadata, alignment.value_or(default_alignment)));
    metadata.clear();
  }
  return headers;
}

}  // namespace

Catalog read_checkpoint(const fs::path& path, NameFilter& filter) {
  Shard given(file_or_shard(path));
  if (given.count <= 1) {
    given.catalog.keep_only(filter);
    return std::move(given.catalog);
  }
  const std::optional<ShardName> name = ShardName::of(given.file->path());
  given.require_place(name);
  return read_shards(given, name.value_or(ShardName{}), filter);
}

void save_checkpoint(const fs::path& path, const io::OrderedTensors& tensors,
                     const io::SaveOptions& options) {
  if (const std::optional<ShardName> name = ShardName::of(path)) {
    fail<ValueError>("save", path, " is the name of one shard; save to ", name->whole,
                     " with max_shard_size");
  }
  Shards shards = options.max_shard_size ? split(tensors, *options.max_shard_size) : Shards();
  if (shards.empty()) shards.push_back(tensors);
  const std::optional<std::uint32_t> alignment = alignment_in(options.metadata, "save", "");
  const std::vector<std::string> headers = headers_of(shards, options.metadata, alignment);

  std::vector<fs::path> stale = options.max_shard_size ? files_of(path) : std::vector<fs::path>();
  for (const fs::path& old : stale) refuse_read_only(old, "save");
  const auto permissions = stale.empty() ? std::nullopt : kept_permissions(stale.front());

  std::deque<AtomicOutputFile> files;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const fs::path target = shards.size() > 1 ? ShardName{path, i + 1, shards.size()}.path() : path;
    AtomicOutputFile& file = files.emplace_back(target, "save", OnLink::replace);
    if (permissions) file.set_permissions(*permissions);
    write(file, headers[i], shards[i], alignment.value_or(default_alignment));
    file.close(/*durable=*/true);
    std::erase(stale, target);
  }
  AtomicOutputFile::commit_together(files);
  std::error_code ignored;
  for (const fs::path& old : stale) fs::remove(old, ignored);
}

}  // namespace plait::detail::gguf
