#include "primitives/routine.hpp"

#include "backends/cuda/map/routine_params.hpp"
#include "backends/cuda/runtime/backend.hpp"

namespace plait::detail::cuda {
namespace {

std::string routine_member(RoutineName routine) {
#define PLAIT_SPELLING(name) #name,
  constexpr std::array names{PLAIT_ROUTINES(PLAIT_SPELLING)};
#undef PLAIT_SPELLING
  return text("static double routine(double a, double b, double c, double d) { return routines::",
              names.at(static_cast<std::size_t>(routine)), "(a, b, c, d); }\n");
}

}  // namespace

void CudaBackend::run_routine(const Routine& routine, Arrays inputs, const Array& output) {
  KernelSpec kernel("backends/cuda/map/routine.cuh", "RoutineKernel");
  kernel.with_members<routine_member>(routine.routine);
  const RoutineOperands operands = routine_operands(inputs);
  kernels::RoutineParams params{
      .operands = {}, .output = output.data<double>(), .count = output.count()};
  for (std::size_t i = 0; i < operands.size(); ++i)
    params.operands[i] = {.data = operands[i].data, .step = operands[i].step};
  launch(kernel, {ceil_div(output.count(), threads_in_block)}, Arguments(params),
         routine.function());
}

}  // namespace plait::detail::cuda
