#include "primitives/experts.hpp"

#include "backends/webgpu/gemm/product.hpp"

namespace plait::detail::webgpu {
namespace {

/// For each expert, how many rows chose it, and then those rows.
Array lists_of_rows(WebGpuBackend& backend, const Array& ids, std::int64_t experts,
                    const char* function) {
  Array lists = Array::allocate(backend, {experts, ids.count() + 1}, uint32, function);
  Kernel kernel(backend, function);
  kernel.define_total(Combine::add, uint32);
  kernel.define("SCRATCH", 2 * threads_in_group);
  kernel.pass("count", ids.count());
  kernel.pass_fault_record();
  kernel.read("ids", ids);
  kernel.write("lists", lists);
  kernel.run("group_rows", experts);
  return lists;
}

/// An operand of three axes, whose last is the depth or else the lines.
Factor factor_of(const Array& x, bool is_along_depth) {
  return {is_along_depth, Lanes::along(x, 2).is_packed()};
}

Kernel kernel_for(WebGpuBackend& backend, const ProductPlan& plan, const Array& a, const Array& b,
                  const Array& ids, const Array& lists, const char* function) {
  Kernel kernel(backend, function);
  kernel.pass("count", ids.count());
  kernel.pass("choices", ids.shape[1]);
  for (const auto& [name, x] : {std::pair("a", &a), std::pair("b", &b)}) {
    kernel.pass({name, "_first"}, x->strides[0]);
    kernel.pass({name, "_second"}, x->strides[1]);
  }
  kernel.read("a", a, plan.left_lanes(a.strides[2]));
  kernel.read("b", b, plan.right_lanes(b.strides[2]));
  kernel.read("lists", lists);
  return kernel;
}

}  // namespace

void WebGpuBackend::expert_matmul(const ExpertMatmul& product, Arrays inputs, const Array& output) {
  const Array& x = *inputs[0];
  const Array& weight = *inputs[1];
  const Array& ids = *inputs[2];
  const Array lists = lists_of_rows(*this, ids, weight.shape[0], product.function());
  const ProductPlan plan(*this, {weight.shape[0], ids.count(), weight.shape[1], weight.shape[2],
                                 factor_of(x, true), Factor::of(weight, 1, 2)});
  Kernel kernel = kernel_for(*this, plan, x, weight, ids, lists, product.function());
  kernel.define("GRADIENT", false);
  kernel.define("HAS_BIAS", inputs.size() > 3);
  if (inputs.size() > 3) {
    const Array& bias = *inputs[3];
    kernel.pass("bias_first", bias.strides[0]);
    kernel.read("bias", bias, {Access::single, bias.strides[1]});
  }
  plan.run_into(kernel, "experts", output);
}

void WebGpuBackend::expert_gradient(const ExpertGradient& gradient, Arrays inputs,
                                    const Array& output) {
  const Array& x = *inputs[0];
  const Array& y = *inputs[1];
  const Array& ids = *inputs[2];
  const Array lists = lists_of_rows(*this, ids, gradient.experts, gradient.function());
  const ProductPlan plan(*this, {gradient.experts, y.shape[2], x.shape[2], ids.count(),
                                 factor_of(y, false), factor_of(x, false)});
  Kernel kernel = kernel_for(*this, plan, y, x, ids, lists, gradient.function());
  kernel.define("GRADIENT", true);
  plan.run_into(kernel, "experts", output);
}

}  // namespace plait::detail::webgpu
