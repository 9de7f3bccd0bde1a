#include "backends/webgpu/gemm/epilogue.hpp"

namespace plait::detail::webgpu {

void pass_epilogue(ShaderLaunch& kernel, const Map& epilogue, Arrays others, Arrays outputs,
                   const Layout& results, int lanes) {
  // The accumulators are the first operand, and are not in memory.
  Loop whole(results.shape, 1 + others.size() + outputs.size());
  std::size_t next = 1;
  for (const Array* other : others) whole.follow(next++, *other);
  while (next < whole.operands()) whole.follow(next++, results);
  AxisSet last;
  last.insert(results.rank() - 1);
  const Loop columns = whole.restricted(last, true);
  Loop rows = whole.restricted(last, false);
  rows.merge_axes();

  const Program& program = *epilogue.program;
  kernel.define_program(program, program.is_identity() ? OutputUse::consumed : OutputUse::stored);
  kernel.pass(epilogue.scalars);
  kernel.pass("steps", rows);
  next = 1;
  for (const Array* other : others) {
    kernel.read({"x", next}, *other, Lanes::in(columns, next, *other, lanes, &rows));
    ++next;
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    kernel.write({"y", i}, *outputs[i], Lanes::in(columns, next + i, *outputs[i], lanes, &rows));
  }
}

}  // namespace plait::detail::webgpu
