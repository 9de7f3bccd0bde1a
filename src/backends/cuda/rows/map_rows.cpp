// Chooses how a row map is spread over threads. There are no atomics, so results repeat exactly.

#include <bit>

#include "backends/cuda/rows/column_sums.hpp"
#include "backends/cuda/rows/embedded_rows.hpp"
#include "backends/cuda/rows/map_rows_params.hpp"
#include "backends/cuda/rows/row_source.hpp"
#include "backends/cuda/runtime/merging.hpp"
#include "primitives/row_map.hpp"

namespace plait::detail::cuda {
namespace {

/// What one kind of kernel aims for.
struct Budget {
  /// The registers that a thread's inputs fill.
  int input_registers;
  /// The most that they may fill, if the row is otherwise too long to hold.
  int most_input_registers;
  /// The most elements in a thread, each of which has values in registers too.
  int elements;
  int least_block;
  /// The most threads that hold one row.
  int largest_group;
  /// The threads that must fit a multiprocessor together.
  int resident_threads;
};
constexpr Budget plain{16, 32, 32, 128, 1024, 896};
/// Column sums, and the next row's inputs, take registers too.
constexpr Budget summing{16, 40, 16, 256, 512, 512};
/// The stages of `merged.cuh` have one size of block, and few blocks.
constexpr Budget merging{16, 64, 32, threads_in_block, threads_in_block, threads_in_block};

/// Two such row groups fit a multiprocessor's registers, with so many elements in each thread.
constexpr int paired_group = 512, paired_elements = 16;
/// The row group for a row that is too long to hold.
constexpr int looping_group = 512;
constexpr int looping_resident_threads = 1024;
/// About a multiprocessor's share of L2. If the rows in flight would fill more, it runs one larger
/// row group, and so has one row in flight.
constexpr std::int64_t cached_bytes = 384 << 10;
/// A row group with fewer threads would read parts of sectors.
constexpr int least_group = 8;
/// A few rows longer than this leave most of the GPU idle for too long.
constexpr std::int64_t longest_of_few_rows = 1 << 17;
/// Longer rows would make long chains of additions.
constexpr std::int64_t longest_row = 1 << 21;
/// The longest chain of additions to one column sum.
constexpr std::int64_t most_rows_in_group = 256;

int power_of_two_from(std::int64_t count) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(count));
}

/// What a row's own inputs fill.
struct Footprint {
  /// With one vector of each.
  int registers = 0;
  /// With the whole row.
  std::int64_t bytes = 0;
};

RowGroups choose_groups(const RowProgram& rows, std::int64_t width, int lanes,
                        Footprint footprint) {
  const auto [registers, bytes] = footprint;
  const bool sums_columns = rows.has_column_sums();
  const Budget& budget = sums_columns ? summing : Merger::current() != nullptr ? merging : plain;
  const std::int64_t steps = width / lanes;
  const int most_vectors = std::min(budget.elements / lanes, 16);
  const int vectors = std::clamp(budget.input_registers / std::max(registers, 1), 1, most_vectors);
  int group_size = power_of_two_from(
      std::max(ceil_div(steps, vectors), std::min<std::int64_t>(steps, least_group)));
  if (ceil_div(steps, budget.largest_group) <=
      std::min(most_vectors, budget.most_input_registers / std::max(registers, 1))) {
    group_size = std::min(group_size, budget.largest_group);
  }
  // With two blocks on a multiprocessor, one loads its row while the other computes.
  const bool is_paired =
      &budget == &plain && group_size >= paired_group &&
      ceil_div(steps, paired_group) <=
          std::min(paired_elements / lanes, budget.most_input_registers / std::max(registers, 1));
  if (is_paired) group_size = paired_group;
  if (group_size > budget.largest_group) {
    const int resident = sums_columns ? budget.resident_threads : looping_resident_threads;
    const bool crowds_cache = rows.depth() > 0 && bytes * (resident / looping_group) > cached_bytes;
    group_size = crowds_cache ? resident : looping_group;
    return {group_size, vectors, group_size, resident / group_size, false};
  }
  const int block = std::max(group_size, budget.least_block);
  return {group_size, static_cast<int>(ceil_div(steps, group_size)), block,
          std::max(budget.resident_threads / block, is_paired ? 2 : 1), true};
}

class RowLaunch {
 public:
  RowLaunch(const RowMap& map, Arrays inputs, Arrays outputs)
      : map_(map), inputs_(inputs), outputs_(outputs), loops_(map.loops(inputs, outputs)) {}

  const RowMap::Loops& loops() const { return loops_; }

  /// With the best number of lanes, unless it is given.
  RowVariant variant(int given_lanes = 0) const {
    const Bases bases(inputs_, outputs_, false);
    const int lanes = given_lanes != 0 ? given_lanes : choose_lanes(bases);
    const bool is_long = element_count(map_.shape) >> 30 != 0;
    RowVariant variant{
        map_.rows,
        {loops_.rows.rank(), lanes, 1, is_long || is_wide({&loops_.rows, &loops_.columns})},
        {},
        {},
        {}};
    Footprint footprint;
    for (std::size_t i = 0; i < loops_.rows.operands(); ++i) {
      variant.accesses.push_back(access(bases, i, lanes));
      if (i >= inputs_.size()) continue;
      variant.is_shared.push_back(is_shared(i));
      if (!is_streamed(i)) continue;
      footprint.registers += static_cast<int>(ceil_div(std::int64_t{lanes} * itemsize(i), 4));
      footprint.bytes += map_.width() * itemsize(i);
    }
    variant.groups = choose_groups(*map_.rows, map_.width(), lanes, footprint);
    return variant;
  }

 private:
  Extent extent(std::size_t operand) const {
    return operand < inputs_.size() ? map_.rows->inputs[operand]
                                    : map_.rows->outputs[operand - inputs_.size()];
  }
  int itemsize(std::size_t operand) const {
    return (operand < inputs_.size() ? inputs_[operand] : outputs_[operand - inputs_.size()])
        ->dtype.itemsize();
  }
  /// With one row nothing counts as shared, so that its loads still all start at once.
  bool is_shared(std::size_t operand) const {
    for (int axis = 0; axis < loops_.rows.rank(); ++axis) {
      if (loops_.rows.stride(axis, operand) != 0) return false;
    }
    return loops_.rows.count() > 1;
  }
  /// Whether each row has its own elements of the operand.
  bool is_streamed(std::size_t operand) const {
    return extent(operand) == Extent::element && !is_shared(operand) &&
           loops_.columns.inner_stride(operand) != 0;
  }

  Access access(const Bases& bases, std::size_t operand, int lanes) const {
    const std::int64_t step = loops_.columns.inner_stride(operand);
    if (step != 1) return step == 0 ? Access::repeated : Access::strided;
    return bases.access(operand, lanes, loops_.columns, &loops_.rows);
  }

  /// The most lanes that divide the row and keep the narrowest streamed operand to 16 bytes.
  int choose_lanes(const Bases& bases) const {
    int lanes = 1;
    for (std::size_t i = 0; i < loops_.rows.operands(); ++i) {
      if (!is_streamed(i)) continue;
      int own = std::min(16 / itemsize(i), 8);
      while (map_.width() % own != 0 || (own > 1 && access(bases, i, own) != Access::packed))
        own /= 2;
      lanes = std::max(lanes, own);
    }
    return lanes;
  }

  const RowMap& map_;
  Arrays inputs_;
  Arrays outputs_;
  RowMap::Loops loops_;
};

std::string x_among(std::size_t output) {
  return text("static const auto& x_among(const Program::Outputs& out) { return out.y", output,
              "; }\n");
}

}  // namespace

void embed_prologue(const Prologue& prologue, int threads, KernelSpec& kernel,
                    Arguments& arguments) {
  constexpr int lanes = 8;
  const auto& [map, inputs, outputs, x] = prologue;
  const RowLaunch planned(map, inputs, outputs);
  RowVariant variant = planned.variant(lanes);
  variant.groups = {.group_size = threads,
                    .vectors = static_cast<int>(ceil_div(map.width() / lanes, threads)),
                    .block = threads};
  std::ranges::fill(variant.is_shared, false);
  variant.add_to_config(kernel);
  kernel.with_members<x_among>(x);
  arguments.append(
      ProgramOperands{Bases(inputs, outputs, false), planned.loops().columns, map.scalars});
  arguments.append(planned.loops().rows);
  arguments.append(map.width());
}

void CudaBackend::map_rows(const RowMap& map, Arrays inputs, Arrays outputs) {
  if (supports(map, inputs)) return sum_columns(*this, map, inputs, outputs);
  const std::int64_t width = map.width();
  const std::int64_t rows = element_count(map.shape) / width;
  if (!map.is_along_last_axis() ||
      width > (rows < multiprocessors_ / 2 ? longest_of_few_rows : longest_row)) {
    return Backend::map_rows(map, inputs, outputs);
  }
  const RowLaunch planned(map, inputs, outputs);
  const RowVariant variant = planned.variant();
  const RowGroups& groups = variant.groups;
  std::int64_t blocks = ceil_div(rows, groups.in_block());
  if (map.rows->has_column_sums()) {
    const std::int64_t wave = std::int64_t{multiprocessors_} * groups.min_blocks;
    blocks = std::min(blocks, round_up(ceil_div(blocks, most_rows_in_group), wave));
  }

  // Each row group that has a row makes one row of partial sums.
  const std::int64_t parts = std::min(rows, blocks * groups.in_block());
  std::vector<Array> partials;
  partials.reserve(outputs.size());
  SmallVector<const Array*, 8> sums;
  SmallVector<const Array*, 8> targets(outputs.begin(), outputs.end());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (map.rows->outputs[i] != Extent::column) continue;
    sums.push_back(outputs[i]);
    targets[i] = &partials.emplace_back(
        Array::allocate(*this, {parts, width}, compute_type(outputs[i]->dtype), map.function()));
  }
  const Arguments arguments =
      map_rows_arguments({Bases(inputs, targets, false), planned.loops().columns, map.scalars},
                         planned.loops().rows, width);
  launch(variant.spec(),
         {.blocks_x = blocks,
          .threads_x = groups.block,
          .is_mergeable = groups.block == threads_in_block},
         arguments, map.function());
  if (!sums.empty()) add_up_columns(*this, partials, sums, map.function());
}

}  // namespace plait::detail::cuda
