#include "backends/cuda/mma/tensor_map.hpp"

namespace plait::detail::cuda {

bool is_in_chunks(const Array& x) {
  const int size = x.dtype.itemsize();
  const int last = x.rank() - 1;
  std::int64_t bits = reinterpret_cast<std::intptr_t>(x.data()) | x.shape[last] * size;
  for (int axis = 0; axis < last; ++axis) bits |= x.shape[axis] > 1 ? x.strides[axis] * size : 0;
  return bits % 16 == 0 && x.strides[last] == 1;
}

Array in_chunks(CudaBackend& backend, const Array& x, const char* function, int row_bytes) {
  if (is_in_chunks(x)) return x;
  const int size = x.dtype.itemsize();
  const int last = x.rank() - 1;
  Shape shape = x.shape;
  shape[last] = round_up(shape[last], row_bytes / size);
  Array padded = Array::allocate(backend, shape, x.dtype, function);
  if (shape != x.shape) backend.fill(padded, 0, function);
  backend.copy(x, padded.with_layout(padded.sliced(last, 0, x.shape[last])), function);
  return padded;
}

kernels::GlobalTensor global_tensor(const Array& x, int box_rows, const char* function,
                                    int swizzle_bytes) {
  kernels::GlobalTensor tensor{.tensor_map = {},
                               .data = x.data(),
                               .batch_stride = x.strides[0],
                               .head_stride = x.strides[1],
                               .row_stride = x.strides[2],
                               .rows = static_cast<int>(x.shape[2]),
                               .columns = static_cast<int>(x.shape[3]),
                               .has_tensor_map = 0};
  if (box_rows == 0) return tensor;
  // The driver counts axes from the innermost.
  std::array<cuuint64_t, 4> sizes{};
  std::array<cuuint64_t, 3> strides{};
  for (int i = 0; i < 4; ++i) sizes[i] = x.shape[3 - i];
  for (int i = 0; i < 3; ++i) {
    const std::int64_t bytes = x.shape[2 - i] > 1 ? x.strides[2 - i] * x.dtype.itemsize() : 16;
    if (bytes <= 0 || bytes >> 40 != 0) return tensor;
    strides[i] = bytes;
  }
  const std::array<cuuint32_t, 4> box{static_cast<cuuint32_t>(swizzle_bytes / x.dtype.itemsize()),
                                      static_cast<cuuint32_t>(box_rows), 1, 1};
  const std::array<cuuint32_t, 4> element_strides{1, 1, 1, 1};
  constexpr std::array types_by_size{CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                     CU_TENSOR_MAP_DATA_TYPE_UINT32};
  CUtensorMap map;
  check(driver().cuTensorMapEncodeTiled(
            &map, types_by_size.at(x.dtype.itemsize() / 2), 4, x.data(), sizes.data(),
            strides.data(), box.data(), element_strides.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        function);
  std::ranges::copy(map.opaque, tensor.tensor_map);
  tensor.has_tensor_map = 1;
  return tensor;
}

}  // namespace plait::detail::cuda
