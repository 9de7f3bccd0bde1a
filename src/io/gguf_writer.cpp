#include <ranges>

#include "io/elements.hpp"
#include "io/gguf.hpp"
#include "io/gguf_format.hpp"
#include "io/json.hpp"
#include "platform/errors.hpp"
#include "platform/integers.hpp"

namespace plait::detail::gguf {
namespace {

constexpr std::uint32_t written_version = 3;

template <class T, std::uint32_t Code = 0>
constexpr std::uint32_t code_of() {
  if constexpr (Code == std::tuple_size_v<ValueTypes>) {
    return code_of<io::MetadataValue>();  // What is not listed is a vector.
  } else if constexpr (std::is_same_v<T, std::tuple_element_t<Code, ValueTypes>>) {
    return Code;
  } else {
    return code_of<T, Code + 1>();
  }
}

class HeaderWriter {
 public:
  HeaderWriter(std::uint64_t tensor_count, std::uint64_t key_count) : bytes_(magic) {
    append(written_version);
    append_count(tensor_count, "tensors", most_entries);
    append_count(key_count, "keys", most_entries);
  }

  void add_key(const std::string& key, const io::MetadataValue& value) {
    append_name("key", key);
    std::visit(
        [&]<class T>(const T& typed) {
          append(code_of<T>());
          append(typed);
        },
        value);
  }

  void add_tensor(const std::string& name, const Tensor& x, std::uint64_t offset) {
    const TensorType* type = TensorType::find(x.dtype());
    if (type == nullptr) {
      fail<TypeError>("save", "GGUF cannot hold \"", name, "\", which is ", x.dtype(), "; ",
                      advice_for(x.dtype(), "cast it, or use .safetensors or .npz"));
    }
    append_name("tensor", name);
    require_within(x.ndim(), "axes", max_rank - 1);
    append(static_cast<std::uint32_t>(x.ndim()));
    for (const std::int64_t size : std::views::reverse(x.shape())) append(size);
    append(type->code);
    append(offset);
  }

  std::string finish() {
    subject_ = "the header";
    require_within(bytes_.size(), "bytes", longest_header);
    return std::move(bytes_);
  }

 private:
  void require_within(std::uint64_t count, const char* items, std::uint64_t limit) const {
    if (count <= limit) return;
    fail<ValueError>("save", subject_, " has ", count, ' ', items, ", over the limit of ", limit,
                     " for GGUF");
  }

  void append_count(std::uint64_t count, const char* items, std::uint64_t limit) {
    require_within(count, items, limit);
    append(count);
  }

  void append_name(const char* kind, const std::string& name) {
    subject_ = text(kind, " \"", name.substr(0, 100), '"');
    require_within(name.size(), "bytes in its name", longest_name);
    if (!is_utf8(name)) fail<ValueError>("save", "the name of ", subject_, " is not UTF-8");
    append(name);
  }

  template <Element T>
  void append(T number) {
    bytes_.append(reinterpret_cast<const char*>(&number), sizeof number);
  }

  void append(const std::string& characters) {
    append(std::uint64_t{characters.size()});
    bytes_ += characters;
  }

  template <class Item>
  void append(const std::vector<Item>& items) {
    require_within(++depth_, "levels of arrays", deepest_array);
    append(code_of<Item>());
    append_count(items.size(), "items", longest_array);
    for (const auto& item : items) append(static_cast<const Item&>(item));
    --depth_;
  }

  /// An item of an array of arrays.
  void append(const io::MetadataValue& item) {
    std::visit(
        [&]<class T>(const T& typed) {
          if constexpr (code_of<T>() == code_of<io::MetadataValue>()) {
            append(typed);
          } else {
            fail<TypeError>("save", subject_, " has a ", item.type_name(),
                            " in an array of arrays; use a vector of that type");
          }
        },
        item);
  }

  std::string bytes_;
  /// What is being written, for errors.
  std::string subject_ = "the file";
  /// How many arrays are open.
  int depth_ = 0;
};

void pad(AtomicOutputFile& file, std::uint32_t alignment) {
  const std::uint64_t missing = -file.position() % alignment;
  if (missing == 0) return;
  // What is skipped reads as zeros.
  file.seek(file.position() + missing - 1);
  file.write(std::string(1, '\0'));
}

}  // namespace

std::string header_of(const io::OrderedTensors& tensors, const io::Metadata& metadata,
                      std::uint32_t alignment) {
  HeaderWriter header(tensors.size(), metadata.size());
  for (const auto& [key, value] : metadata) header.add_key(key, value);
  std::int64_t offset = 0;
  for (const auto& [name, x] : tensors) {
    header.add_tensor(name, x, offset);
    offset += round_up(x.nbytes(), alignment);
  }
  return header.finish();
}

void write(AtomicOutputFile& file, const std::string& header, const io::OrderedTensors& tensors,
           std::uint32_t alignment) {
  file.write(header);
  pad(file, alignment);
  for (const auto& [name, x] : tensors) {
    write_elements(x, file);
    pad(file, alignment);
  }
}

}  // namespace plait::detail::gguf
