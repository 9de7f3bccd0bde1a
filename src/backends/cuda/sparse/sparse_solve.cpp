#include "embedded/sparse_solve.hpp"

#include "backends/cuda/runtime/backend.hpp"
#include "embedded/complex.hpp"
#include "primitives/sparse_solve.hpp"

namespace plait::detail::cuda {

static_assert(SolveSchedule::threads == threads_in_block);

void CudaBackend::sparse_solve(const SparseSolve& solve, Arrays inputs, Arrays outputs) {
  const Array& x = *outputs[0];
  const std::int64_t width = x.count() / x.shape[0];
  Kernel kernel(embedded::sparse_solve);
  kernel.with("Element", x.dtype).after(embedded::complex);
  for (const SolveSchedule::Stage& stage : *solve.stages) {
    Arguments arguments;
    for (const Array* input : inputs) arguments.add_pointer(input->data());
    arguments.add_pointer(x.data());
    arguments.add(width);
    arguments.add(stage.first_step);
    arguments.add(stage.steps_in_group);
    launch(kernel, {stage.groups * width}, arguments, solve.function());
  }
}

}  // namespace plait::detail::cuda
