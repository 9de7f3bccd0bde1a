// Launches `semiring.cuh`.

#include "backends/cuda/gemm/semiring_params.hpp"
#include "backends/cuda/runtime/backend.hpp"
#include "primitives/matmul.hpp"

namespace plait::detail::cuda {

void CudaBackend::semiring_matmul(const SemiringMatmul& product, const Array& a, const Array& b,
                                  const Array& output) {
  constexpr int tile_m = kernels::semiring_tile_m;
  constexpr int tile_n = kernels::semiring_tile_n;
  const MatmulShape shape(a, b, output);
  const kernels::SemiringOperands operands{.a = {.data = a.data(),
                                                 .extent = shape.m,
                                                 .mn_stride = shape.a_steps.row,
                                                 .k_stride = shape.a_steps.column},
                                           .b = {.data = b.data(),
                                                 .extent = shape.n,
                                                 .mn_stride = shape.b_steps.column,
                                                 .k_stride = shape.b_steps.row},
                                           .output = output.data(),
                                           .k = shape.k};
  KernelSpec kernel("backends/cuda/gemm/semiring.cuh", "SemiringKernel");
  kernel.with("RANK", shape.batch.rank()).with_total(product.sum, a.dtype);
  const bool has_gaps = product.gap != SemiringMatmul::Gap::none;
  kernel.with_function("product", has_gaps ? Op::subtract : opcode_of(product.product), a.dtype);
  kernel.with("HAS_GAPS", has_gaps).with("SQUARES", product.gap == SemiringMatmul::Gap::squared);
  launch(kernel,
         {.blocks_x = shape.batch.count() * ceil_div(shape.m, tile_m) * ceil_div(shape.n, tile_n),
          .shared_bytes = (tile_m + tile_n) * 128 + 1024},
         Arguments(operands, shape.batch), product.function());
}

}  // namespace plait::detail::cuda
