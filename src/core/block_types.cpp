#include "core/block_types.hpp"

#include <atomic>
#include <iomanip>
#include <mutex>

#include "core/gguf_types.hpp"

namespace plait::detail {
namespace {

/// Entries are never changed or destroyed, so reading takes no lock.
std::array<std::atomic<const BlockType*>, 200> registered{};

/// GGUF's types come first. Null past the last type.
const BlockType* type_at(std::size_t number) {
  if (number < gguf_type_count) return &gguf_types()[number];
  const std::size_t slot = number - gguf_type_count;
  return slot < registered.size() ? registered[slot].load() : nullptr;
}

DType dtype_at(std::size_t number) {
  return DType(static_cast<DType::Id>(all_dtypes.size() + number));
}

}  // namespace

const BlockType& block_type(DType dtype) {
  const BlockType* type = type_at(static_cast<std::size_t>(dtype.id()) - all_dtypes.size());
  if (type == nullptr) throw TypeError("invalid dtype");
  return *type;
}

std::optional<DType> find_block_type(std::string_view name) {
  // The last one wins, since a user's dtype may have the name of one of GGUF's.
  std::optional<DType> found;
  for (std::size_t number = 0; type_at(number) != nullptr; ++number) {
    if (type_at(number)->name == name) found = dtype_at(number);
  }
  return found;
}

DType add_block_type(BlockType type) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const auto is_namesake = [&](const BlockType* other) {
    return other != nullptr && other->name == type.name;
  };
  if (std::ranges::any_of(registered, is_namesake) ||
      std::ranges::find(all_dtypes, type.name, &DType::name) != all_dtypes.end()) {
    fail<ValueError>("register_dtype", "there is a dtype named ", std::quoted(type.name));
  }
  for (std::size_t slot = 0; slot < registered.size(); ++slot) {
    if (registered[slot] != nullptr) continue;
    registered[slot] = new BlockType(std::move(type));
    return dtype_at(gguf_type_count + slot);
  }
  fail<ValueError>("register_dtype", "there is room for only ", registered.size(), " dtypes");
}

void refuse_block_type(DType dtype, const char* function) {
  fail<TypeError>(function, dtype, " only stores blocks of elements; cast it with astype");
}

void check_whole_blocks(const Layout& layout, DType dtype, const char* function) {
  const std::int64_t size = block_type(dtype).size;
  bool is_whole = layout.rank() > 0 && layout.rank() < max_rank &&
                  layout.shape.back() % size == 0 && layout.offset % size == 0 &&
                  (layout.shape.back() <= 1 || layout.strides.back() == 1);
  for (int axis = 0; is_whole && layout.count() > 0 && axis + 1 < layout.rank(); ++axis)
    is_whole = layout.shape[axis] == 1 || layout.strides[axis] % size == 0;
  if (is_whole) return;
  fail<ValueError>(function, "the last axis of a ", dtype, " tensor, of up to ", max_rank - 1,
                   ", must be whole blocks of ", size, " neighbours, but the shape is ",
                   layout.shape, ", the strides ", layout.strides, " and the offset ",
                   layout.offset);
}

Array bytes_of_blocks(const Array& array) {
  const BlockType& type = block_type(array.dtype);
  Array bytes{array.layout(), uint8, array.storage};
  bytes.offset = array.offset / type.size * type.bytes;
  for (std::int64_t& stride : bytes.strides) stride = stride / type.size * type.bytes;
  bytes.shape.back() /= type.size;
  bytes.strides.back() = type.bytes;
  bytes.shape.push_back(type.bytes);
  bytes.strides.push_back(1);
  return bytes;
}

}  // namespace plait::detail
