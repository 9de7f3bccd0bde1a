// Chooses how a row map is spread over threads. There are no atomics, so results repeat exactly.

#include "backends/webgpu/rows/map_rows.hpp"

namespace plait::detail::webgpu {
namespace {

/// The most elements of each input that a thread holds in registers.
constexpr int most_held = 16;
/// A row group with fewer threads would read only part of each sector of memory.
constexpr std::int64_t least_row_group = 8;
constexpr int least_workgroup = 128;
/// Longer rows would make long chains of additions.
constexpr std::int64_t longest_row = 1 << 18;
/// A few rows longer than this leave most of the adapter idle for too long.
constexpr std::int64_t longest_of_few_rows = 1 << 16;
/// The longest chain of additions to one column sum.
constexpr std::int64_t most_rows_in_row_group = 256;
/// Column sums take registers, so only about this many such workgroups fit a large GPU at once.
constexpr std::int64_t summing_workgroups = 264;

struct RowMapLayout {
  int lanes = 1;
  /// The vectors that a thread takes at once.
  int vectors = 1;
  /// The threads that share a row.
  int row_group_size = 1;
  int threads = workgroup_size;
  /// Whether the row group's vectors cover the whole row, which then stays in registers.
  bool holds_row = false;
};

RowMapLayout choose_layout(const Adapter& adapter, std::int64_t rows, std::int64_t width) {
  // The layout fixes the order of the sums, so it is the same in a chain as in eager work.
  if (rows * width <= workgroup_size) return {.row_group_size = threads_for(ceil_div(width, 4))};
  const int lanes = width % 4 == 0 ? 4 : 1;
  const std::int64_t steps = width / lanes;
  const int vectors = adapter.is_cpu() ? 2 : most_held / lanes;
  const int row_group_size =
      threads_for(std::max(ceil_div(steps, vectors), std::min(steps, least_row_group)));
  const std::int64_t needed = ceil_div(steps, row_group_size);
  return {lanes, static_cast<int>(std::min<std::int64_t>(needed, vectors)), row_group_size,
          Merger::current() != nullptr ? workgroup_size : std::max(row_group_size, least_workgroup),
          needed <= vectors};
}

void pass_row_map(ShaderLaunch& kernel, const RowMap& map, const RowMapLayout& layout,
                  const RowMap::Loops& loops, Arrays inputs, Arrays targets) {
  const std::int64_t rows = element_count(map.shape) / map.width();
  kernel.define_rows(*map.rows);
  kernel.define("Accumulator", float32);
  kernel.define("LANES", layout.lanes);
  kernel.define("VECTORS", layout.vectors);
  kernel.define("HOLDS_ROW", layout.holds_row);
  kernel.define("SUMS_COLUMNS", map.rows->has_column_sums());
  kernel.pass(map.scalars);
  kernel.pass("rows", loops.rows);
  kernel.pass_row_groups(layout.row_group_size, 1);
  kernel.pass("rows", rows);
  kernel.pass("width", map.width());
  const auto lanes_of = [&](std::size_t operand, const Array& array) {
    return Lanes::in(loops.columns, operand, array, layout.lanes, &loops.rows);
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    // An input that all rows share is not held in registers, since it is read from cache.
    const bool is_own = rows == 1 || loops.rows.inner_stride(i) != 0;
    kernel.define({"IS_HELD", i}, layout.holds_row && is_own);
    kernel.read({"x", i}, *inputs[i], lanes_of(i, *inputs[i]));
  }
  for (std::size_t i = 0; i < targets.size(); ++i)
    kernel.write({"y", i}, *targets[i], lanes_of(inputs.size() + i, *targets[i]));
}

}  // namespace

ShaderLaunch prologue_launch(WebGpuBackend& backend, const Prologue& prologue) {
  const auto& [map, inputs, outputs, x] = prologue;
  const std::int64_t steps = map.width() / 4;
  const int row_group_size = threads_for(steps);
  const RowMapLayout layout{.lanes = 4,
                            .vectors = static_cast<int>(ceil_div(steps, row_group_size)),
                            .row_group_size = row_group_size,
                            .holds_row = true};
  ShaderLaunch kernel(backend, map.function());
  kernel.define("IS_PROLOGUE", true);
  kernel.define("KEPT_OUTPUT", static_cast<std::int64_t>(x));
  pass_row_map(kernel, map, layout, map.loops(inputs, outputs), inputs, outputs);
  return kernel;
}

void WebGpuBackend::map_rows(const RowMap& map, Arrays inputs, Arrays outputs) {
  const std::int64_t width = map.width();
  const std::int64_t rows = element_count(map.shape) / width;
  if (!map.is_along_last_axis() ||
      width > (rows < wanted_workgroups() / 8 ? longest_of_few_rows : longest_row)) {
    return Backend::map_rows(map, inputs, outputs);
  }
  const RowMapLayout layout = choose_layout(adapter_, rows, width);
  const int threads = layout.threads;
  const int row_group_size = layout.row_group_size;
  std::int64_t workgroups = ceil_div(rows, threads / row_group_size);
  if (map.rows->has_column_sums()) {
    workgroups = std::min(workgroups, round_up(ceil_div(workgroups, most_rows_in_row_group),
                                               std::min(wanted_workgroups(), summing_workgroups)));
  }
  const std::int64_t row_groups = workgroups * (threads / row_group_size);
  std::vector<Array> partials(outputs.size());
  SmallVector<const Array*, 8> targets;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const bool is_summed = map.rows->outputs[i] == Extent::column;
    if (is_summed) {
      partials[i] = Array::allocate(*this, {std::min(rows, row_groups), width},
                                    compute_type(outputs[i]->dtype), map.function());
    }
    targets.push_back(is_summed ? &partials[i] : outputs[i]);
  }
  ShaderLaunch kernel(*this, map.function());
  kernel.define("IS_PROLOGUE", false);
  kernel.pass("row_groups", row_groups);
  pass_row_map(kernel, map, layout, map.loops(inputs, outputs), inputs, targets);
  kernel.expect_loop(ceil_div(rows, row_groups) * ceil_div(width, row_group_size),
                     light_thread_steps);
  kernel.run("map_rows", workgroups, threads);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (partials[i].storage == nullptr) continue;
    Reduce::combine_partials(*this, Combine::add, partials[i], *outputs[i], map.function());
  }
}

}  // namespace plait::detail::webgpu
