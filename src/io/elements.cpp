#include "io/elements.hpp"

#include <bit>

#include "core/block_types.hpp"
#include "dispatch/tensor.hpp"
#include "io/gguf_format.hpp"
#include "plait/extend.hpp"
#include "plait/index.hpp"
#include "platform/pages.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/backend.hpp"

namespace plait::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "files are read as little-endian");

constexpr std::int64_t piece_bytes = 16 << 20;
/// The fewest bytes that a thread reads at once.
constexpr std::int64_t read_grain = 1 << 20;

}  // namespace

ByteSource bytes_from(const InputFile& file, std::uint64_t position) {
  return [&file, position](std::span<std::byte> bytes) mutable {
    // One core copies from the page cache far more slowly than memory allows.
    parallel_ranges(std::ssize(bytes), read_grain, [&](std::int64_t begin, std::int64_t end) {
      file.read(position + begin, bytes.subspan(begin, end - begin));
    });
    position += bytes.size();
  };
}

Tensor read_elements(const ByteSource& source, const Shape& shape, DType dtype, Device device) {
  if (is_block_type(dtype)) {
    const Shape in_bytes = bytes_of_blocks({Layout::row_major(shape), dtype, nullptr}).shape;
    return from_blocks(read_elements(source, in_bytes, uint8, device), dtype);
  }
  Backend& runtime = Backend::of(device);
  runtime.require(dtype, "load");
  Array array = Array::allocate(runtime, shape, dtype, "load");
  const std::size_t total = array.byte_count();
  if (runtime.is_host()) {
    source({array.data(), total});
    return tensor_of(std::move(array));
  }
  // The CPU's cache hands the same buffer to one tensor after another.
  const Storage piece(Backend::of(Device()), std::min<std::size_t>(piece_bytes, total), "load");
  for (std::size_t done = 0; done < total; done += piece.bytes()) {
    const std::size_t length = std::min(piece.bytes(), total - done);
    source({static_cast<std::byte*>(piece.memory()), length});
    runtime.upload(piece.memory(), array.storage->memory(), done, length);
  }
  return tensor_of(std::move(array));
}

Mapping mapping_for(const InputFile& file, Device device) {
  return device == Device() ? file.map() : nullptr;
}

std::optional<Tensor> map_elements(const Mapping& mapping, std::uint64_t position,
                                   const Shape& shape, DType dtype) {
  Array array{Layout::row_major(shape), dtype, nullptr};
  const Array plain = is_block_type(dtype) ? bytes_of_blocks(array) : array;
  if (!mapping || plain.count() == 0 || position % plain.dtype.itemsize() != 0) return std::nullopt;
  // Each tensor has a storage that starts at its first byte, so its blocks are whole from there.
  const std::span bytes(mapping.get() + position, plain.byte_count());
  array.storage = std::make_shared<Storage>(Backend::of(Device()), bytes.data(),
                                            [mapping, bytes] { discard_pages(bytes); });
  return tensor_of(std::move(array));
}

ElementPieces::ElementPieces(const Tensor& x) {
  const Tensor elements = is_block_type(x.dtype()) ? to_blocks(x) : x;
  if (readable(elements, "save").count() > 0) pending_.push_back(elements.detach());
}

std::span<const std::byte> ElementPieces::next() {
  while (!pending_.empty()) {
    current_ = std::move(pending_.back());
    pending_.pop_back();
    const Array& array = array_of(current_);
    if (array.runtime().is_host() && array.is_contiguous()) {
      return {array.data(), array.byte_count()};
    }
    if (current_.nbytes() <= piece_bytes) return copy_ = current_.tobytes();
    const std::int64_t rows = current_.shape(0);
    const std::int64_t step = piece_bytes / (current_.nbytes() / rows);
    if (rows > 1) pending_.push_back(current_[slice(std::max<std::int64_t>(step, 1), rows)]);
    pending_.push_back(step == 0 ? current_[0] : current_[slice(0, step)]);
  }
  copy_ = std::vector<std::byte>();
  return {};
}

void write_elements(const Tensor& x, AtomicOutputFile& file) {
  ElementPieces pieces(x);
  for (auto piece = pieces.next(); !piece.empty(); piece = pieces.next()) file.write(piece);
}

std::string advice_for(DType dtype, const char* usual) {
  if (!is_block_type(dtype)) return usual;
  return gguf::TensorType::find(dtype) != nullptr ? "use .gguf, or cast it with astype"
                                                  : "save its to_blocks, or cast it with astype";
}

}  // namespace plait::detail
