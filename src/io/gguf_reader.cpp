#include <algorithm>
#include <set>
#include <utility>

#include "core/shape.hpp"
#include "io/gguf.hpp"
#include "io/gguf_format.hpp"
#include "io/json.hpp"
#include "platform/errors.hpp"

namespace plait::detail::gguf {
namespace {

/// The fewest bytes that a value of this type takes in a file.
template <class T>
constexpr std::uint64_t least_bytes = sizeof(T);
template <>
constexpr std::uint64_t least_bytes<std::string> = 8;
template <>
constexpr std::uint64_t least_bytes<io::MetadataValue> = 12;

/// Reads a header from start to end. Each count is checked against the bytes that are left before
/// anything is allocated for it.
class HeaderParser {
 public:
  explicit HeaderParser(std::shared_ptr<InputFile> file) : file_(std::move(file)) {}

  Catalog parse(std::optional<std::uint32_t> inherited_alignment) {
    read_version();
    const std::uint64_t tensor_count = read_count("tensors", most_entries, 24);
    const std::uint64_t key_count = read_count("keys", most_entries, 13);
    Catalog catalog;
    for (std::uint64_t i = 0; i < key_count; ++i) {
      std::string key = read_name("key");
      if (catalog.metadata.contains(key)) refuse("it has ", subject_, " twice");
      catalog.metadata.emplace(std::move(key), read_value());
    }
    std::set<std::string> names;
    for (std::uint64_t i = 0; i < tensor_count; ++i) {
      catalog.tensors.push_back(read_tensor_entry());
      if (!names.insert(catalog.tensors.back().name).second) refuse("it has ", subject_, " twice");
    }
    place_tensors(catalog, inherited_alignment);
    return catalog;
  }

 private:
  static constexpr std::uint64_t window_bytes = 64 << 10;

  std::string invalid() const { return text(file_->path(), " is not a valid GGUF file: "); }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... cause) const {
    fail<ValueError>("load", invalid(), cause...);
  }

  void require_room(std::uint64_t bytes) const {
    if (bytes > file_->size() - position_) {
      refuse("it is truncated: ", subject_, " needs ", bytes, " more bytes at byte ", position_,
             ", and the file has ", file_->size());
    }
    if (bytes > longest_header - position_) {
      refuse(subject_, " takes the header over the limit of ", longest_header, " bytes");
    }
  }

  /// The next bytes, valid until the next call.
  std::string_view take(std::uint64_t bytes) {
    require_room(bytes);
    if (position_ + bytes > window_start_ + window_.size()) {
      window_start_ = position_;
      window_.resize(std::clamp(window_bytes, bytes, file_->size() - position_));
      file_->read(position_, std::as_writable_bytes(std::span(window_)));
    }
    position_ += bytes;
    return {window_.data() + (position_ - bytes - window_start_), bytes};
  }

  /// A number, a string or an array.
  template <class T>
  T read() {
    if constexpr (std::is_same_v<T, io::MetadataValue>) {
      return read_array();
    } else if constexpr (std::is_same_v<T, std::string>) {
      return std::string(take(read<std::uint64_t>()));
    } else if constexpr (std::is_same_v<T, bool>) {
      const auto byte = read<std::uint8_t>();
      if (byte > 1) refuse(subject_, " has the bool ", +byte, ", which is neither 0 nor 1");
      return byte == 1;
    } else {
      T number{};
      take(sizeof number).copy(reinterpret_cast<char*>(&number), sizeof number);
      return number;
    }
  }

  std::uint64_t read_count(const char* items, std::uint64_t limit, std::uint64_t bytes_each) {
    const auto count = read<std::uint64_t>();
    if (count > limit) {
      refuse(subject_, " claims ", count, ' ', items, ", over the limit of ", limit);
    }
    require_room(count * bytes_each);
    return count;
  }

  /// Calls `use` with a tag whose `type` is the one that has this code.
  template <std::size_t Code = 0, class Use>
  io::MetadataValue with_type(std::uint32_t code, const Use& use) const {
    if constexpr (Code == std::tuple_size_v<ValueTypes>) {
      refuse(subject_, " has the unknown value type ", code);
    } else {
      if (code != Code) return with_type<Code + 1>(code, use);
      return use(std::tuple_element<Code, ValueTypes>());
    }
  }

  io::MetadataValue read_value() {
    return with_type(read<std::uint32_t>(), [&]<class Tag>(Tag) -> io::MetadataValue {
      return read<typename Tag::type>();
    });
  }

  io::MetadataValue read_array();

  void read_version() {
    if (take(magic.size()) != magic) refuse("it does not start with \"", magic, '"');
    const auto version = read<std::uint32_t>();
    if (version == 2 || version == 3) return;
    if (version == 2 << 24 || version == 3 << 24) {
      refuse("it is big-endian; convert it with gguf-convert-endian");
    }
    refuse("its version is ", version, ", and not 2 or 3");
  }

  /// Reads the name of a key or a tensor, which errors then mention.
  std::string read_name(const char* kind) {
    subject_ = std::string("the name of a ") + kind;
    std::string name(take(read_count("bytes", longest_name, 1)));
    subject_ = kind + (" \"" + name + '"');
    if (!is_utf8(name)) refuse("the name of ", subject_, " is not UTF-8");
    return name;
  }

  Shape read_shape() {
    const auto rank = read<std::uint32_t>();
    if (rank >= max_rank)
      refuse(subject_, " has ", rank, " axes, over the limit of ", max_rank - 1);
    Shape shape(rank, 0);
    // The fastest axis comes first.
    for (std::size_t axis = rank; axis-- > 0;) shape[axis] = read<std::int64_t>();
    check_shape(shape, text("load: ", invalid(), subject_).c_str());
    return shape;
  }

  /// Its position counts from the start of the data. A type that is not known has no bytes.
  StoredTensor read_tensor_entry() {
    StoredTensor stored{read_name("tensor"), {read_shape(), {}, {}}, file_};
    const auto code = read<std::uint32_t>();
    stored.position = read<std::uint64_t>();
    const TensorType* type = TensorType::find(code);
    if (type == nullptr) {
      stored.info.stored_as = text("type ", code);
      return stored;
    }
    const Shape& shape = stored.info.shape;
    if ((shape.empty() ? 1 : shape.back()) % type->block_size != 0) {
      refuse(subject_, " is ", type->name, ' ', shape, ", whose rows are not whole blocks of ",
             type->block_size);
    }
    stored.info.dtype = type->dtype();
    stored.info.stored_as = type->name;
    stored.bytes = element_count(shape) / type->block_size * type->block_bytes;
    return stored;
  }

  /// Checks that no tensors overlap, and returns where the last one ends within the data.
  std::uint64_t data_bytes(const Catalog& catalog) const {
    std::uint64_t end = 0;
    for (const StoredTensor* stored : in_stored_order(catalog.tensors)) {
      if (stored->position < end) {
        refuse("tensor \"", stored->name, "\" starts at byte ", stored->position,
               " of the data, but the one before it ends at ", end);
      }
      if (stored->position > file_->size()) {
        refuse("it is truncated: tensor \"", stored->name, "\" starts at byte ", stored->position,
               " of the data, and the file has ", file_->size());
      }
      end = stored->position + stored->bytes;
    }
    return end;
  }

  /// Makes the tensors' positions count from the start of the file.
  void place_tensors(Catalog& catalog, std::optional<std::uint32_t> inherited_alignment) const {
    const auto padded = [](std::uint64_t bytes, std::uint64_t step) {
      return (bytes + step - 1) / step * step;
    };
    const std::uint64_t bytes = data_bytes(catalog);
    // The `gguf` package pads later shards as it does the first, and llama.cpp to the default.
    // Neither says so, but the size of the file tells them apart.
    std::uint32_t unnamed = inherited_alignment.value_or(default_alignment);
    if (padded(position_, unnamed) + padded(bytes, unnamed) != file_->size()) {
      unnamed = default_alignment;
    }
    const std::uint32_t alignment =
        alignment_in(catalog.metadata, "load", invalid()).value_or(unnamed);

    const std::uint64_t start = padded(position_, alignment);
    if (bytes > 0 && start + bytes > file_->size()) {
      refuse("it is truncated: the header describes ", start + bytes, " bytes and the file has ",
             file_->size());
    }
    for (StoredTensor& stored : catalog.tensors) {
      if (stored.position % alignment != 0) {
        refuse("tensor \"", stored.name, "\" starts at byte ", stored.position,
               " of the data, which is no multiple of the alignment, ", alignment);
      }
      stored.position += start;
    }
  }

  std::shared_ptr<InputFile> file_;
  std::uint64_t position_ = 0;
  /// The bytes of the file from `window_start_` on.
  std::string window_;
  std::uint64_t window_start_ = 0;
  /// What is being read, for errors.
  std::string subject_ = "its header";
  /// How many arrays are open.
  int depth_ = 0;
};

io::MetadataValue HeaderParser::read_array() {
  if (++depth_ > deepest_array) {
    refuse(subject_, " nests arrays deeper than the limit of ", deepest_array);
  }
  return with_type(read<std::uint32_t>(), [&]<class Tag>(Tag) -> io::MetadataValue {
    using Item = Tag::type;
    const std::uint64_t count = read_count("items", longest_array, least_bytes<Item>);
    std::vector<Item> items;
    // Strings and arrays may still turn out to be damaged, so a large count is not trusted.
    items.reserve(std::min<std::uint64_t>(count, 1 << 18));
    for (std::uint64_t i = 0; i < count; ++i) items.push_back(read<Item>());
    --depth_;
    return items;
  });
}

}  // namespace

Catalog read_catalog(const std::shared_ptr<InputFile>& file,
                     std::optional<std::uint32_t> inherited_alignment) {
  refuse_lfs_pointer(*file);
  return HeaderParser(file).parse(inherited_alignment);
}

}  // namespace plait::detail::gguf
