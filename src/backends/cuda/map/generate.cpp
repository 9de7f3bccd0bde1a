#include "embedded/generate.hpp"

#include "backends/cuda/runtime/backend.hpp"
#include "primitives/generate.hpp"

namespace plait::detail::cuda {
namespace {

/// A thread's number has this many bits, and each that is set costs it a jump.
constexpr int levels = 16;

}  // namespace

void CudaBackend::generate(const Generate& generate, Arrays /*inputs*/, Arrays outputs) {
  const bool is_pcg = generate.recurrence == Recurrence::pcg64;
  // A jump costs xoshiro 256 steps, so shorter runs would gain it nothing.
  int run_bits = is_pcg ? 4 : 8;
  while (generate.count > std::int64_t{1} << (run_bits + levels)) ++run_bits;
  const std::int64_t run = std::int64_t{1} << run_bits;

  Arguments arguments;
  const auto add_words = [&](const EngineState& words) {
    for (const std::uint64_t word : words) arguments.add(static_cast<std::int64_t>(word));
  };
  arguments.add_pointer(outputs[0]->data());
  arguments.add(generate.count);
  arguments.add(run);
  add_words(generate.state);
  add_words(jump_of(generate.recurrence, 0));
  for (int i = 0; i < levels; ++i) add_words(jump_of(generate.recurrence, run_bits + i));
  launch(Kernel(embedded::generate).with("IS_PCG", is_pcg).with("LEVELS", levels),
         {ceil_div(generate.count, run * threads_in_block)}, arguments, generate.function());
}

}  // namespace plait::detail::cuda
