// Cache-blocked GEMM over a semiring, such as the tropical (min, +).

#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/runtime/scratch.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "backends/cpu/simd/strided.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/matmul.hpp"

namespace plait::detail::cpu {

void CpuBackend::semiring_matmul(const SemiringMatmul& product, const Array& a, const Array& b,
                                 const Array& output) {
  // A block of b is copied to where it stays in L1 while the block's rows of a meet it.
  constexpr std::int64_t rows = 128;
  constexpr std::int64_t depth = 64;
  const int size = a.dtype.itemsize();
  const std::int64_t columns = 256 / size;
  const MatmulShape shape(a, b, output);
  using Gap = SemiringMatmul::Gap;
  const SemiringKernel kernel = semiring_kernel(
      opcode_of(product.sum), product.gap == Gap::none ? opcode_of(product.product) : Op::subtract,
      product.gap == Gap::squared, a.dtype);
  const std::int64_t across = ceil_div(shape.n, columns);
  const std::int64_t blocks = ceil_div(shape.m, rows) * across;
  parallel_tasks(shape.batch.count() * blocks, [&](std::int64_t task) {
    Loop::Offsets offsets(3, 0);
    shape.batch.advance(offsets, task / blocks);
    const std::int64_t i = task % blocks / across * rows;
    const std::int64_t j = task % across * columns;
    const std::int64_t n = std::min(columns, shape.n - j);
    const Matrix block{thread_scratch(depth * columns * size), columns, 1};
    const Matrix result{output.data() + (offsets[MatmulShape::result] + i * shape.n + j) * size,
                        shape.n, 1};
    for (std::int64_t p = 0; p < shape.k; p += depth) {
      const std::int64_t k = std::min(depth, shape.k - p);
      for (std::int64_t row = 0; row < k; ++row) {
        const std::int64_t first =
            offsets[MatmulShape::right] + (p + row) * shape.b_steps.row + j * shape.b_steps.column;
        copy_strided(block.data + row * columns * size, size, b.data() + first * size,
                     shape.b_steps.column * size, n, size);
      }
      const std::int64_t first =
          offsets[MatmulShape::left] + i * shape.a_steps.row + p * shape.a_steps.column;
      kernel({a.data() + first * size, shape.a_steps.row, shape.a_steps.column}, block, result,
             std::min(rows, shape.m - i), n, k, p > 0);
    }
  });
}

}  // namespace plait::detail::cpu
