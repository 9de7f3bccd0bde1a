// The format: the header's length as 8 bytes, a JSON header, then every tensor's bytes with no
// gaps.

#include "io/safetensors.hpp"

#include <numeric>
#include <utility>

#include "core/shape.hpp"
#include "io/elements.hpp"
#include "io/json.hpp"
#include "platform/errors.hpp"

namespace plait::detail {
namespace {

using Entry = SafetensorsFile::Entry;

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

Entry read_entry(const InputFile& file, const std::string& name, const Json& description) {
  const auto given = description.find("dtype");
  if (given == description.end() || !given->is_string()) {
    refuse(file, "tensor \"", name, "\" has no dtype");
  }
  const auto* code =
      std::ranges::find(safetensors_types, given->get<std::string>(), &SafetensorsType::name);
  const ForeignFloat* stored = ForeignFloat::find(given->get<std::string>());
  if (code == safetensors_types.end() && stored == nullptr) {
    fail<ValueError>("load", "tensor \"", name, "\" in ", file.path(),
                     " has the unsupported dtype ", given->dump());
  }
  const DType dtype = stored != nullptr ? stored->dtype : code->dtype;

  const Shape shape = read_sizes(file, name, description, "shape");
  check_shape(shape, text("load: tensor \"", name, "\" in ", file.path()).c_str());
  const Dims offsets = read_sizes(file, name, description, "data_offsets");
  const std::int64_t count = element_count(shape);
  const int in_byte = stored != nullptr ? 8 / stored->bits : 1;
  if (count % in_byte != 0) refuse(file, "tensor \"", name, "\" ends within a byte");
  const std::int64_t bytes = stored != nullptr ? count / in_byte : count * dtype.itemsize();
  if (offsets.size() != 2 || offsets[1] - offsets[0] != bytes) {
    refuse(file, "tensor \"", name, "\" is ", stored != nullptr ? stored->name : dtype.name(), ' ',
           shape, ", which takes ", bytes, " bytes, but its offsets are ", offsets);
  }
  return {dtype, shape, static_cast<std::uint64_t>(offsets[0]),
          static_cast<std::uint64_t>(offsets[1]), stored};
}

/// It lists the tensors as they are given, whatever the order of their data.
std::string header_of(const io::OrderedTensors& tensors, const io::OrderedTensors& as_stored,
                      const Metadata& metadata) {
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
    if (!metadata.empty()) add(metadata_key, metadata);
    for (const auto& [name, x] : tensors) add(name, entries[name]);
  } catch (const Json::exception& error) {
    fail<ValueError>("save", "a tensor's name or the metadata is not UTF-8: ", error.what());
  }
  return '{' + members + '}';
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : file_(path, "load") {
  refuse_lfs_pointer(file_);
  const std::string header = read_header(file_);
  data_start_ = sizeof(std::uint64_t) + header.size();
  const auto [fields, keys] = parse_json_object(header, invalid(file_) + "its header");
  for (const std::string& name : keys) {
    if (name == metadata_key) continue;
    entries_.emplace(name, read_entry(file_, name, fields.at(name)));
    names_.push_back(name);
  }

  std::uint64_t covered = 0;
  for (const std::size_t position : by_offset(names_)) {
    const std::string& name = names_[position];
    const Entry& entry = entries_.at(name);
    if (entry.begin != covered) {
      refuse(file_, "tensor \"", name, "\" starts at byte ", entry.begin,
             " of the data, but the one before it ends at ", covered);
    }
    covered = entry.end;
  }
  const std::uint64_t present = file_.size() - data_start_;
  if (covered != present) {
    refuse(file_, covered > present ? "it is truncated: " : "", "the header describes ", covered,
           " bytes of data and the file has ", present);
  }
}

std::vector<std::size_t> SafetensorsFile::by_offset(const std::vector<std::string>& names) const {
  std::vector<std::size_t> positions(names.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::sort(positions, {}, [&](std::size_t position) {
    const Entry& entry = entries_.at(names[position]);
    return std::pair(entry.begin, entry.end);
  });
  return positions;
}

io::OrderedTensors SafetensorsFile::read(const std::vector<std::string>& names,
                                         Device device) const {
  io::OrderedTensors tensors(names.size());
  for (const std::size_t position : by_offset(names)) {
    const Entry& entry = entries_.at(names[position]);
    ByteSource source = bytes_from(file_, data_start_ + entry.begin);
    if (entry.stored != nullptr) source = entry.stored->widened(std::move(source));
    tensors[position] = {names[position], read_elements(source, entry.shape, entry.dtype, device)};
  }
  return tensors;
}

io::OrderedTensors load_safetensors(const std::filesystem::path& path, Device device) {
  const SafetensorsFile file(path);
  return file.read(file.names(), device);
}

void check_storable(const io::OrderedTensors& tensors) {
  for (const auto& [name, x] : tensors) {
    if (std::ranges::find(safetensors_types, x.dtype(), &SafetensorsType::dtype) ==
        safetensors_types.end()) {
      fail<TypeError>("save", "safetensors cannot hold \"", name, "\", which is ", x.dtype(),
                      "; use .npz");
    }
    if (name == metadata_key) fail<ValueError>("save", "safetensors reserves the name ", name);
  }
}

void save_safetensors(const std::filesystem::path& path, const io::OrderedTensors& tensors,
                      const Metadata& metadata) {
  check_storable(tensors);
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
