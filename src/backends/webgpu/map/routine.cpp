// Launches the special functions that need loops, with a thread for each element.

#include "primitives/routine.hpp"

#include "backends/webgpu/codegen/shader_launch.hpp"

namespace plait::detail::webgpu {

void WebGpuBackend::run_routine(const Routine& routine, Arrays inputs, const Array& output) {
#define PLAIT_NAME(name) #name,
  static constexpr std::array names{PLAIT_ROUTINES(PLAIT_NAME)};
#undef PLAIT_NAME
  constexpr int threads = 64;
  constexpr int typical_terms = 64;
  ShaderLaunch kernel(*this, routine.function());
  kernel.choose("ROUTINE", names[static_cast<std::size_t>(routine.routine)]);
  kernel.define("INPUTS", std::ssize(inputs));
  kernel.pass("count", output.count());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    kernel.read({"x", i}, *inputs[i], {.step = inputs[i]->count() == 1 ? 0 : 1});
  kernel.write("y", output);
  kernel.expect_loop(typical_terms, light_thread_steps);
  kernel.run("routine", ceil_div(output.count(), threads), threads);
}

}  // namespace plait::detail::webgpu
