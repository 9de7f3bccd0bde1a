// Chooses how a row map is spread over threads. There are no atomics, so results repeat exactly.

#include "backends/webgpu/codegen/shader_launch.hpp"
#include "primitives/row_map.hpp"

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
  if (!repays_vectors(rows * width)) return {.row_group_size = threads_for(ceil_div(width, 4))};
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

}  // namespace

void WebGpuBackend::map_rows(const RowMap& map, Arrays inputs, Arrays outputs) {
  const std::int64_t width = map.width();
  const std::int64_t rows = element_count(map.shape) / width;
  if (!map.is_along_last_axis() ||
      width > (rows < wanted_workgroups() / 8 ? longest_of_few_rows : longest_row)) {
    return Backend::map_rows(map, inputs, outputs);
  }
  const auto [lanes, vectors, row_group_size, threads, holds_row] =
      choose_layout(adapter_, rows, width);
  std::int64_t workgroups = ceil_div(rows, threads / row_group_size);
  if (map.rows->has_column_sums()) {
    workgroups = std::min(workgroups, round_up(ceil_div(workgroups, most_rows_in_row_group),
                                               std::min(wanted_workgroups(), summing_workgroups)));
  }
  const std::int64_t row_groups = workgroups * (threads / row_group_size);
  const RowMap::Loops loops = map.loops(inputs, outputs);

  ShaderLaunch kernel(*this, map.function());
  kernel.define_rows(*map.rows);
  kernel.define("Accumulator", float32);
  kernel.define("LANES", lanes);
  kernel.define("VECTORS", vectors);
  kernel.define("HOLDS_ROW", holds_row);
  kernel.define("SUMS_COLUMNS", map.rows->has_column_sums());
  kernel.pass(map.scalars);
  kernel.pass("rows", loops.rows);
  kernel.pass_row_groups(row_group_size, 1);
  kernel.pass("rows", rows);
  kernel.pass("width", width);
  kernel.pass("row_groups", row_groups);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    // An input that all rows share is not held in registers, since it is read from cache.
    const bool is_own = rows == 1 || loops.rows.inner_stride(i) != 0;
    kernel.define({"IS_HELD", i}, holds_row && is_own);
    kernel.read({"x", i}, *inputs[i], Lanes::in(loops.columns, i, *inputs[i], lanes, &loops.rows));
  }
  std::vector<Array> partials(outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const bool is_summed = map.rows->outputs[i] == Extent::column;
    if (is_summed) {
      partials[i] = Array::allocate(*this, {std::min(rows, row_groups), width},
                                    compute_type(outputs[i]->dtype), map.function());
    }
    const Array& target = is_summed ? partials[i] : *outputs[i];
    kernel.write({"y", i}, target,
                 Lanes::in(loops.columns, inputs.size() + i, target, lanes, &loops.rows));
  }
  kernel.expect_loop(ceil_div(rows, row_groups) * ceil_div(width, row_group_size),
                     light_thread_steps);
  kernel.run("map_rows", workgroups, threads);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (partials[i].storage == nullptr) continue;
    Reduce::combine_partials(*this, Combine::add, partials[i], *outputs[i], map.function());
  }
}

}  // namespace plait::detail::webgpu
