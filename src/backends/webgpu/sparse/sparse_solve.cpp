// Launches the level-scheduled sparse triangular solve, once for each stage of its schedule.

#include "primitives/sparse_solve.hpp"

#include "backends/webgpu/codegen/shader_launch.hpp"

namespace plait::detail::webgpu {

void WebGpuBackend::sparse_solve(const SparseSolve& solve, Arrays inputs, Arrays outputs) {
  static constexpr std::array names{"b", "starts", "columns", "values", "order", "steps"};
  const Array& x = *outputs[0];
  const std::int64_t width = x.count() / x.shape[0];
  for (const SolveSchedule::Stage& stage : *solve.stages) {
    ShaderLaunch kernel(*this, solve.function());
    kernel.define("Accumulator", x.dtype);
    kernel.pass("width", width);
    kernel.pass("first_step", stage.first_step);
    kernel.pass("steps_in_workgroup", stage.steps_in_group);
    for (std::size_t i = 0; i < names.size(); ++i) kernel.read(names[i], *inputs[i]);
    kernel.write("x", x);
    kernel.expect_loop(stage.steps_in_group, light_thread_steps);
    kernel.run("sparse_solve", stage.groups * width, SolveSchedule::threads);
  }
}

}  // namespace plait::detail::webgpu
