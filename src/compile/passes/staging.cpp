#include <set>

#include "compile/passes/passes.hpp"

namespace plait::detail::compiler {
namespace {

using Role = Buffer::Role;

/// A batch of token ids, or a loss. Copying it costs a launch and little more.
constexpr std::int64_t largest_staged = 1 << 20;
/// More than this many are parameters or the like, whose addresses return.
constexpr std::size_t most_staged = 8;

/// Whether all that the steps use of the input's buffer is in the input, in its dtype.
bool holds_all_uses(const Schedule& schedule, const Place& input) {
  bool holds = input.is_contiguous();
  for (const Step& step : schedule.steps) {
    for_each_place(step, [&](const Place& place, bool is_written) {
      if (place.buffer != input.buffer || place.count() == 0) return;
      holds = holds && !is_written && place.dtype == input.dtype &&
              place.bytes().first >= input.bytes().first &&
              place.bytes().last <= input.bytes().last;
    });
  }
  return holds;
}

void stage_input(Schedule& schedule, const Place& input) {
  const Place copy = schedule.add_buffer(Role::temporary, *schedule.buffers[input.buffer].runtime,
                                         input.shape, input.dtype);
  for (Step& step : schedule.steps) {
    for (Place& place : step.inputs) {
      if (place.buffer != input.buffer) continue;
      place.buffer = copy.buffer;
      place.offset -= input.offset;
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
  Places small_inputs;
  for (const Place& input : std::span(schedule.inputs).first(inputs)) {
    if (suits(input.buffer, input.count() * input.dtype.itemsize()) &&
        seen.insert(input.buffer).second)
      small_inputs.push_back(input);
  }
  std::set<int> small_results;
  for (const Place& result : std::span(schedule.results).first(results)) {
    if (schedule.buffers[result.buffer].role == Role::result &&
        suits(result.buffer, schedule.all_of(result.buffer).count())) {
      small_results.insert(result.buffer);
    }
  }

  if (small_inputs.size() > most_staged) small_inputs.clear();
  for (const Place& input : small_inputs) {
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
