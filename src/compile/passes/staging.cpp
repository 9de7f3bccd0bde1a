// Gives small inputs and results fixed addresses, so that one CUDA graph serves every call.

#include <set>

#include "compile/passes/passes.hpp"

namespace plait::detail::compiler {
namespace {

using Role = Buffer::Role;

/// Enough for a batch of token ids or a loss, whose copy costs a launch and little more.
constexpr std::int64_t largest_staged = 1 << 20;
/// A longer list is taken to be parameters, whose addresses stay the same from call to call.
constexpr std::size_t most_staged = 8;

/// Whether all that the steps use of the input's buffer is in the input, in its dtype.
bool holds_all_uses(const Schedule& schedule, const BufferView& input) {
  bool holds = input.is_contiguous();
  for (const Step& step : schedule.steps) {
    for_each_view(step, [&](const BufferView& view, bool is_written) {
      if (view.buffer != input.buffer || view.count() == 0) return;
      holds = holds && !is_written && view.dtype == input.dtype &&
              view.bytes().first >= input.bytes().first && view.bytes().last <= input.bytes().last;
    });
  }
  return holds;
}

void stage_input(Schedule& schedule, const BufferView& input) {
  const BufferView copy = schedule.add_buffer(
      Role::temporary, *schedule.buffers[input.buffer].runtime, input.shape, input.dtype);
  for (Step& step : schedule.steps) {
    for (BufferView& view : step.inputs) {
      if (view.buffer != input.buffer) continue;
      view.buffer = copy.buffer;
      view.offset -= input.offset;
    }
  }
  schedule.steps.insert(schedule.steps.begin(), copy_step(input, copy, "argument"))->is_direct =
      true;
}

}  // namespace

void stage_small_buffers(Schedule& schedule, std::size_t inputs, std::size_t results) {
  const std::vector<Uses> uses = schedule.uses();
  const auto suits = [&](int buffer, std::int64_t bytes) {
    return schedule.buffers[buffer].runtime->can_record() && uses[buffer].first >= 0 && bytes > 0 &&
           bytes <= largest_staged;
  };
  std::set<int> seen;
  BufferViews small_inputs;
  for (const BufferView& input : std::span(schedule.inputs).first(inputs)) {
    if (suits(input.buffer, input.count() * input.dtype.itemsize()) &&
        seen.insert(input.buffer).second)
      small_inputs.push_back(input);
  }
  std::set<int> small_results;
  for (const BufferView& result : std::span(schedule.results).first(results)) {
    if (schedule.buffers[result.buffer].role == Role::result &&
        suits(result.buffer, schedule.all_of(result.buffer).count())) {
      small_results.insert(result.buffer);
    }
  }

  if (small_inputs.size() > most_staged) small_inputs.clear();
  for (const BufferView& input : small_inputs) {
    if (holds_all_uses(schedule, input)) stage_input(schedule, input);
  }
  if (small_results.size() > most_staged) small_results.clear();
  for (const int buffer : small_results) {
    schedule.buffers[buffer].role = Role::temporary;
    schedule.return_copy_of(buffer);
    schedule.steps.back().is_direct = true;
  }
}

}  // namespace plait::detail::compiler
