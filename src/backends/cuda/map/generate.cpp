#include "primitives/generate.hpp"
#include "backends/cuda/map/generate_params.hpp"
#include "backends/cuda/runtime/backend.hpp"

namespace plait::detail::cuda {
namespace {

kernels::EngineWords words_of(const EngineState& state) {
  return {state[0], state[1], state[2], state[3]};
}

}  // namespace

void CudaBackend::generate(const Generate& generate, Arrays /*inputs*/, Arrays outputs) {
  constexpr int levels = kernels::GenerateParams::levels;
  const bool is_pcg = generate.recurrence == Recurrence::pcg64;
  // A jump of xoshiro costs as much as 256 steps, so shorter runs would gain nothing.
  int run_bits = is_pcg ? 4 : 8;
  while (generate.count > std::int64_t{1} << (run_bits + levels)) ++run_bits;
  const std::int64_t run = std::int64_t{1} << run_bits;

  kernels::GenerateParams params{.output = outputs[0]->data<kernels::uint64>(),
                                 .count = generate.count,
                                 .run = run,
                                 .state = words_of(generate.state),
                                 .one_step = words_of(jump_of(generate.recurrence, 0)),
                                 .jumps = {}};
  for (int i = 0; i < levels; ++i)
    params.jumps[i] = words_of(jump_of(generate.recurrence, run_bits + i));
  launch(KernelSpec("backends/cuda/map/generate.cuh", "GenerateKernel").with("IS_PCG", is_pcg),
         {ceil_div(generate.count, run * threads_in_block)}, Arguments(params),
         generate.function());
}

}  // namespace plait::detail::cuda
