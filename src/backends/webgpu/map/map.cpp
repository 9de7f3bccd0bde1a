// Launches fused element-wise kernels, and chooses how their loop is spread over threads.

#include <utility>

#include "backends/webgpu/codegen/shader_launch.hpp"

namespace plait::detail::webgpu {
namespace {

/// A program longer than this is bound by arithmetic, so vectorizing would only slow its
/// compilation.
constexpr std::size_t long_program = 96;
constexpr std::int64_t patch_side = 32;

/// Runs the steps of `loop` from `first` on, `lanes` in a thread.
void launch(WebGpuBackend& backend, const Map& map, Arrays inputs, Arrays outputs, const Loop& loop,
            std::int64_t first, int lanes) {
  const Loop steps = in_vectors(loop, lanes);
  ShaderLaunch kernel(backend, map.function());
  kernel.define_program(*map.program, OutputUse::stored);
  kernel.define("LANES", lanes);
  kernel.pass(map.scalars);
  kernel.pass("steps", steps, lanes == 1 || steps.rank() > 1);
  kernel.pass("index_step", loop.inner_stride(loop.operands() - 1));
  kernel.pass("first", first);
  kernel.pass("count", steps.count() - first);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    kernel.read({"x", i}, *inputs[i], Lanes::in(loop, i, *inputs[i], lanes));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    kernel.write({"y", i}, *outputs[i], Lanes::in(loop, inputs.size() + i, *outputs[i], lanes));
  }
  kernel.expect_loop(lanes, steps_of(*map.program));
  kernel.run("map", ceil_div(steps.count() - first, workgroup_size));
}

/// Detects a transpose: an outer axis along which an input is contiguous, though it is strided
/// along the innermost. Both axes must divide into whole patches.
std::optional<int> transposed_axis(const Loop& loop, std::size_t inputs) {
  for (std::size_t input = 0; input < inputs && loop.inner_size() % patch_side == 0; ++input) {
    for (int axis = 0; axis + 1 < loop.rank() && std::abs(loop.inner_stride(input)) > 1; ++axis) {
      if (loop.stride(axis, input) == 1 && loop.sizes()[axis] % patch_side == 0) return axis;
    }
  }
  return std::nullopt;
}

/// Tiles the loop into square patches of `axis` and the innermost one, so that both the reads and
/// the writes of a transpose fill whole sectors of memory.
Loop in_patches(const Loop& loop, int axis) {
  const int rank = loop.rank();
  Loop patches(joined(loop.sizes(), {patch_side, patch_side}), loop.operands());
  for (std::size_t i = 0; i < loop.operands(); ++i) {
    for (int a = 0; a < rank; ++a) patches.stride(a, i) = loop.stride(a, i);
    patches.stride(rank, i) =
        std::exchange(patches.stride(axis, i), loop.stride(axis, i) * patch_side);
    patches.stride(rank + 1, i) =
        std::exchange(patches.stride(rank - 1, i), loop.inner_stride(i) * patch_side);
  }
  for (const int a : {axis, rank - 1}) patches.resize(a, loop.sizes()[a] / patch_side);
  return patches;
}

void run_map(WebGpuBackend& backend, const Map& map, Arrays inputs, Arrays outputs) {
  Loop loop = map.loop(inputs, outputs, map.program->uses(Op::index));
  loop.simplify(inputs.size());
  const std::int64_t rest = loop.inner_size() % 4;
  const bool is_worthwhile =
      repays_vectors(loop.count()) &&
      (map.program->instructions.size() <= long_program || outputs[0]->dtype.itemsize() < 4);
  if (!is_worthwhile || (rest > 0 && loop.rank() > 1) ||
      !Lanes::in(loop, inputs.size(), *outputs[0], 4).is_packed()) {
    return launch(backend, map, inputs, outputs, loop, 0, 1);
  }
  if (const auto axis = transposed_axis(loop, inputs.size())) loop = in_patches(loop, *axis);
  launch(backend, map, inputs, outputs, loop, 0, 4);
  if (rest > 0) launch(backend, map, inputs, outputs, loop, loop.count() - rest, 1);
}

}  // namespace

void WebGpuBackend::map(const Map& map, Arrays inputs, Arrays outputs) {
  if (!map.program->is_identity()) return run_map(*this, map, inputs, outputs);
  const Array source = as_bits(*inputs[0], map.function());
  const Array destination = as_bits(*outputs[0], map.function());
  run_map(*this, Map(map.function(), cast_program(source.dtype, source.dtype), map.shape),
          std::array{&source}, std::array{&destination});
}

}  // namespace plait::detail::webgpu
