// Copy elision and in-place writes: the two passes that let one buffer serve as two.

#include "compile/passes/passes.hpp"
#include "primitives/row_map.hpp"

namespace plait::detail::compiler {
namespace {

using Role = Buffer::Role;

/// Walks the steps, and lets a step reuse an existing buffer for an output that would start a new
/// one.
class Takeovers {
 public:
  explicit Takeovers(Schedule& schedule)
      : uses(schedule.uses()), schedule_(schedule), heirs_(iota(std::ssize(uses))) {}

  /// `visit(step, at)` returns whether the step stays.
  template <class Visit>
  void run(const Visit& visit) {
    const auto rename = [&](BufferView& view, bool /*is_written*/) {
      view.buffer = static_cast<int>(heirs_[view.buffer]);
    };
    std::vector<Step> kept;
    for (int at = 0; at < std::ssize(schedule_.steps); ++at) {
      Step& step = schedule_.steps[at];
      for_each_view(step, rename);
      if (!visit(step, at)) continue;
      for_each_view(step, rename);
      kept.push_back(std::move(step));
    }
    schedule_.steps = std::move(kept);
    for (BufferView& result : schedule_.results) rename(result, false);
  }

  /// Whether `to` is first used at this step, and has each element where `from` has it.
  bool is_successor(const BufferView& from, const BufferView& to, int at) const {
    const Buffer& old = schedule_.buffers[from.buffer];
    const Buffer& fresh = schedule_.buffers[to.buffer];
    return old.is_own() && fresh.is_own() && from.buffer != to.buffer &&
           uses[to.buffer].first == at && to.with_layout(from) == to && from.dtype == to.dtype &&
           old.bytes == fresh.bytes &&
           schedule_.all_of(to.buffer).count() == to.count() * to.dtype.itemsize();
  }

  bool ends(int buffer, int at) const { return !is_result(buffer) && uses[buffer].last == at; }
  bool is_result(int buffer) const { return schedule_.buffers[buffer].role == Role::result; }

  void take_over(int heir, int other) {
    heirs_[other] = heir;
    if (is_result(other)) std::swap(schedule_.buffers[heir].role, schedule_.buffers[other].role);
    uses[heir].last = std::max(uses[heir].last, uses[other].last);
    uses[heir].last_write = std::max(uses[heir].last_write, uses[other].last_write);
  }

  std::vector<Uses> uses;

 private:
  Schedule& schedule_;
  Dims heirs_;
};

/// Whether the primitive lets this output be exactly one of its inputs.
bool may_be_an_input(const Step& step, std::size_t output) {
  const auto* map = step.as<RowMap>();
  if (map == nullptr) return step.as<Map>() != nullptr;
  const RowProgram& rows = *map->rows;
  const Level level = levels_of(*rows.program, rows.inputs)[rows.program->outputs[output].value];
  return rows.outputs[output] == Extent::element && level.depth == rows.depth() &&
         std::ranges::count(rows.outputs, Extent::row) + 1 == std::ssize(rows.outputs);
}

}  // namespace

void elide_copies(Schedule& schedule) {
  Takeovers buffers(schedule);
  buffers.run([&](const Step& step, int at) {
    const auto* map = step.as<Map>();
    if (map == nullptr || !map->program->is_identity()) return true;
    if (!buffers.is_successor(step.inputs[0], step.outputs[0], at)) return true;
    const int from = step.inputs[0].buffer;
    const int to = step.outputs[0].buffer;
    const bool stay_equal = buffers.uses[from].last_write <= at &&
                            buffers.uses[to].last_write == at &&
                            !(buffers.is_result(from) && buffers.is_result(to));
    if (!buffers.ends(from, at) && !stay_equal) return true;
    buffers.take_over(from, to);
    return false;
  });
}

void write_in_place(Schedule& schedule) {
  Takeovers buffers(schedule);
  buffers.run([&](const Step& step, int at) {
    const auto is_only_use = [&](const BufferView& view) {
      bool is_only = true;
      for_each_view(step, [&](const BufferView& other, bool is_written) {
        if (other.buffer == view.buffer && &other != &view && (is_written || other != view))
          is_only = false;
      });
      return is_only;
    };
    std::vector<int> taken;
    for (std::size_t i = 0; i < step.outputs.size(); ++i) {
      const BufferView& output = step.outputs[i];
      if (!may_be_an_input(step, i)) continue;
      const auto spent = std::ranges::find_if(step.inputs, [&](const BufferView& input) {
        return buffers.is_successor(input, output, at) && buffers.ends(input.buffer, at) &&
               is_only_use(input) && std::ranges::count(taken, input.buffer) == 0;
      });
      if (spent == step.inputs.end() || !is_only_use(output)) continue;
      taken.push_back(spent->buffer);
      buffers.take_over(spent->buffer, output.buffer);
    }
    return true;
  });
}

}  // namespace plait::detail::compiler
