#include "backends/cpu/linalg/serial_gemm.hpp"

#include "backends/cpu/gemm/simd_matmul.hpp"
#include "backends/cpu/runtime/scratch.hpp"
#include "platform/integers.hpp"

namespace plait::detail::cpu {

void serial_gemm(DType dtype, Matrix a, Matrix b, Matrix c, std::int64_t m, std::int64_t n,
                 std::int64_t k, bool adds) {
  const GemmKernels kernels = gemm_kernels(dtype);
  const int size = dtype.itemsize();
  const auto from = [&](Matrix x, std::int64_t row, std::int64_t column) {
    return Matrix{x.data + (row * x.row_step + column * x.column_step) * size, x.row_step,
                  x.column_step};
  };
  std::byte* scratch = thread_scratch(kernels.scratch_elements * size);
  for (std::int64_t j = 0; j < n; j += kernels.block_columns) {
    const std::int64_t columns = std::min(kernels.block_columns, n - j);
    for (std::int64_t p = 0; p < k; p += kernels.block_depth) {
      const std::int64_t depth = std::min(kernels.block_depth, k - p);
      const std::int64_t padded = round_up(depth, GemmKernels::depth_unit);
      kernels.pack_block({from(b, p, j)}, columns, depth, padded, scratch);
      kernels.multiply_packed(from(a, 0, p), from(c, 0, j), m, columns, depth, padded,
                              adds || p > 0, scratch);
    }
  }
}

}  // namespace plait::detail::cpu
