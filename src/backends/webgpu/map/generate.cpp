// Launches the sequential random engines, PCG64 and xoshiro256**, in parallel by jump-ahead.

#include "primitives/generate.hpp"

#include "backends/webgpu/codegen/shader_launch.hpp"

namespace plait::detail::webgpu {
namespace {

/// A thread's number has this many bits, and each that is set costs it a jump.
constexpr int levels = 16;

}  // namespace

void WebGpuBackend::generate(const Generate& generate, Arrays /*inputs*/, Arrays outputs) {
  const bool is_pcg = generate.recurrence == Recurrence::pcg64;
  // A jump costs xoshiro 256 steps, so shorter runs would gain it nothing.
  int run_bits = is_pcg ? 6 : 10;
  while (generate.count > std::int64_t{1} << (run_bits + levels)) ++run_bits;
  const std::int64_t run_length = std::int64_t{1} << run_bits;

  Dims words;
  const auto add = [&](const EngineState& state) {
    for (const std::uint64_t word : state) {
      words.push_back(static_cast<std::uint32_t>(word));
      words.push_back(static_cast<std::uint32_t>(word >> 32));
    }
  };
  add(generate.state);
  add(jump_of(generate.recurrence, 0));
  for (int i = 0; i < levels; ++i) add(jump_of(generate.recurrence, run_bits + i));

  ShaderLaunch kernel(*this, generate.function());
  kernel.define("IS_PCG", is_pcg);
  kernel.pass("count", generate.count);
  kernel.pass("run_length", run_length);
  kernel.pass_rows("words", words);
  kernel.write("y", *outputs[0]);
  kernel.expect_loop(run_length, light_thread_steps);
  kernel.run("generate", ceil_div(generate.count, run_length * workgroup_size));
}

}  // namespace plait::detail::webgpu
