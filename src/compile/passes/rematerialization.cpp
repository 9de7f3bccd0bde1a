// Rematerialization: a kernel computes a value again where that moves less memory than storing it.
// The usual case is a ReLU's argument, which only its gradient reads.

#include "compile/passes/fusion_group.hpp"
#include "compile/passes/passes.hpp"
#include "primitives/backend.hpp"

namespace plait::detail::compiler {
namespace {

/// Longer programs would bound a kernel by arithmetic.
constexpr std::size_t most_repeated_instructions = 32;
/// Smaller tensors stay in cache.
constexpr std::size_t least_rematerialized_bytes = 1 << 20;

std::int64_t bytes_read(const BufferView& view) {
  std::int64_t bytes = view.dtype.itemsize();
  for (int axis = 0; axis < view.rank(); ++axis)
    bytes *= view.strides[axis] != 0 ? view.shape[axis] : 1;
  return bytes;
}

/// The step at `at`, computing its input `port` itself, if that pays.
std::optional<Step> recomputing(const Schedule& schedule, const std::vector<Uses>& uses, int at,
                                const FusionGroup& consumer, const Port& port) {
  const BufferView& input = port.view;
  const Buffer& buffer = schedule.buffers[input.buffer];
  const Uses& own = uses[input.buffer];
  if (buffer.role != Buffer::Role::temporary || buffer.bytes < least_rematerialized_bytes ||
      own.reads != 1 || own.writes != 1 || own.last_write >= at || port.extent != Extent::element ||
      input.may_overlap_itself()) {
    return std::nullopt;
  }
  const std::optional<FusionGroup> producer = FusionGroup::of(schedule.steps[own.last_write]);
  if (!producer || producer->kind != FusionGroup::Kind::map) return std::nullopt;
  Flags only;
  for (const Port& output : producer->outputs) only.push_back(output.view.buffer == input.buffer);
  const FusionGroup alone = producer->with_outputs(only);
  const BufferView& made = alone.outputs[0].view;
  const std::optional<FusionGroup> guest = alone.moved(made, input);
  if (!guest || made.dtype != input.dtype ||
      guest->program->instructions.size() > most_repeated_instructions) {
    return std::nullopt;
  }

  // Its inputs must be unchanged, and be kept this long anyway unless they are tiny.
  const std::int64_t tiny = bytes_read(input) / 16;
  std::int64_t added = 0;
  for (const Port& source : guest->inputs) {
    const Uses& its = uses[source.view.buffer];
    const std::int64_t bytes = bytes_read(source.view);
    if (its.last_write >= own.last_write || (its.last < at && bytes > tiny)) return std::nullopt;
    if (std::ranges::count(consumer.inputs, source) == 0) added += bytes;
  }
  if (added > bytes_read(input) + tiny) return std::nullopt;

  std::vector<int> links(consumer.inputs.size(), -1);
  links[&port - consumer.inputs.data()] = 0;
  const std::optional<FusionGroup> group = join(*guest, consumer, consumer, links, Flags(1, false));
  const auto& backend = static_cast<const Backend&>(*buffer.runtime);
  if (!group || group->inputs.size() + group->outputs.size() > backend.most_fused_operands())
    return std::nullopt;
  return group->to_step();
}

}  // namespace

void rematerialize(Schedule& schedule) {
  std::vector<Uses> uses = schedule.uses();
  for (int at = 0; at < std::ssize(schedule.steps); ++at) {
    // A CPU's interpreter is bound by arithmetic already.
    if (schedule.steps[at].outputs.empty() || schedule.runtime_of(schedule.steps[at]).is_host())
      continue;
    const std::optional<FusionGroup> consumer = FusionGroup::of(schedule.steps[at]);
    if (!consumer || consumer->kind == FusionGroup::Kind::product) continue;
    for (const Port& port : consumer->inputs) {
      const std::optional<Step> step = recomputing(schedule, uses, at, *consumer, port);
      if (!step) continue;
      schedule.steps[at] = *step;
      for (const BufferView& input : step->inputs) ++uses[input.buffer].reads;
      break;
    }
  }
}

}  // namespace plait::detail::compiler
