// Launches the sparse products: SpMV, SpMM and SDDMM.

#include "primitives/sparse_matmul.hpp"

#include <bit>

#include "backends/cuda/runtime/backend.hpp"
#include "backends/cuda/sparse/sparse_params.hpp"

namespace plait::detail::cuda {

void CudaBackend::sparse_matmul(const SparseMatmul& product, Arrays inputs, Arrays outputs) {
  const char* function = product.function();
  const Array& output = *outputs[0];
  using Stage = kernels::SparseStage;
  const bool is_vector = width_of(output) == 1;
  const int span = is_vector ? 8 : 1;
  const SparseWork work(inputs, span);
  const Array carries =
      Array::allocate(*this, {work.stretches, work.width}, output.dtype, function);
  const kernels::SparseMatmulParams<> params{
      .values = inputs[SparseMatmul::values]->data(),
      .x = inputs[SparseMatmul::x]->data(),
      .starts = inputs[SparseMatmul::starts]->data(),
      .indices = inputs[SparseMatmul::indices]->data(),
      .tile_rows = inputs[SparseMatmul::tile_rows]->data(),
      .order = work.has_order ? inputs[SparseMatmul::order]->data() : nullptr,
      .y = output.data(),
      .carries = carries.data(),
      .rows = work.rows,
      .entries = work.entries,
      .width = work.width,
      .tiles = work.tiles,
      .stretches = work.stretches};
  const auto run = [&](Stage stage, std::int64_t blocks) {
    KernelSpec kernel("backends/cuda/sparse/sparse_matmul.cuh", "SparseMatmulKernel");
    kernel.with("Element", output.dtype).with("Index", inputs[SparseMatmul::indices]->dtype);
    kernel.with("TILE", SparseMatmul::tile).with("SPAN", span).with("HAS_ORDER", work.has_order);
    kernel.with("STAGE", stage);
    launch(kernel, {blocks}, Arguments(params), function);
  };
  const std::int64_t blocks = ceil_div(carries.count(), threads_in_block);
  is_vector ? run(Stage::by_block, work.stretches) : run(Stage::by_thread, blocks);
  if (work.stretches > 1) run(Stage::add_carries, blocks);
}

void CudaBackend::sampled_matmul(const SampledMatmul& product, Arrays inputs, Arrays outputs) {
  const Array& output = *outputs[0];
  const std::int64_t width = width_of(*inputs[SampledMatmul::a]);
  const auto group_size = static_cast<std::int64_t>(
      std::bit_floor<std::uint64_t>(std::clamp<std::int64_t>(width / 4, 1, 32)));
  const kernels::SampledMatmulParams<> params{.a = inputs[SampledMatmul::a]->data(),
                                              .b = inputs[SampledMatmul::b]->data(),
                                              .rows_of_a = inputs[SampledMatmul::rows_of_a]->data(),
                                              .rows_of_b = inputs[SampledMatmul::rows_of_b]->data(),
                                              .dots = output.data(),
                                              .entries = output.count(),
                                              .width = width};
  KernelSpec kernel("backends/cuda/sparse/sampled_matmul.cuh", "SampledMatmulKernel");
  kernel.with("Element", output.dtype).with("Index", inputs[SampledMatmul::rows_of_a]->dtype);
  launch(kernel.with("GROUP_SIZE", group_size),
         {ceil_div(output.count() * group_size, threads_in_block)}, Arguments(params),
         product.function());
}

}  // namespace plait::detail::cuda
