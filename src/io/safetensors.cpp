// The format: the header's length as 8 bytes, a JSON header, then every tensor's bytes with no
// gaps.

#include "io/safetensors.hpp"

#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "core/errors.hpp"
#include "core/files.hpp"
#include "core/shape.hpp"
#include "io/elements.hpp"

namespace plait::detail {
namespace {

using Json = nlohmann::json;

/// The reference reader's limit.
constexpr std::uint64_t longest_header = 100'000'000;
constexpr std::string_view metadata_key = "__metadata__";

struct TypeCode {
  DType dtype;
  std::string_view name;
};

// clang-format off
constexpr std::array<TypeCode, 16> codes{{
    {bool_, "BOOL"}, {int8, "I8"}, {int16, "I16"}, {int32, "I32"}, {int64, "I64"},
    {uint8, "U8"}, {uint16, "U16"}, {uint32, "U32"}, {uint64, "U64"},
    {float16, "F16"}, {bfloat16, "BF16"}, {float32, "F32"}, {float64, "F64"},
    {float8_e4m3fn, "F8_E4M3"}, {float8_e5m2, "F8_E5M2"}, {complex64, "C64"},
}};
// clang-format on

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

/// Reads and checks a whole header before any tensor is allocated.
class Header {
 public:
  explicit Header(const InputFile& file) : file_(file) {
    const Json fields = parse();
    for (const auto& [name, description] : fields.items()) {
      if (name != metadata_key) entries.push_back(read_entry(name, description));
    }
    std::ranges::sort(entries, {},
                      [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
    std::uint64_t covered = 0;
    for (const Entry& entry : entries) {
      if (entry.begin != covered) {
        refuse("tensor \"", entry.name, "\" starts at byte ", entry.begin,
               " of the data, but the one before it ends at ", covered);
      }
      covered = entry.end;
    }
    const std::uint64_t present = file.size() - data_start;
    if (covered != present) {
      refuse(covered > present ? "it is truncated: " : "", "the header describes ", covered,
             " bytes of data and the file has ", present);
    }
  }

  std::uint64_t data_start = 0;
  std::vector<Entry> entries;

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... cause) const {
    fail<ValueError>("load", file_.path(), " is not a valid safetensors file: ", cause...);
  }

  Json parse() {
    std::uint64_t length = 0;
    if (file_.size() < sizeof length) refuse("it is truncated at ", file_.size(), " bytes");
    file_.read(0, std::as_writable_bytes(std::span(&length, 1)));
    if (length > longest_header) {
      const bool is_pointer = file_.read_text(0, sizeof length) == "version ";
      refuse(is_pointer ? "it is a Git LFS pointer; fetch the real file"
                        : text("its header claims ", length, " bytes, over the limit of ",
                               longest_header));
    }
    data_start = sizeof length + length;
    if (data_start > file_.size())
      refuse("it is truncated within its header of ", length, " bytes");

    std::set<std::string> names;
    const auto watch = [&](int depth, Json::parse_event_t event, const Json& parsed) {
      if (depth > 8) refuse("its header is nested too deeply");
      if (depth == 1 && event == Json::parse_event_t::key && !names.insert(parsed).second) {
        refuse("its header names ", parsed.dump(), " twice");
      }
      return true;
    };
    try {
      Json fields = Json::parse(file_.read_text(sizeof length, length), watch);
      if (!fields.is_object()) refuse("its header is not a JSON object");
      return fields;
    } catch (const Json::exception& error) {
      refuse("its header is not JSON: ", error.what());
    }
  }

  Dims read_sizes(const std::string& name, const Json& description, const char* key) const {
    const auto is_size = [](const Json& item) {
      return item.is_number_unsigned() && std::in_range<std::int64_t>(item.get<std::uint64_t>());
    };
    const auto list = description.find(key);
    if (list == description.end() || !list->is_array() ||
        !std::all_of(list->begin(), list->end(), is_size)) {
      refuse("tensor \"", name, "\" has no valid ", key);
    }
    return list->get<std::vector<std::int64_t>>();
  }

  Entry read_entry(const std::string& name, const Json& description) const {
    const auto given = description.find("dtype");
    if (given == description.end() || !given->is_string())
      refuse("tensor \"", name, "\" has no dtype");
    const auto* code = std::ranges::find(codes, given->get<std::string>(), &TypeCode::name);
    if (code == codes.end())
      refuse("tensor \"", name, "\" has the unsupported dtype ", given->dump());

    const Shape shape = read_sizes(name, description, "shape");
    check_shape(shape, text("load: tensor \"", name, "\" in ", file_.path()).c_str());
    const Dims offsets = read_sizes(name, description, "data_offsets");
    const std::int64_t bytes = element_count(shape) * code->dtype.itemsize();
    if (offsets.size() != 2 || offsets[1] - offsets[0] != bytes) {
      refuse("tensor \"", name, "\" is ", code->dtype, ' ', shape, ", which takes ", bytes,
             " bytes, but its offsets are ", offsets);
    }
    return {name, code->dtype, shape, static_cast<std::uint64_t>(offsets[0]),
            static_cast<std::uint64_t>(offsets[1])};
  }

  const InputFile& file_;
};

}  // namespace

io::NamedTensors load_safetensors(const std::filesystem::path& path, Device device) {
  const InputFile file(path, "load");
  const Header header(file);
  std::uint64_t position = header.data_start;
  const ByteSource next = [&](std::span<std::byte> bytes) {
    file.read(position, bytes);
    position += bytes.size();
  };
  io::NamedTensors tensors;
  for (const Entry& entry : header.entries) {
    tensors.emplace(entry.name, read_elements(next, entry.shape, entry.dtype, device));
  }
  return tensors;
}

void save_safetensors(const std::filesystem::path& path, const io::NamedTensors& tensors) {
  // The widest elements go first, which keeps every tensor aligned.
  std::vector<std::pair<std::string, Tensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& item) { return item.second.dtype().itemsize(); });

  Json fields = Json::object();
  std::int64_t offset = 0;
  for (const auto& [name, x] : ordered) {
    const auto* code = std::ranges::find(codes, x.dtype(), &TypeCode::dtype);
    if (code == codes.end()) {
      fail<TypeError>("save", "safetensors cannot hold \"", name, "\", which is ", x.dtype());
    }
    if (name == metadata_key) fail<ValueError>("save", "safetensors reserves the name ", name);
    fields[name] = {{"dtype", code->name},
                    {"shape", std::vector(x.shape().begin(), x.shape().end())},
                    {"data_offsets", {offset, offset + x.nbytes()}}};
    offset += x.nbytes();
  }
  std::string header;
  try {
    header = fields.dump();
  } catch (const Json::exception& error) {
    fail<ValueError>("save", "a tensor's name is not UTF-8: ", error.what());
  }
  header.resize(round_up(std::ssize(header), 8), ' ');
  const std::uint64_t length = header.size();
  if (length > longest_header)
    fail<ValueError>("save", "a header of ", length, " bytes is too long");

  AtomicOutputFile file(path, "save");
  file.write(std::as_bytes(std::span(&length, 1)));
  file.write(header);
  for (const auto& [name, x] : ordered) {
    write_elements(x, [&](std::span<const std::byte> bytes) { file.write(bytes); });
  }
  file.commit(/*durable=*/true);
}

}  // namespace plait::detail
