#include "primitives/loop_map.hpp"

#include "backends/cuda/runtime/backend.hpp"

namespace plait::detail::cuda {

std::int64_t CudaBackend::most_steps(const Program& program, std::int64_t examples) const {
  const std::int64_t waves = ceil_div(examples, std::int64_t{512} * multiprocessors());
  return 1 + (std::int64_t{1} << 24) / (std::ssize(program.instructions) * waves);
}

void CudaBackend::map_loop(const LoopMap& loop_map, Arrays inputs, Arrays outputs) {
  constexpr int threads = 32;
  const Map& step = loop_map.step;
  const Loop loop = step.loop(inputs, outputs, false);
  KernelSpec kernel("backends/cuda/map/loop_map.cuh", "LoopMapKernel");
  kernel.with("CARRIED", loop_map.carried)
      .with("SLICED", loop_map.sliced)
      .with("ENDS_EARLY", loop_map.ends_early ? 1 : 0)
      .with_program("Program",
                    {step.program, {.is_wide = true}, Accesses(loop.operands(), Access::packed)});
  AxisSet examples;
  examples.insert(0);
  const Arguments arguments(ProgramOperands{Bases(inputs, outputs, false), loop, step.scalars},
                            loop.restricted(examples, true), loop_map.steps());
  launch(kernel, {.blocks_x = ceil_div(loop_map.examples(), threads), .threads_x = threads},
         arguments, step.function());
}

}  // namespace plait::detail::cuda
