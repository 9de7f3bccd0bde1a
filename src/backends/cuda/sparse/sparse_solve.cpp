#include "primitives/sparse_solve.hpp"
#include "backends/cuda/runtime/backend.hpp"
#include "backends/cuda/sparse/sparse_params.hpp"

namespace plait::detail::cuda {

static_assert(SolveSchedule::threads == threads_in_block);

void CudaBackend::sparse_solve(const SparseSolve& solve, Arrays inputs, Arrays outputs) {
  const Array& x = *outputs[0];
  const std::int64_t width = x.count() / x.shape[0];
  KernelSpec kernel("backends/cuda/sparse/sparse_solve.cuh", "SparseSolveKernel");
  kernel.with("Element", x.dtype);
  for (const SolveSchedule::Stage& stage : *solve.stages) {
    const kernels::SparseSolveParams<> params{
        .b = inputs[SparseSolve::b]->data(),
        .starts = inputs[SparseSolve::starts]->data<kernels::int64>(),
        .columns = inputs[SparseSolve::columns]->data<std::int32_t>(),
        .values = inputs[SparseSolve::values]->data(),
        .order = inputs[SparseSolve::order]->data<std::int32_t>(),
        .steps = inputs[SparseSolve::steps]->data<kernels::SolveStep>(),
        .x = x.data(),
        .width = width,
        .first_step = stage.first_step,
        .steps_in_block = stage.steps_in_group};
    launch(kernel, {stage.groups * width}, Arguments(params), solve.function());
  }
}

}  // namespace plait::detail::cuda
