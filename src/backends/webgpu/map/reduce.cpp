// Chooses how a reduction is spread over threads. There are no atomics, so results repeat exactly.

#include "backends/webgpu/codegen/shader_launch.hpp"

namespace plait::detail::webgpu {
namespace {

/// The most terms that one accumulator takes.
constexpr std::int64_t serial_terms = 128;
/// A second kernel is repaid from the first number of steps in each thread, and then leaves each at
/// least the second.
constexpr std::int64_t least_steps_to_split = 32, least_steps_in_split = 4;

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

  const int row_group_size = row_group_size_for(steps.count(), results.count(), along);
  const std::int64_t workgroups = ceil_div(results.count(), workgroup_size / row_group_size);
  const std::int64_t in_thread = ceil_div(steps.count(), row_group_size);
  const std::int64_t most_splits =
      in_thread < least_steps_to_split ? 1 : in_thread / least_steps_in_split;
  const std::int64_t wanted_splits =
      std::max(std::min(2 * wanted_workgroups() / workgroups, most_splits),
               ceil_div(in_thread, serial_terms));
  const std::int64_t split_length =
      round_up(ceil_div(steps.count(), wanted_splits), row_group_size);
  const std::int64_t splits = ceil_div(steps.count(), split_length);
  const DType accumulator = compute_type(output.dtype);
  const Array target = splits == 1 ? output
                                   : Array::allocate(*this, {splits, output.count()}, accumulator,
                                                     reduce.function());

  ShaderLaunch kernel(*this, reduce.function());
  kernel.define_program(program, OutputUse::consumed);
  kernel.define_accumulator(reduce.combine, accumulator);
  kernel.define("LANES", lanes);
  kernel.define("RESULT_LANES", along ? 1 : lanes);
  kernel.define("OPERANDS", static_cast<std::int64_t>(kept.operands()));
  kernel.define("UNROLL", lanes == 1 ? 1 : unrolling(program.instructions.size() > 24 ? 2 : 4));
  kernel.pass(reduce.prologue.scalars);
  kernel.pass("kept", results);
  kernel.pass("steps", steps, lanes == 1 || steps.rank() > 1);
  kernel.pass_row_groups(row_group_size, along ? 1 : workgroup_size / row_group_size);
  kernel.pass("last_index", with_index ? terms - 1 : 0);  // Which throws if it does not fit.
  kernel.pass("index_step", lane_loop.inner_stride(kept.operands() - 1));
  kernel.pass("results", results.count());
  kernel.pass("steps", steps.count());
  kernel.pass("split_length", split_length);
  kernel.pass("workgroups_in_split", workgroups);
  kernel.pass("results_in_split", output.count());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    kernel.read({"x", i}, *inputs[i], Lanes::in(lane_loop, i, *inputs[i], lanes, &other_loop));
  }
  kernel.write("y", target, Lanes::in(kept, inputs.size(), target, 1));
  kernel.expect_loop(split_length / row_group_size * lanes, steps_of(program));
  kernel.run("reduce", workgroups * splits);
  // In a chain, these long workgroups would take turns.
  if (Merger* merger = Merger::current();
      merger != nullptr && workgroups * splits > 1 && in_thread > least_steps_in_split)
    merger->flush();
  if (splits > 1)
    Reduce::combine_partials(*this, reduce.combine, target, output, reduce.function());
}

}  // namespace plait::detail::webgpu
