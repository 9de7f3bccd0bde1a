// Hugging Face's layout: safetensors files, and a JSON index whose "weight_map" gives the file of
// each tensor.

#include "io/shards.hpp"

#include <iomanip>
#include <random>
#include <set>

#include "io/json.hpp"
#include "platform/errors.hpp"

namespace plait::detail {
namespace {

namespace fs = std::filesystem;

/// The names of the tensors in each shard, by the shard's name.
using Index = std::map<std::string, std::set<std::string>>;
using Shards = std::vector<io::NamedTensors>;
using Names = std::vector<std::string>;

/// Only the name is judged: in a download cache each shard is a link that leads out of the folder.
bool stays_in_folder(const std::string& name) {
  const fs::path path(name);
  return !name.empty() && name.find('\0') == std::string::npos && !path.has_root_path() &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

Index read_index(const fs::path& path) {
  const InputFile file(path, "load");
  refuse_lfs_pointer(file);
  const std::string invalid = text(path, " is not a valid safetensors index: ");
  if (file.size() > longest_json) {
    fail<ValueError>("load", invalid, "its ", file.size(), " bytes are over the limit of ",
                     longest_json);
  }
  const Json fields = parse_json_object(file.read_text(0, file.size()), invalid + "it");
  const auto weight_map = fields.find("weight_map");
  if (weight_map == fields.end() || !weight_map->is_object()) {
    fail<ValueError>("load", invalid, "it has no object \"weight_map\"");
  }
  Index index;
  for (const auto& [name, shard] : weight_map->items()) {
    if (!shard.is_string() || !stays_in_folder(shard)) {
      fail<ValueError>("load", invalid, "the shard of \"", name, "\" is ", shard.dump(),
                       ", which is not the name of a file within the index's folder");
    }
    index[shard].insert(name);
  }
  return index;
}

Shards split(const io::NamedTensors& tensors, std::int64_t max_shard_size) {
  Shards shards;
  std::int64_t filled = 0;
  for (const auto& [name, x] : tensors) {
    if (shards.empty() || x.nbytes() > max_shard_size - filled) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().emplace(name, x);
    filled += x.nbytes();
  }
  return shards;
}

Names shard_names(const std::string& stem, std::size_t count) {
  Names names;
  for (std::size_t i = 1; i <= count; ++i) {
    names.push_back(text(stem, '-', std::setfill('0'), std::setw(5), i, "-of-", std::setw(5), count,
                         ".safetensors"));
  }
  return names;
}

std::string index_text(const Shards& shards, const Names& names) {
  Json weight_map = Json::object();
  std::int64_t total_size = 0;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    for (const auto& [name, x] : shards[i]) {
      weight_map[name] = names[i];
      total_size += x.nbytes();
    }
  }
  const Json fields{{"metadata", {{"total_size", total_size}}}, {"weight_map", weight_map}};
  try {
    return fields.dump(2) + '\n';
  } catch (const Json::exception& error) {
    fail<ValueError>("save", "the name of a tensor or of the index is not UTF-8: ", error.what());
  }
}

/// What the index being replaced lists, less files that are not named as its own shards: others
/// may use those.
Names old_shards(const fs::path& index, const std::string& stem) {
  Names names;
  try {
    for (const auto& [name, tensors] : read_index(index)) {
      if (name.starts_with(stem + '-') && name.ends_with(".safetensors") &&
          name.find("-of-") != std::string::npos && name.find('/') == std::string::npos) {
        names.push_back(name);
      }
    }
  } catch (const Error&) {
    return {};  // An index that is missing or damaged owns nothing.
  }
  return names;
}

/// A file that cannot be removed stays: no index lists it, so it does no harm.
void remove_files(const fs::path& folder, const Names& names) {
  std::error_code ignored;
  for (const std::string& name : names) fs::remove(folder / name, ignored);
}

/// Writes shards under names that are free, and then the index, which is what makes them count.
void publish(const fs::path& index, const Shards& shards, const Names& names,
             const Metadata& metadata) {
  AtomicOutputFile file(index, "save");
  file.write(index_text(shards, names));
  std::error_code ignored;
  const fs::file_status old = fs::status(index, ignored);
  try {
    for (std::size_t i = 0; i < shards.size(); ++i) {
      const fs::path path = index.parent_path() / names[i];
      save_safetensors(path, shards[i], metadata);
      if (fs::is_regular_file(old)) fs::permissions(path, old.permissions(), ignored);
    }
    file.commit(/*durable=*/true);
  } catch (...) {
    remove_files(index.parent_path(), names);
    throw;
  }
}

/// Moves published shards to other names, with the index valid at every moment. The save has
/// succeeded already, so if the system refuses, as one without hard links does, they keep theirs.
void rename_shards(const fs::path& index, const Shards& shards, const Names& from,
                   const Names& to) {
  const fs::path folder = index.parent_path();
  remove_files(folder, to);
  try {
    for (std::size_t i = 0; i < to.size(); ++i) {
      fs::create_hard_link(folder / from[i], folder / to[i]);
    }
    AtomicOutputFile file(index, "save");
    file.write(index_text(shards, to));
    file.commit(/*durable=*/true);
  } catch (const std::runtime_error&) {
    return remove_files(folder, to);
  }
  remove_files(folder, from);
}

}  // namespace

io::NamedTensors load_shards(const fs::path& index, Device device) {
  const Index listed = read_index(index);
  const auto visit_shards = [&](const auto& visit) {
    for (const auto& [shard, names] : listed) {
      const fs::path path = index.parent_path() / shard;
      const SafetensorsFile file(path);
      for (const std::string& name : names) {
        if (file.contains(name)) continue;
        fail<ValueError>("load", index, " lists \"", name, "\" in ", path, ", which lacks it");
      }
      visit(file, names);
    }
  };
  // Every shard is checked first. Each is opened twice, as there may be too many to keep open.
  visit_shards([](const SafetensorsFile&, const auto&) {});
  io::NamedTensors tensors;
  visit_shards([&](const SafetensorsFile& file, const auto& names) {
    for (const std::string& name : file.names()) {
      if (names.contains(name)) tensors.emplace(name, file.read(name, device));
    }
  });
  return tensors;
}

void save_shards(const fs::path& index, const io::NamedTensors& tensors, const Metadata& metadata,
                 std::int64_t max_shard_size) {
  check_storable(tensors);
  const fs::path folder = index.parent_path();
  const std::string filename = index.filename().string();
  const std::string stem = filename.substr(0, filename.size() - index_suffix.size());
  const Shards shards = split(tensors, max_shard_size);
  const Names usual = shard_names(stem, shards.size());

  // Replacing shards one by one could leave a mixture of two saves, which would load unnoticed.
  const bool is_taken = std::ranges::any_of(usual, [&](const std::string& name) {
    std::error_code absent;
    return fs::exists(fs::symlink_status(folder / name, absent));
  });
  const Names names =
      is_taken ? shard_names(text(stem, '-', std::hex, std::random_device()()), shards.size())
               : usual;
  Names stale = old_shards(index, stem);
  std::erase_if(stale, [&](const auto& name) { return std::ranges::count(names, name) > 0; });
  publish(index, shards, names, metadata);
  remove_files(folder, stale);
  if (is_taken) rename_shards(index, shards, names, usual);
}

}  // namespace plait::detail
