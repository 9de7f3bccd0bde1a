// Launches merge-path SpMV and SpMM, and SDDMM. Their operands fit in buffers, so their indices are
// `int32`.

#include "primitives/sparse_matmul.hpp"

#include "backends/webgpu/codegen/shader_launch.hpp"

namespace plait::detail::webgpu {

void WebGpuBackend::sparse_matmul(const SparseMatmul& product, Arrays inputs, Arrays outputs) {
  const char* function = product.function();
  const Array& output = *outputs[0];
  const bool is_vector = width_of(output) == 1;
  const int span = is_vector ? 4 : 1;
  const SparseWork work(inputs, span);
  const Array carries =
      Array::allocate(*this, {work.stretches, work.width}, output.dtype, function);
  const auto kernel_for = [&](const char* stage) {
    ShaderLaunch kernel(*this, function);
    kernel.choose("STAGE", stage);
    kernel.define("Accumulator", output.dtype);
    kernel.define("SPAN", span);
    kernel.define("STEPS", std::int64_t{span} * SparseMatmul::tile);
    kernel.pass("tiles", work.tiles);
    kernel.pass("steps", work.rows + work.entries);
    kernel.pass("width", work.width);
    kernel.pass("carry_count", carries.count());
    kernel.read("starts", *inputs[SparseMatmul::starts]);
    kernel.read("tile_rows", *inputs[SparseMatmul::tile_rows]);
    kernel.write("y", output);
    return kernel;
  };
  const std::int64_t workgroups = ceil_div(carries.count(), workgroup_size);

  ShaderLaunch multiplying = kernel_for(is_vector ? "BY_WORKGROUP" : "BY_THREAD");
  multiplying.define("HAS_ORDER", work.has_order);
  multiplying.read("values", *inputs[SparseMatmul::values]);
  multiplying.read("x", *inputs[SparseMatmul::x]);
  multiplying.read("indices", *inputs[SparseMatmul::indices]);
  if (work.has_order) multiplying.read("order", *inputs[SparseMatmul::order]);
  multiplying.write("carries", carries);
  multiplying.expect_loop(is_vector ? span : SparseMatmul::tile, 4 * element_steps);
  multiplying.run("sparse_matmul", is_vector ? work.stretches : workgroups);
  if (work.stretches == 1) return;

  ShaderLaunch adding = kernel_for("ADD_CARRIES");
  adding.read("carries", carries);
  adding.run("sparse_matmul", workgroups);
}

void WebGpuBackend::sampled_matmul(const SampledMatmul& product, Arrays inputs, Arrays outputs) {
  const Array& output = *outputs[0];
  const std::int64_t width = width_of(*inputs[SampledMatmul::a]);
  const int row_group_size = row_group_size_for(width, output.count(), true);
  ShaderLaunch kernel(*this, product.function());
  kernel.define("Accumulator", output.dtype);
  kernel.pass("entries", output.count());
  kernel.pass("width", width);
  kernel.pass_row_groups(row_group_size, 1);
  kernel.read("a", *inputs[SampledMatmul::a]);
  kernel.read("b", *inputs[SampledMatmul::b]);
  kernel.read("rows_of_a", *inputs[SampledMatmul::rows_of_a]);
  kernel.read("rows_of_b", *inputs[SampledMatmul::rows_of_b]);
  kernel.write("dots", output);
  kernel.expect_loop(ceil_div(width, row_group_size), 2 * element_steps);
  kernel.run("sampled_matmul", ceil_div(output.count() * row_group_size, workgroup_size));
}

}  // namespace plait::detail::webgpu
