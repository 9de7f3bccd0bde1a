// Dead code elimination, backwards through the schedule.

#include <ranges>
#include <string_view>

#include "compile/control/primitives.hpp"
#include "compile/passes/fusion_group.hpp"
#include "compile/passes/passes.hpp"
#include "primitives/indexing.hpp"

namespace plait::detail::compiler {
namespace {

/// Whether the step is `require_all`, which runs only for the error that it may report.
bool is_check(const Step& step) {
  return step.as<Gather>() != nullptr &&
         std::string_view(step.primitive->function()).find(": ") != std::string_view::npos;
}

void keep_outputs(Step& step, const Flags& kept) {
  const std::optional<FusionGroup> group = FusionGroup::of(step);
  if (!group) return drop_stacked_outputs(step, kept);
  if (const std::optional<Step> less = group->with_outputs(kept).to_step()) step = *less;
}

}  // namespace

void eliminate_dead_code(Schedule& schedule) {
  Flags is_needed;
  for (const Buffer& buffer : schedule.buffers)
    is_needed.push_back(buffer.role != Buffer::Role::temporary);
  std::vector<Step> steps;
  for (Step& step : std::views::reverse(schedule.steps)) {
    Flags kept;
    for (const BufferView& output : step.outputs) kept.push_back(is_needed[output.buffer]);
    const auto count = std::ranges::count(kept, true);
    if (count == 0 && !step.primitive->has_effects() && !is_check(step)) continue;
    if (count > 0 && count < std::ssize(kept)) keep_outputs(step, kept);
    for (const BufferView& input : step.inputs) is_needed[input.buffer] = true;
    steps.push_back(std::move(step));
  }
  std::ranges::reverse(steps);
  schedule.steps = std::move(steps);
}

}  // namespace plait::detail::compiler
