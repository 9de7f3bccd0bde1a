// Launches the grouped GEMMs of a mixture of experts (MoE).

#include "primitives/experts.hpp"

#include "backends/webgpu/gemm/epilogue.hpp"
#include "backends/webgpu/gemm/expert_rows.hpp"
#include "backends/webgpu/gemm/gemm.hpp"

namespace plait::detail::webgpu {
namespace {

/// An operand of three axes, whose last is K if `is_k_major`, and otherwise M or N.
GemmOperand operand_of(const Array& x, bool is_k_major) {
  return {is_k_major, Lanes::along(x, 2).is_packed()};
}

ShaderLaunch kernel_for(WebGpuBackend& backend, const GemmTiling& tiling, const Array& a,
                        const Array& b, const Array& ids, const Array& lists,
                        const char* function) {
  ShaderLaunch kernel(backend, function);
  kernel.pass("count", ids.count());
  kernel.pass("choices", ids.shape[1]);
  for (const auto& [name, x] : {std::pair("a", &a), std::pair("b", &b)}) {
    kernel.pass({name, "_first"}, x->strides[0]);
    kernel.pass({name, "_second"}, x->strides[1]);
  }
  kernel.read("a", a, tiling.left_lanes(a.strides[2]));
  kernel.read("b", b, tiling.right_lanes(b.strides[2]));
  kernel.read("lists", lists);
  return kernel;
}

}  // namespace

void WebGpuBackend::expert_matmul(const ExpertMatmul& product, Arrays inputs, Arrays outputs) {
  const char* function = product.function();
  const Array& x = *inputs[ExpertMatmul::x];
  const Array& weight = *inputs[ExpertMatmul::weight];
  const Array& ids = *inputs[ExpertMatmul::ids];
  const Shape& shape = product.epilogue.shape;
  const Array lists = lists_of_rows(*this, ids, shape[0], function);
  const GemmTiling tiling(*this, {shape[0], shape[1], shape[2], weight.shape[2],
                                  operand_of(x, true), GemmOperand::of(weight, 1, 2)});
  const auto launch = [&](const Map& epilogue, Arrays others, Arrays results) {
    ShaderLaunch kernel = kernel_for(*this, tiling, x, weight, ids, lists, function);
    kernel.define("GRADIENT", false);
    pass_epilogue(kernel, epilogue, others, results, {shape, {0, shape[2], 1}}, 1);
    tiling.run(kernel, "experts", shape[1] * shape[2]);
  };
  if (tiling.splits() == 1)
    return launch(product.epilogue, inputs.subspan(ExpertMatmul::first_of_epilogue), outputs);
  const Array accumulators = Array::allocate(*this, {shape[1], shape[2]}, float32, function);
  const Array partials = tiling.target_for(accumulators, function);
  launch(Map(function, cast_program(float32, float32), shape), {}, std::array{&partials});
  Reduce::combine_partials(*this, Combine::add, partials, accumulators, function);
  product.finish(*this, accumulators, inputs, outputs);
}

void WebGpuBackend::expert_gradient(const ExpertGradient& gradient, Arrays inputs,
                                    const Array& output) {
  const Array& x = *inputs[ExpertGradient::x];
  const Array& y = *inputs[ExpertGradient::y];
  const Array& ids = *inputs[ExpertGradient::ids];
  const Array lists = lists_of_rows(*this, ids, gradient.experts, gradient.function());
  const GemmTiling tiling(*this, {gradient.experts, y.shape[2], x.shape[2], ids.count(),
                                  operand_of(y, false), operand_of(x, false)});
  ShaderLaunch kernel = kernel_for(*this, tiling, y, x, ids, lists, gradient.function());
  kernel.define("GRADIENT", true);
  tiling.run_into(kernel, "experts", output);
}

}  // namespace plait::detail::webgpu
