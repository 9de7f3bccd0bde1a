// Chooses how a reduction is spread over threads. There are no atomics, so results repeat exactly.

#include <bit>

#include "backends/cuda/codegen/program_source.hpp"
#include "backends/cuda/codegen/spelling.hpp"
#include "backends/cuda/map/kernels.hpp"
#include "backends/cuda/map/reduce_params.hpp"
#include "backends/cuda/runtime/merging.hpp"
#include "ir/lower.hpp"

namespace plait::detail::cuda {
namespace {

constexpr std::int64_t least_vectorized_terms = 1 << 14;
/// The most floating-point terms that one accumulator takes, in unrolled groups.
constexpr std::int64_t serial_terms = 128;
/// Fewer steps than this in each thread do not repay a second kernel. Once there is one, short
/// splits cost little more.
constexpr std::int64_t least_steps_to_split = 32, least_steps_in_split = 4;
constexpr std::int64_t most_splits = 65535;

int threads_for(std::int64_t steps, int limit) {
  return static_cast<int>(std::min<std::uint64_t>(std::bit_ceil<std::uint64_t>(steps), limit));
}

struct Division {
  /// The threads of a block that share one result.
  int group_size;
  std::int64_t blocks;
  /// The blocks that share one result.
  std::int64_t splits;
};

/// `results` and `steps` count vectors.
Division divide(std::int64_t results, std::int64_t steps, bool along, bool is_rounded,
                int multiprocessors) {
  const std::int64_t wanted_blocks = std::int64_t{multiprocessors} * 4;
  int group_size = threads_for(ceil_div(steps, 4), threads_in_block);
  if (!along) {
    // Keep a warp's loads coalesced, unless there are too few results for that.
    const int side_by_side =
        threads_for(results, results >= wanted_blocks * threads_in_block ? threads_in_block : 32);
    group_size = std::min(threads_for(steps, threads_in_block), threads_in_block / side_by_side);
  }
  const std::int64_t blocks = ceil_div(results, threads_in_block / group_size);
  const std::int64_t steps_in_thread = ceil_div(steps, group_size);
  std::int64_t splits = 1;
  if (steps_in_thread >= least_steps_to_split)
    splits = std::min(wanted_blocks / blocks, steps_in_thread / least_steps_in_split);
  if (is_rounded) splits = std::max(splits, ceil_div(steps_in_thread, serial_terms));
  return {group_size, blocks, std::clamp<std::int64_t>(splits, 1, most_splits)};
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

/// `Program` in `reduce.cuh`.
std::string terms_member(const Program* program, int lanes, bool is_wide, const Accesses& accesses,
                         DType total) {
  Code code = lower(*program, OutputUse::consumed);
  code.outputs[0].dtype = total;
  const ProgramSource source({program, {.lanes = lanes, .is_wide = is_wide}, accesses},
                             std::move(code));
  return struct_source("Program", source.computation());
}

}  // namespace

KernelSpec reduce_kernel(const ProgramVariant& terms, int kept_rank, bool along, Combine combine,
                         DType result, bool is_flat) {
  const DType total = compute_type(result);
  KernelSpec kernel("backends/cuda/map/reduce.cuh", "ReduceKernel");
  kernel.with(terms.walk)
      .with("KEPT_RANK", kept_rank)
      .with("ALONG", along)
      .with("IS_FLAT", is_flat);
  kernel.with("Result", result).with_total(combine, total);
  kernel.with_members<terms_member>(terms.program, terms.walk.lanes, terms.walk.is_wide,
                                    terms.accesses, total);
  return kernel;
}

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
  const std::int64_t split_length =
      round_up(ceil_div(steps.count(), division.splits), division.group_size);
  const std::int64_t splits = ceil_div(steps.count(), split_length);
  const Array target = splits == 1 ? output
                                   : Array::allocate(*this, {splits, output.count()},
                                                     compute_type(output.dtype), reduce.function());

  const int unroll = program->instructions.size() > 24 ? 2 : 4;
  ProgramVariant terms{program, {steps.rank(), lanes, unroll, is_wide({&kept, &reduced})}, {}};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    terms.accesses.push_back(bases.access(i, lanes, lane_loop, &other_loop));
  }
  const auto width =
      static_cast<unsigned>(along ? division.group_size : threads_in_block / division.group_size);
  const Arguments arguments = reduce_arguments(
      {Bases(inputs, std::array{&target}, with_index), lane_loop, reduce.prologue.scalars}, results,
      steps,
      {.length = split_length,
       .result_stride = output.count(),
       .width_shift = std::countr_zero(width)});
  Merger* merger = Merger::current();
  if (merger != nullptr) merger->keep(target);
  // In a chain the blocks would take turns, so there must be one, or they must be short.
  const bool is_merged =
      merger != nullptr && splits == 1 && (along || lanes == 1) &&
      (division.blocks == 1 || split_length <= least_steps_in_split * division.group_size);
  const int threads_x = is_merged ? threads_in_block : static_cast<int>(width);
  launch(reduce_kernel(terms, results.rank(), along, reduce.combine, target.dtype, is_merged),
         {.blocks_x = division.blocks,
          .blocks_y = splits,
          .threads_x = threads_x,
          .threads_y = threads_in_block / threads_x,
          .is_mergeable = is_merged},
         arguments, reduce.function());
  if (splits > 1)
    Reduce::combine_partials(*this, reduce.combine, target, output, reduce.function());
}

}  // namespace plait::detail::cuda
