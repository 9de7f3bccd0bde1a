// The format: the header's length as 8 bytes, a JSON header, then every tensor's bytes with no
// gaps.

#include "io/safetensors.hpp"

#include <algorithm>
#include <utility>

#include "core/shape.hpp"
#include "io/elements.hpp"
#include "io/json.hpp"
#include "platform/errors.hpp"

namespace plait::detail {
namespace {

constexpr std::string_view metadata_key = "__metadata__";

struct SafetensorsType {
  DType dtype;
  std::string_view name;
};

// clang-format off
constexpr std::array<SafetensorsType, 16> safetensors_types{{
    {bool_, "BOOL"}, {int8, "I8"}, {int16, "I16"}, {int32, "I32"}, {int64, "I64"},
    {uint8, "U8"}, {uint16, "U16"}, {uint32, "U32"}, {uint64, "U64"},
    {float16, "F16"}, {bfloat16, "BF16"}, {float32, "F32"}, {float64, "F64"},
    {float8_e4m3fn, "F8_E4M3"}, {float8_e5m2, "F8_E5M2"}, {complex64, "C64"},
}};
// clang-format on

std::string invalid(const InputFile& file) {
  return text(file.path(), " is not a valid safetensors file: ");
}

template <class... Parts>
[[noreturn]] void refuse(const InputFile& file, const Parts&... cause) {
  fail<ValueError>("load", invalid(file), cause...);
}

std::string read_header(const InputFile& file) {
  std::uint64_t length = 0;
  if (file.size() < sizeof length) refuse(file, "it is truncated at ", file.size(), " bytes");
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > longest_json) {
    refuse(file, "its header claims ", length, " bytes, over the limit of ", longest_json);
  }
  if (sizeof length + length > file.size()) {
    refuse(file, "it is truncated within its header of ", length, " bytes");
  }
  return file.read_text(sizeof length, length);
}

Dims read_sizes(const InputFile& file, const std::string& name, const Json& description,
                const char* key) {
  const auto is_size = [](const Json& item) {
    return item.is_number_unsigned() && std::in_range<std::int64_t>(item.get<std::uint64_t>());
  };
  const auto list = description.find(key);
  if (list == description.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    refuse(file, "tensor \"", name, "\" has no valid ", key);
  }
  return list->get<std::vector<std::int64_t>>();
}

/// Its position counts from the start of the data.
StoredTensor read_entry(const InputFile& file, const std::string& name, const Json& description) {
  const auto given = description.find("dtype");
  if (given == description.end() || !given->is_string()) {
    refuse(file, "tensor \"", name, "\" has no dtype");
  }
  const std::string type = *given;
  const Shape shape = read_sizes(file, name, description, "shape");
  check_shape(shape, text("load: tensor \"", name, "\" in ", file.path()).c_str());
  const Dims offsets = read_sizes(file, name, description, "data_offsets");
  if (offsets.size() != 2 || offsets[1] < offsets[0]) {
    refuse(file, "tensor \"", name, "\" has the offsets ", offsets, ", which are no range");
  }
  StoredTensor stored{.name = name,
                      .info = {shape, std::nullopt, type},
                      .position = static_cast<std::uint64_t>(offsets[0]),
                      .bytes = static_cast<std::uint64_t>(offsets[1] - offsets[0]),
                      .foreign = ForeignFloat::find(type)};
  const auto* code = std::ranges::find(safetensors_types, type, &SafetensorsType::name);
  const ForeignFloat* foreign = stored.foreign;
  if (code == safetensors_types.end() && foreign == nullptr) return stored;

  stored.info.dtype = foreign != nullptr ? foreign->dtype : code->dtype;
  const std::int64_t count = element_count(shape);
  const int in_byte = foreign != nullptr ? 8 / foreign->bits : 1;
  if (count % in_byte != 0) refuse(file, "tensor \"", name, "\" ends within a byte");
  const std::uint64_t bytes = foreign != nullptr ? count / in_byte : count * code->dtype.itemsize();
  if (stored.bytes != bytes) {
    refuse(file, "tensor \"", name, "\" is ", type, ' ', shape, ", which takes ", bytes,
           " bytes, but its offsets are ", offsets);
  }
  return stored;
}

/// The format allows only text. Where a writer has put other JSON, that is given as its text.
io::Metadata read_metadata(const Json& given) {
  io::Metadata metadata;
  if (!given.is_object()) return metadata;
  for (const auto& [key, value] : given.items())
    metadata[key] = value.is_string() ? value.get<std::string>() : value.dump();
  return metadata;
}

/// It lists the tensors as they are given, whatever the order of their data.
std::string header_of(const io::OrderedTensors& tensors, const io::OrderedTensors& as_stored,
                      const io::Metadata& metadata) {
  Json entries = Json::object();
  std::int64_t offset = 0;
  for (const auto& [name, x] : as_stored) {
    entries[name] = {
        {"dtype", std::ranges::find(safetensors_types, x.dtype(), &SafetensorsType::dtype)->name},
        {"shape", std::vector(x.shape().begin(), x.shape().end())},
        {"data_offsets", {offset, offset + x.nbytes()}}};
    offset += x.nbytes();
  }
  std::string members;
  const auto add = [&](const Json& name, const Json& value) {
    members += (members.empty() ? "" : ",") + name.dump() + ':' + value.dump();
  };
  try {
    Json texts;
    for (const auto& [key, value] : metadata) texts[key] = value.get<std::string>();
    if (!metadata.empty()) add(metadata_key, texts);
    for (const auto& [name, x] : tensors) add(name, entries[name]);
  } catch (const Json::exception& error) {
    fail<ValueError>("save", "a tensor's name or the metadata is not UTF-8: ", error.what());
  }
  return '{' + members + '}';
}

}  // namespace

Catalog read_safetensors_catalog(const std::shared_ptr<InputFile>& file) {
  refuse_lfs_pointer(*file);
  const std::string header = read_header(*file);
  const auto [fields, keys] = parse_json_object(header, invalid(*file) + "its header");
  Catalog catalog;
  for (const std::string& name : keys) {
    if (name == metadata_key) {
      catalog.metadata = read_metadata(fields.at(name));
    } else {
      catalog.tensors.emplace_back(read_entry(*file, name, fields.at(name))).file = file;
    }
  }

  std::uint64_t covered = 0;
  for (const StoredTensor* stored : in_stored_order(catalog.tensors)) {
    if (stored->position != covered) {
      refuse(*file, "tensor \"", stored->name, "\" starts at byte ", stored->position,
             " of the data, but the one before it ends at ", covered);
    }
    covered += stored->bytes;
  }
  const std::uint64_t data_start = sizeof(std::uint64_t) + header.size();
  const std::uint64_t present = file->size() - data_start;
  if (covered != present) {
    refuse(*file, covered > present ? "it is truncated: " : "", "the header describes ", covered,
           " bytes of data and the file has ", present);
  }
  for (StoredTensor& stored : catalog.tensors) stored.position += data_start;
  return catalog;
}

void check_storable(const io::OrderedTensors& tensors, const io::Metadata& metadata) {
  for (const auto& [name, x] : tensors) {
    if (std::ranges::find(safetensors_types, x.dtype(), &SafetensorsType::dtype) ==
        safetensors_types.end()) {
      fail<TypeError>("save", "safetensors cannot hold \"", name, "\", which is ", x.dtype(), "; ",
                      advice_for(x.dtype(), "use .npz"));
    }
    if (name == metadata_key) fail<ValueError>("save", "safetensors reserves the name ", name);
  }
  for (const auto& [key, value] : metadata) {
    if (std::holds_alternative<std::string>(value)) continue;
    fail<TypeError>("save", "the metadata of safetensors is text, but the type of \"", key,
                    "\" is ", value.type_name());
  }
}

void save_safetensors(const std::filesystem::path& path, const io::OrderedTensors& tensors,
                      const io::Metadata& metadata) {
  check_storable(tensors, metadata);
  // The widest elements go first, which keeps every tensor aligned.
  io::OrderedTensors ordered = tensors;
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& item) { return item.second.dtype().itemsize(); });

  std::string header = header_of(tensors, ordered, metadata);
  header.resize(round_up(std::ssize(header), 8), ' ');
  const std::uint64_t length = header.size();
  if (length > longest_json) fail<ValueError>("save", "a header of ", length, " bytes is too long");

  AtomicOutputFile file(path, "save", OnLink::replace);
  file.write(std::as_bytes(std::span(&length, 1)));
  file.write(header);
  for (const auto& [name, x] : ordered) write_elements(x, file);
  file.commit(/*durable=*/true);
}

}  // namespace plait::detail
