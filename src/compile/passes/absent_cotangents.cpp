// Specializes a traced backward pass on the cotangents that a call has. Multiplying by a zero in
// place of an absent one would turn an infinite derivative into NaN, and would give a gradient to
// what has none.

#include "compile/passes/passes.hpp"
#include "ir/builder.hpp"
#include "primitives/map.hpp"

namespace plait::detail::compiler {
namespace {

/// Which cotangents a buffer's contents come from. Each value overrides those before it.
enum class Origin : std::uint8_t { no_cotangent, only_absent, given };

Step zeros_step(const BufferView& output, const char* function) {
  Builder builder(function);
  const Program* program = Program::intern(builder.finish({builder.constant(0, output.dtype)}));
  return {std::make_shared<Map>(function, *program, output.shape), {}, {output}, {function}};
}

}  // namespace

void drop_absent_cotangents(Schedule& schedule, const std::vector<bool>& is_given) {
  std::vector<Origin> origins(schedule.buffers.size(), Origin::no_cotangent);
  std::vector<Step> steps;
  for (std::size_t i = 0; i < is_given.size(); ++i) {
    BufferView& input = schedule.inputs[i];
    origins[input.buffer] = is_given[i] ? Origin::given : Origin::only_absent;
    if (is_given[i]) continue;
    // Its buffer becomes zeros, for the sums that it is a term of, and nothing reads the input.
    Buffer& buffer = schedule.buffers[input.buffer];
    buffer = {Buffer::Role::temporary, buffer.runtime,
              static_cast<std::size_t>(input.count()) * input.dtype.itemsize()};
    if (input.count() > 0) steps.push_back(zeros_step(input, "compile"));
    input = schedule.add_buffer(Buffer::Role::input, *buffer.runtime, {}, input.dtype);
  }

  for (Step& step : schedule.steps) {
    Origin origin = Origin::no_cotangent;
    for (const BufferView& input : step.inputs) origin = std::max(origin, origins[input.buffer]);
    for (const BufferView& output : step.outputs) {
      // A write to captured state, such as a hook's, just does not happen without its cotangent.
      if (!schedule.buffers[output.buffer].is_own()) continue;
      origins[output.buffer] = std::max(origins[output.buffer], origin);
      // The result may still be a term of a gradient that has others.
      if (origin == Origin::only_absent && output.count() > 0)
        steps.push_back(zeros_step(output, step.functions[0]));
    }
    if (origin != Origin::only_absent) steps.push_back(std::move(step));
  }
  schedule.steps = std::move(steps);
}

}  // namespace plait::detail::compiler
