#include "io/elements.hpp"

#include <bit>

#include "dispatch/tensor.hpp"
#include "plait/index.hpp"

namespace plait::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "files are read as little-endian");

constexpr std::int64_t piece_bytes = 16 << 20;

}  // namespace

Tensor read_elements(const ByteSource& source, const Shape& shape, DType dtype, Device device) {
  Runtime& runtime = Runtime::of(device);
  Array array = Array::allocate(runtime, shape, dtype, "load");
  const std::size_t total = array.byte_count();
  if (runtime.is_host()) {
    source({array.data(), total});
    return tensor_of(std::move(array));
  }
  std::vector<std::byte> piece;
  for (std::size_t done = 0; done < total; done += piece.size()) {
    piece.resize(std::min<std::size_t>(piece_bytes, total - done));
    source(piece);
    runtime.upload(piece.data(), array.storage->memory(), done, piece.size());
  }
  return tensor_of(std::move(array));
}

void write_elements(const Tensor& x, const ByteSink& sink) {
  const Array& array = readable(x, "save");
  if (array.runtime().is_host() && array.is_contiguous())
    return sink({array.data(), array.byte_count()});
  if (x.nbytes() <= piece_bytes) return sink(x.tobytes());
  const Tensor plain = x.detach();
  const std::int64_t rows = x.shape(0);
  const std::int64_t step = piece_bytes / (x.nbytes() / rows);
  for (std::int64_t row = 0; row < rows; row += std::max<std::int64_t>(step, 1)) {
    write_elements(step == 0 ? plain[row] : plain[slice(row, row + step)], sink);
  }
}

}  // namespace plait::detail
