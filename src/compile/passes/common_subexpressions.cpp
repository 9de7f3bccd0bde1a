// Common subexpression elimination (CSE), by value numbering: a step that repeats an earlier one on
// the same versions of the same buffers is dropped, and its readers read the earlier outputs.

#include <map>

#include "compile/passes/passes.hpp"

namespace plait::detail::compiler {
namespace {

/// Numbers that two steps share if they have the same operands. Their primitives may still differ.
using OperandKey = std::vector<std::int64_t>;

/// A step that was kept, and that later ones may repeat.
struct Computed {
  std::shared_ptr<const Primitive> primitive;
  BufferViews outputs;
};

OperandKey key_of(const Schedule& schedule, const Step& step, const std::vector<int>& versions) {
  OperandKey key{reinterpret_cast<std::intptr_t>(&schedule.runtime_of(step)),
                 static_cast<std::int64_t>(step.primitive->hash()), std::ssize(step.inputs)};
  for_each_view(step, [&](const BufferView& view, bool is_written) {
    key.insert(key.end(), {view.rank(), view.offset, static_cast<int>(view.dtype.id())});
    key.insert(key.end(), view.shape.begin(), view.shape.end());
    key.insert(key.end(), view.strides.begin(), view.strides.end());
    if (is_written) {
      key.push_back(static_cast<std::int64_t>(schedule.buffers[view.buffer].bytes));
    } else {
      key.insert(key.end(), {view.buffer, versions[view.buffer]});
    }
  });
  return key;
}

}  // namespace

void eliminate_common_subexpressions(Schedule& schedule) {
  const std::vector<Uses> uses = schedule.uses();
  const auto is_written_once = [&](const BufferView& output) {
    return schedule.buffers[output.buffer].is_own() && uses[output.buffer].writes == 1;
  };
  const auto is_temporary = [&](const BufferView& output) {
    return schedule.buffers[output.buffer].role == Buffer::Role::temporary;
  };
  Dims replacement = iota(std::ssize(uses));
  std::vector<int> versions(uses.size(), 0);
  std::map<OperandKey, std::vector<Computed>> computed;
  std::vector<Step> kept;
  for (Step& step : schedule.steps) {
    for (BufferView& input : step.inputs)
      input.buffer = static_cast<int>(replacement[input.buffer]);
    if (!step.is_recomputed && !step.primitive->has_effects() &&
        std::ranges::all_of(step.outputs, is_written_once)) {
      std::vector<Computed>& candidates = computed[key_of(schedule, step, versions)];
      const auto earlier = std::ranges::find_if(
          candidates, [&](const Computed& one) { return one.primitive->equals(*step.primitive); });
      if (earlier == candidates.end()) {
        candidates.push_back({step.primitive, step.outputs});
      } else if (std::ranges::all_of(step.outputs, is_temporary)) {
        for (std::size_t i = 0; i < step.outputs.size(); ++i)
          replacement[step.outputs[i].buffer] = earlier->outputs[i].buffer;
        continue;
      }
    }
    for (const BufferView& output : step.outputs) ++versions[output.buffer];
    kept.push_back(std::move(step));
  }
  schedule.steps = std::move(kept);
}

}  // namespace plait::detail::compiler
