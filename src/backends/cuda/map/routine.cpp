#include "embedded/routine.hpp"

#include "backends/cuda/runtime/backend.hpp"
#include "embedded/routine_gamma.hpp"
#include "embedded/routine_hypergeometric.hpp"
#include "embedded/routine_legendre.hpp"
#include "primitives/routine.hpp"

namespace plait::detail::cuda {

void CudaBackend::run_routine(const Routine& routine, Arrays inputs, const Array& output) {
#define PLAIT_CHOICE(name) std::string_view("#define ROUTINE " #name "\n"),
  static constexpr std::array choices{PLAIT_ROUTINES(PLAIT_CHOICE)};
#undef PLAIT_CHOICE
  Kernel kernel(embedded::routine);
  kernel.after(embedded::routine_gamma)
      .after(embedded::routine_hypergeometric)
      .after(embedded::routine_legendre)
      .after(choices[static_cast<std::size_t>(routine.routine)]);
  Arguments arguments(routine_operands(inputs));
  arguments.add_pointer(output.data());
  arguments.add(output.count());
  launch(kernel, {ceil_div(output.count(), threads_in_block)}, arguments, routine.function());
}

}  // namespace plait::detail::cuda
