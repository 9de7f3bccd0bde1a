#include "io/npy.hpp"

#include <algorithm>

#include "core/dtype.hpp"
#include "core/shape.hpp"
#include "plait/manipulation.hpp"

namespace plait::detail {
namespace {

template <std::size_t Width>
void reverse_each(std::span<std::byte> bytes) {
  for (auto word = bytes.begin(); word != bytes.end(); word += Width) {
    std::reverse(word, word + Width);
  }
}

void swap_byte_order(std::span<std::byte> bytes, DType dtype) {
  const int width = real_type(dtype).itemsize();
  if (width == 2) reverse_each<2>(bytes);
  if (width == 4) reverse_each<4>(bytes);
  if (width == 8) reverse_each<8>(bytes);
}

Dims reversed(Dims dims) {
  std::ranges::reverse(dims);
  return dims;
}

}  // namespace

Tensor read_npy_elements(const ByteSource& source, const NpyHeader& header, Device device) {
  const ByteSource little_endian = [&](std::span<std::byte> bytes) {
    source(bytes);
    if (header.is_big_endian) swap_byte_order(bytes, header.dtype);
  };
  if (!header.is_fortran_order) {
    return read_elements(little_endian, header.shape, header.dtype, device);
  }
  // A view, since reordering would need a second copy.
  const Tensor stored = read_elements(little_endian, reversed(header.shape), header.dtype, device);
  return permute_dims(stored, reversed(iota(stored.ndim())));
}

Tensor load_npy(const std::filesystem::path& path, Device device) {
  const InputFile file(path, "load");
  refuse_lfs_pointer(file);
  const ByteSource source = bytes_from(file, 0);
  return read_npy_elements(source, read_npy_header(source, file.size(), text(path)), device);
}

void save_npy(const std::filesystem::path& path, const Tensor& x) {
  const std::string header = npy_header_of(x, "this tensor");
  AtomicOutputFile file(path, "save", OnLink::replace);
  file.write(header);
  write_elements(x, file);
  file.commit(/*durable=*/true);
}

}  // namespace plait::detail
