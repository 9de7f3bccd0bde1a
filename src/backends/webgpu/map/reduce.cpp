// Chooses how a reduction is spread over threads. There are no atomics, so results repeat exactly.

#include "backends/webgpu/codegen/kernel.hpp"

namespace plait::detail::webgpu {
namespace {

/// The most terms that one accumulator takes.
constexpr std::int64_t serial_terms = 128;
/// Fewer steps than this in each thread do not repay a second kernel.
constexpr std::int64_t least_steps_to_split = 16;

bool has_packed_input(Arrays inputs, const Loop& along, const Loop& across) {
  for (std::size_t i = 0; i < inputs.size() && along.inner_size() % 4 == 0; ++i) {
    if (Lanes::in(along, i, *inputs[i], 4, &across).is_packed()) return true;
  }
  return false;
}

}  // namespace

void WebGpuBackend::reduce(const Reduce& reduce, Arrays inputs, const Array& output) {
  const Program& program = *reduce.prologue.program;
  const bool with_index = program.uses(Op::index);
  const auto [kept, reduced, along] = reduce.loops(inputs, output, with_index);
  const Loop& lane_loop = along ? reduced : kept;
  const Loop& other_loop = along ? kept : reduced;
  const std::int64_t terms = kept.count() * reduced.count();
  const int lanes =
      terms >= least_vectorized && has_packed_input(inputs, lane_loop, other_loop) ? 4 : 1;
  const Loop results = in_vectors(kept, along ? 1 : lanes);
  const Loop steps = in_vectors(reduced, along ? lanes : 1);

  const int team = team_for(steps.count(), results.count(), along);
  const std::int64_t groups = ceil_div(results.count(), threads_in_group / team);
  const std::int64_t in_thread = ceil_div(steps.count(), team);
  const std::int64_t wanted_parts =
      std::max(std::min(2 * wanted_groups() / groups, in_thread / least_steps_to_split),
               ceil_div(in_thread, serial_terms));
  const std::int64_t part_length = round_up(ceil_div(steps.count(), wanted_parts), team);
  const std::int64_t parts = ceil_div(steps.count(), part_length);
  const DType total = compute_type(output.dtype);
  const Array target =
      parts == 1 ? output
                 : Array::allocate(*this, {parts, output.count()}, total, reduce.function());

  Kernel kernel(*this, reduce.function());
  kernel.define_program(program, OutputUse::consumed);
  kernel.define_total(reduce.combine, total);
  kernel.define("LANES", lanes);
  kernel.define("TOTALS", along ? 1 : lanes);
  kernel.define("OPERANDS", static_cast<std::int64_t>(kept.operands()));
  kernel.define("UNROLL", lanes == 1 ? 1 : unrolling(program.instructions.size() > 24 ? 2 : 4));
  kernel.pass(reduce.prologue.scalars);
  kernel.pass("kept", results);
  kernel.pass("steps", steps, lanes == 1 || steps.rank() > 1);
  kernel.pass_teams(team, along ? 1 : threads_in_group / team);
  kernel.pass("last_index", with_index ? terms - 1 : 0);  // Which throws if it does not fit.
  kernel.pass("index_step", lane_loop.inner_stride(kept.operands() - 1));
  kernel.pass("results", results.count());
  kernel.pass("steps", steps.count());
  kernel.pass("part_length", part_length);
  kernel.pass("groups_in_part", groups);
  kernel.pass("results_in_part", output.count());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    kernel.read({"x", i}, *inputs[i], Lanes::in(lane_loop, i, *inputs[i], lanes, &other_loop));
  }
  kernel.write("y", target, Lanes::in(kept, inputs.size(), target, 1));
  kernel.run("reduce", groups * parts);
  if (parts > 1) Reduce::combine_partials(*this, reduce.combine, target, output, reduce.function());
}

}  // namespace plait::detail::webgpu
