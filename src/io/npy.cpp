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

Shape stored_shape(const NpyHeader& header) {
  return header.is_fortran_order ? reversed(header.shape) : header.shape;
}

/// Fortran order gives a view, since reordering would need a second copy.
Tensor in_own_shape(const Tensor& stored, const NpyHeader& header) {
  return header.is_fortran_order ? permute_dims(stored, reversed(iota(stored.ndim()))) : stored;
}

}  // namespace

Tensor read_npy_elements(const ByteSource& source, const NpyHeader& header, Device device) {
  const ByteSource little_endian = [&](std::span<std::byte> bytes) {
    source(bytes);
    if (header.is_big_endian) swap_byte_order(bytes, header.dtype);
  };
  return in_own_shape(read_elements(little_endian, stored_shape(header), header.dtype, device),
                      header);
}

Tensor load_npy(const std::filesystem::path& path, Device device, bool maps) {
  const InputFile file(path, "load");
  refuse_lfs_pointer(file);
  const ByteSource source = bytes_from(file, 0);
  const NpyHeader header = read_npy_header(source, file.size(), text(path));
  const Mapping mapping = maps && !header.is_big_endian ? mapping_for(file, device) : nullptr;
  const std::uint64_t start = file.size() - element_count(header.shape) * header.dtype.itemsize();
  const auto mapped = map_elements(mapping, start, stored_shape(header), header.dtype);
  return mapped ? in_own_shape(*mapped, header) : read_npy_elements(source, header, device);
}

io::TensorInfo describe_npy(const std::filesystem::path& path) {
  const InputFile file(path, "load");
  refuse_lfs_pointer(file);
  return read_npy_header(bytes_from(file, 0), file.size(), text(path)).info();
}

void save_npy(const std::filesystem::path& path, const Tensor& x) {
  const std::string header = npy_header_of(x, "this tensor");
  AtomicOutputFile file(path, "save", OnLink::replace);
  file.write(header);
  write_elements(x, file);
  file.commit(/*durable=*/true);
}

}  // namespace plait::detail
