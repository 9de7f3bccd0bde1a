#include "primitives/sparse_solve.hpp"

#include <bit>
#include <numeric>

#include "primitives/backend.hpp"

namespace plait::detail {
namespace {

using std::int32_t;
using std::int64_t;

constexpr int64_t terms_in_thread = 4;
/// A level of more steps is worth a launch of its own.
constexpr int64_t most_narrow_steps = 2;
/// Software adapters end a shader's loops after 65,535 turns in all.
constexpr int64_t most_turns = 1 << 14;

std::vector<int32_t> levels_of(std::span<const int64_t> starts, std::span<const int32_t> columns,
                               bool is_lower) {
  const int64_t n = std::ssize(starts) - 1;
  std::vector<int32_t> levels(n, 0);
  for (int64_t k = 0; k < n; ++k) {
    const int64_t row = is_lower ? k : n - 1 - k;
    for (int64_t at = starts[row]; at < starts[row + 1]; ++at)
      levels[row] = std::max(levels[row], levels[columns[at]] + 1);
  }
  return levels;
}

int32_t row_group_for(int64_t terms) {
  const int64_t wanted =
      std::min<int64_t>(ceil_div(terms, terms_in_thread), SolveSchedule::threads);
  return static_cast<int32_t>(std::bit_ceil<std::uint64_t>(wanted));
}

}  // namespace

SolveSchedule::SolveSchedule(std::span<const int64_t> starts, std::span<const int32_t> columns,
                             bool is_lower)
    : order(starts.size() - 1) {
  const std::vector<int32_t> levels = levels_of(starts, columns, is_lower);
  const auto terms = [&](int32_t row) { return starts[row + 1] - starts[row]; };
  std::iota(order.begin(), order.end(), 0);
  // A step's first row then needs its largest row group.
  std::ranges::stable_sort(
      order, {}, [&](int32_t row) { return std::pair(levels[row], -row_group_for(terms(row))); });

  int64_t open_turns = most_turns;
  for (auto next = order.begin(); next != order.end();) {
    const auto level_end = std::ranges::find_if(
        next, order.end(), [&](int32_t row) { return levels[row] != levels[*next]; });
    const int64_t first_step = std::ssize(steps) / 2;
    int64_t turns = 0;
    while (next != level_end) {
      const int32_t row_group = row_group_for(terms(*next));
      steps.insert(steps.end(), {static_cast<int32_t>(next - order.begin()), row_group});
      turns +=
          terms(*next) / row_group + terms_in_thread + std::bit_width<std::uint32_t>(row_group) + 2;
      next += std::min<int64_t>(threads / row_group, level_end - next);
    }
    const int64_t count = std::ssize(steps) / 2 - first_step;
    if (count > most_narrow_steps) {
      stages.push_back({first_step, count, 1});
      open_turns = most_turns;
    } else if (open_turns + turns > most_turns) {
      stages.push_back({first_step, 1, count});
      open_turns = turns;
    } else {
      stages.back().steps_in_group += count;
      open_turns += turns;
    }
  }
  steps.insert(steps.end(), {static_cast<int32_t>(order.size()), 0});
}

void SparseSolve::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  output.shape = inputs[b]->shape;
  output.dtype = inputs[b]->dtype;
}

void SparseSolve::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  const Array& given = *inputs[b];
  const Array right =
      given.is_contiguous() ? given : backend.copy_as(given, given.dtype, function());
  std::vector<const Array*> operands(inputs.begin(), inputs.end());
  operands[b] = &right;
  backend.sparse_solve(*this, operands, outputs);
}

}  // namespace plait::detail
