#include "primitives/loop_map.hpp"

#include "backends/webgpu/codegen/shader_launch.hpp"

namespace plait::detail::webgpu {

std::int64_t WebGpuBackend::most_steps(const Program& program, std::int64_t examples) const {
  // Mesa's software driver silently ends a shader's loops after 65,535 iterations in all, and a
  // step's functions may have loops of their own.
  if (adapter_.is_cpu()) return 1 + (1 << 14) / std::ssize(program.instructions);
  return 1 + (1 << 22) / (std::ssize(program.instructions) * ceil_div(examples, 4096));
}

void WebGpuBackend::map_loop(const LoopMap& loop_map, Arrays inputs, Arrays outputs) {
  constexpr int threads = 32;
  const Map& step = loop_map.step;
  const Loop loop = step.loop(inputs, outputs, false);
  AxisSet examples;
  examples.insert(0);
  ShaderLaunch kernel(*this, step.function());
  kernel.define_program(*step.program, OutputUse::consumed);
  kernel.define("CARRIED", loop_map.carried);
  kernel.define("CHANGING", loop_map.carried + loop_map.sliced);
  kernel.define("ENDS_EARLY", loop_map.ends_early ? 1 : 0);
  kernel.pass(step.scalars);
  kernel.pass("examples", loop.restricted(examples, true), false);
  kernel.pass("count", loop_map.examples());
  kernel.pass("steps", loop_map.steps());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    kernel.read({"x", i}, *inputs[i], Lanes::in(loop, i, *inputs[i], 1));
  for (std::size_t i = 0; i < outputs.size(); ++i)
    kernel.write({"y", i}, *outputs[i], Lanes::in(loop, inputs.size() + i, *outputs[i], 1));
  // A few threads take as long as the many that would fill a large GPU.
  const std::int64_t idle_factor = adapter_.is_cpu() ? 1 : ceil_div(1 << 14, loop_map.examples());
  kernel.expect_loop(loop_map.steps(), std::ssize(step.program->instructions) * idle_factor);
  kernel.run("loop_map", ceil_div(loop_map.examples(), threads), threads);
}

}  // namespace plait::detail::webgpu
