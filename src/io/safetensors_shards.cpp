// Hugging Face's layout: safetensors files, and a JSON index whose "weight_map" gives the file of
// each tensor.

#include "io/safetensors_shards.hpp"

#include <random>
#include <set>

#include "io/json.hpp"
#include "io/lines.hpp"
#include "io/sharding.hpp"
#include "platform/errors.hpp"
#include "platform/paths.hpp"

namespace plait::detail {
namespace {

namespace fs = std::filesystem;

using Names = std::vector<std::string>;

struct ShardIndex {
  /// All the tensors, in order.
  Names tensors;
  /// Those in each shard, by the shard's name.
  std::map<std::string, Names> shards;
};

/// Only the name is judged: in a download cache each shard is a link that leads out of the folder.
bool stays_in_folder(const std::string& name) {
  const fs::path path = from_utf8(name);
  return !name.empty() && name.find('\0') == std::string::npos && !path.has_root_path() &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

ShardIndex read_index(const fs::path& path) {
  const InputFile file(path, "load");
  refuse_lfs_pointer(file);
  const std::string invalid = text(path, " is not a valid safetensors index: ");
  if (file.size() > longest_json) {
    fail<ValueError>("load", invalid, "its ", file.size(), " bytes are over the limit of ",
                     longest_json);
  }
  const auto [fields, names] =
      parse_json_object(file.read_text(0, file.size()), invalid + "it", "weight_map");
  const auto weight_map = fields.find("weight_map");
  if (weight_map == fields.end() || !weight_map->is_object()) {
    fail<ValueError>("load", invalid, "it has no object \"weight_map\"");
  }
  ShardIndex index{names, {}};
  for (const std::string& name : names) {
    const Json& shard = weight_map->at(name);
    if (!shard.is_string() || !stays_in_folder(shard)) {
      fail<ValueError>("load", invalid, "the shard of \"", name, "\" is ", shard.dump(),
                       ", which is not the name of a file within the index's folder");
    }
    index.shards[shard].push_back(name);
  }
  return index;
}

Names shard_names(const std::string& stem, std::size_t count) {
  Names names;
  for (std::size_t i = 1; i <= count; ++i)
    names.push_back(shard_name(stem, i, count) + ".safetensors");
  return names;
}

std::string index_text(const Shards& shards, const Names& names) {
  std::string weight_map;
  std::int64_t total_size = 0;
  try {
    for (std::size_t i = 0; i < shards.size(); ++i) {
      for (const auto& [name, x] : shards[i]) {
        weight_map += text(weight_map.empty() ? "" : ",", "\n    ", Json(name).dump(), ": ",
                           Json(names[i]).dump());
        total_size += x.nbytes();
      }
    }
  } catch (const Json::exception& error) {
    fail<ValueError>("save", "the name of a tensor or of the index is not UTF-8: ", error.what());
  }
  return text("{\n  \"metadata\": {\n    \"total_size\": ", total_size,
              "\n  },\n  \"weight_map\": {", weight_map, "\n  }\n}\n");
}

/// The shards that a file lists. One that is missing, damaged or no index lists none.
Names shards_listed_in(const fs::path& path) {
  Names names;
  std::error_code absent;
  if (!fs::is_regular_file(path, absent)) return names;
  try {
    // This spares parsing a large file of another kind, such as a tokenizer.
    const InputFile file(path, "save");
    const std::string start = file.read_text(0, std::min<std::uint64_t>(file.size(), 1 << 20));
    if (start.find("weight_map") == std::string::npos) return names;
    for (const auto& [name, tensors] : read_index(path).shards) names.push_back(name);
  } catch (const Error&) {
    return {};
  }
  return names;
}

/// The path with the links among its folders resolved, but not one that it names itself.
fs::path entry_of(const fs::path& path) {
  std::error_code unresolved;
  return fs::weakly_canonical(fs::absolute(path).parent_path(), unresolved) / path.filename();
}

/// The entries that opening a path passes: itself, and those that its links lead to.
std::set<fs::path> entries_behind(const fs::path& path) {
  std::set<fs::path> entries;
  std::error_code no_link;
  for (fs::path entry = entry_of(path); entries.insert(entry).second;) {
    const fs::path target = fs::read_symlink(entry, no_link);
    if (!no_link) entry = entry_of(entry.parent_path() / target);
  }
  return entries;
}

/// What the other indices in the folder need, such as an earlier one that was renamed or copied.
std::set<fs::path> needed_by_others(const fs::path& index) {
  const fs::path own = entry_of(index);
  std::set<fs::path> needed;
  std::error_code unlisted;
  for (const fs::path& other : fs::directory_iterator(own.parent_path(), unlisted)) {
    const std::string name = lowercase(to_utf8(other.filename()));
    if (name.find(".json") == std::string::npos && name.find("index") == std::string::npos)
      continue;
    if (entries_behind(other).contains(own)) continue;  // It will show the new index.
    for (const std::string& shard : shards_listed_in(other))
      needed.merge(entries_behind(own.parent_path() / from_utf8(shard)));
  }
  return needed;
}

/// The shards that belong to the index being replaced, and to no other.
Names own_shards(const fs::path& index) {
  Names names = shards_listed_in(index);
  if (names.empty()) return names;
  const std::set<fs::path> needed = needed_by_others(index);
  std::erase_if(names, [&](const std::string& name) {
    // A file with another name, or in another folder, may be a checkpoint by itself.
    return !name.ends_with(".safetensors") || name.find("-of-") == std::string::npos ||
           from_utf8(name).has_parent_path() ||
           needed.contains(entry_of(index.parent_path() / from_utf8(name)));
  });
  return names;
}

bool is_any_taken(const fs::path& folder, const Names& names) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    std::error_code absent;
    return fs::exists(fs::symlink_status(folder / from_utf8(name), absent));
  });
}

/// A file that cannot be removed stays: no index lists it, so it does no harm.
void remove_files(const fs::path& folder, const Names& names) {
  std::error_code ignored;
  for (const std::string& name : names) fs::remove(folder / from_utf8(name), ignored);
}

/// Writes shards under names that are free, and then the index, which is what makes them count.
void publish(const fs::path& index, const Shards& shards, const Names& names,
             const io::Metadata& metadata) {
  AtomicOutputFile file(index, "save", OnLink::replace);
  file.write(index_text(shards, names));
  std::error_code ignored;
  try {
    for (std::size_t i = 0; i < shards.size(); ++i) {
      const fs::path path = index.parent_path() / from_utf8(names[i]);
      save_safetensors(path, shards[i], metadata);
      if (const auto kept = kept_permissions(index)) fs::permissions(path, *kept, ignored);
    }
    file.commit(/*durable=*/true);
  } catch (...) {
    remove_files(index.parent_path(), names);
    throw;
  }
}

/// Moves published shards to free names, with the index valid at every moment. The save has
/// succeeded already, so if the system refuses, as one without hard links does, they keep theirs.
void rename_shards(const fs::path& index, const Shards& shards, const Names& from,
                   const Names& to) {
  const fs::path folder = index.parent_path();
  Names linked;
  try {
    for (std::size_t i = 0; i < to.size(); ++i) {
      fs::create_hard_link(folder / from_utf8(from[i]), folder / from_utf8(to[i]));
      linked.push_back(to[i]);
    }
    AtomicOutputFile file(index, "save", OnLink::replace);
    file.write(index_text(shards, to));
    file.commit(/*durable=*/true);
  } catch (const std::runtime_error&) {
    return remove_files(folder, linked);
  }
  remove_files(folder, from);
}

}  // namespace

std::optional<std::string> shard_stem(const std::string& filename) {
  constexpr std::string_view format = ".safetensors";
  constexpr std::string_view mark = ".index";
  constexpr std::string_view extension = ".json";
  const std::string name = lowercase(filename);
  const std::size_t format_at = name.rfind(text(format, '.'));
  const std::size_t mark_at = name.find(text(mark, '.'), format_at);
  if (mark_at == std::string::npos || !name.ends_with(extension)) return std::nullopt;
  std::string stem = filename.substr(0, filename.size() - extension.size());
  return stem.erase(mark_at, mark.size()).erase(format_at, format.size());
}

Catalog read_sharded_catalog(const fs::path& index, NameFilter& filter) {
  const ShardIndex listed = read_index(index);
  Catalog joined;
  std::map<std::string, StoredTensor> found;
  for (auto [shard, names] : listed.shards) {
    std::erase_if(names, [&](const std::string& name) { return !filter.take(name); });
    if (names.empty()) continue;
    const auto file = std::make_shared<InputFile>(index.parent_path() / from_utf8(shard), "load");
    Catalog catalog = read_safetensors_catalog(file);
    file->suspend();
    joined.metadata.merge(catalog.metadata);
    std::set<std::string> lacking(names.begin(), names.end());
    for (const StoredTensor& stored : catalog.tensors) {
      if (lacking.erase(stored.name) > 0) found.emplace(stored.name, stored);
    }
    if (!lacking.empty()) {
      fail<ValueError>("load", index, " lists ", quoted_names(lacking), " in ", file->path(),
                       ", which lacks it");
    }
  }
  for (const std::string& name : listed.tensors) {
    if (auto entry = found.extract(name)) joined.tensors.push_back(std::move(entry.mapped()));
  }
  return joined;
}

void save_shards(const fs::path& index, const io::OrderedTensors& tensors,
                 const io::Metadata& metadata, std::int64_t max_shard_size) {
  check_storable(tensors, metadata);
  const fs::path folder = index.parent_path();
  const std::string stem = shard_stem(to_utf8(index.filename())).value_or("");
  const Shards shards = split(tensors, max_shard_size);
  const Names usual = shard_names(stem, shards.size());
  Names stale = own_shards(index);
  for (const std::string& name : stale) refuse_read_only(folder / from_utf8(name), "save");

  // Replacing shards one by one could leave a mixture of two saves, which would load unnoticed.
  const bool is_taken = is_any_taken(folder, usual);
  const Names names =
      is_taken ? shard_names(text(stem, '-', std::hex, std::random_device()()), shards.size())
               : usual;
  std::erase_if(stale, [&](const auto& name) { return std::ranges::count(names, name) > 0; });
  publish(index, shards, names, metadata);
  remove_files(folder, stale);
  if (is_taken && !is_any_taken(folder, usual)) rename_shards(index, shards, names, usual);
}

}  // namespace plait::detail
