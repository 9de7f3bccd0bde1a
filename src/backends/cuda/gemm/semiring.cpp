#include "embedded/semiring.hpp"

#include "backends/cuda/runtime/backend.hpp"
#include "primitives/matmul.hpp"

namespace plait::detail::cuda {

void CudaBackend::semiring_matmul(const SemiringMatmul& product, const Array& a, const Array& b,
                                  const Array& output) {
  constexpr int rows = 128;
  constexpr int columns = 64;
  const MatmulShape shape(a, b, output);
  Arguments arguments;
  arguments.add_pointer(a.data());
  for (const std::int64_t word : {shape.m, shape.a_steps.row, shape.a_steps.column})
    arguments.add(word);
  arguments.add_pointer(b.data());
  for (const std::int64_t word : {shape.n, shape.b_steps.column, shape.b_steps.row})
    arguments.add(word);
  arguments.add_pointer(output.data());
  arguments.add(shape.k);
  arguments.add_loop(shape.batch);
  Kernel kernel(embedded::semiring);
  kernel.with("RANK", shape.batch.rank()).with_total(product.sum, a.dtype);
  kernel.with_function("product", opcode_of(product.product), a.dtype).with_tiles(a.dtype, false);
  launch(kernel,
         {.blocks_x = shape.batch.count() * ceil_div(shape.m, rows) * ceil_div(shape.n, columns),
          .shared_bytes = (rows + columns) * 128 + 1024},
         arguments, product.function());
}

}  // namespace plait::detail::cuda
