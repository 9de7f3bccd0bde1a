#include "backends/webgpu/gemm/expert_rows.hpp"

#include "backends/webgpu/codegen/shader_launch.hpp"

namespace plait::detail::webgpu {

Array lists_of_rows(WebGpuBackend& backend, const Array& ids, std::int64_t experts,
                    const char* function) {
  Array lists = Array::allocate(backend, {experts, ids.count() + 1}, uint32, function);
  ShaderLaunch kernel(backend, function);
  kernel.define_scan(Combine::add, uint32);
  kernel.pass("count", ids.count());
  kernel.pass("experts", experts);
  kernel.expect_loop(ceil_div(ids.count(), workgroup_size), light_thread_steps);
  kernel.pass_fault_record();
  kernel.read("ids", ids);
  kernel.write("lists", lists);
  kernel.run("expert_rows", experts);
  return lists;
}

}  // namespace plait::detail::webgpu
