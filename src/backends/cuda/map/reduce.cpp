// Chooses how a reduction is spread over threads. There are no atomics, so results repeat exactly.

#include <bit>

#include "backends/cuda/runtime/backend.hpp"

namespace plait::detail::cuda {
namespace {

constexpr std::int64_t least_vectorized_terms = 1 << 14;
/// The most floating-point terms that one accumulator takes, in unrolled groups.
constexpr std::int64_t serial_terms = 128;
/// Fewer steps than this in each thread do not repay a second kernel.
constexpr std::int64_t least_steps_to_split = 16;
constexpr std::int64_t most_parts = 65535;

int threads_for(std::int64_t steps, int limit) {
  return static_cast<int>(std::min<std::uint64_t>(std::bit_ceil<std::uint64_t>(steps), limit));
}

struct Division {
  /// The threads of a block that share one result.
  int team;
  std::int64_t blocks;
  /// The blocks that share one result.
  std::int64_t parts;
};

/// `results` and `steps` count vectors.
Division divide(std::int64_t results, std::int64_t steps, bool along, bool is_rounded,
                int multiprocessors) {
  const std::int64_t wanted_blocks = std::int64_t{multiprocessors} * 4;
  int team = threads_for(ceil_div(steps, 4), threads_in_block);
  if (!along) {
    // Keep a warp's loads side by side, unless there are too few results for that.
    const int side_by_side =
        threads_for(results, results >= wanted_blocks * threads_in_block ? threads_in_block : 32);
    team = std::min(threads_for(steps, threads_in_block), threads_in_block / side_by_side);
  }
  const std::int64_t blocks = ceil_div(results, threads_in_block / team);
  const std::int64_t steps_in_thread = ceil_div(steps, team);
  std::int64_t parts = std::min(wanted_blocks / blocks, steps_in_thread / least_steps_to_split);
  if (is_rounded) parts = std::max(parts, ceil_div(steps_in_thread, serial_terms));
  return {team, blocks, std::clamp<std::int64_t>(parts, 1, most_parts)};
}

int choose_lanes(const Bases& bases, const Loop& along, const Loop& across, std::size_t inputs) {
  if (along.count() * across.count() < least_vectorized_terms) return 1;
  int lanes = std::min(bases.widest_lanes(along, inputs), 8);
  const auto helps = [&] {
    if (along.inner_size() % lanes != 0) return false;
    for (std::size_t i = 0; i < inputs; ++i) {
      if (bases.access(i, lanes, along, &across) == Access::packed) return true;
    }
    return false;
  };
  while (lanes > 1 && !helps()) lanes /= 2;
  return lanes;
}

}  // namespace

void CudaBackend::reduce(const Reduce& reduce, Arrays inputs, const Array& output) {
  const Program* program = reduce.prologue.program;
  const bool with_index = program->uses(Op::index);
  const auto [kept, reduced, along] = reduce.loops(inputs, output, with_index);
  const Loop& lane_loop = along ? reduced : kept;
  const Loop& other_loop = along ? kept : reduced;
  const Bases bases(inputs, std::array{&output}, with_index);
  const int lanes = choose_lanes(bases, lane_loop, other_loop, inputs.size());
  const Loop results = along ? kept : in_vectors(kept, lanes);
  const Loop steps = along ? in_vectors(reduced, lanes) : reduced;

  const bool is_rounded = output.dtype.is_floating() && reduce.combine == Combine::add;
  const Division division =
      divide(results.count(), steps.count(), along, is_rounded, multiprocessors_);
  const std::int64_t part_length = round_up(ceil_div(steps.count(), division.parts), division.team);
  const std::int64_t parts = ceil_div(steps.count(), part_length);
  const Array target = parts == 1 ? output
                                  : Array::allocate(*this, {parts, output.count()},
                                                    compute_type(output.dtype), reduce.function());

  const int unroll = program->instructions.size() > 24 ? 2 : 4;
  ReduceVariant variant{{program, {steps.rank(), lanes, unroll, is_wide({&kept, &reduced})}, {}},
                        results.rank(),
                        along,
                        reduce.combine,
                        target.dtype};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    variant.terms.accesses.push_back(bases.access(i, lanes, lane_loop, &other_loop));
  }
  Arguments arguments;
  Bases(inputs, std::array{&target}, with_index)
      .add_to(arguments, lane_loop, reduce.prologue.scalars);
  arguments.add_loop(results);
  arguments.add_loop(steps);
  arguments.add(part_length);
  arguments.add(output.count());
  const int threads_x = along ? division.team : threads_in_block / division.team;
  launch(variant, {division.blocks, parts, threads_x, threads_in_block / threads_x}, arguments,
         reduce.function());
  if (parts > 1) Reduce::combine_partials(*this, reduce.combine, target, output, reduce.function());
}

}  // namespace plait::detail::cuda
