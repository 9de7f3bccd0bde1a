// Making an executable, and describing it.

#include "compile/executable.hpp"

#include <bit>
#include <iomanip>
#include <set>

#include "compile/control/primitives.hpp"
#include "primitives/backend.hpp"
#include "primitives/merged.hpp"

namespace plait::detail::compiler {
namespace {

using Role = Buffer::Role;

/// Fewer steps than this are launched faster than a recording is.
constexpr std::size_t least_recorded = 4;

/// A step that is not `Merged` is its own only part.
std::vector<Merged::Part> parts_of(const Step& step) {
  if (const auto* merged = step.as<Merged>()) return merged->parts;
  return {{step.primitive, step.inputs.size(), step.outputs.size(), false, name_of(step)}};
}

/// A line for each part. Those after the first say how they share its launch.
std::string lines_of(const Step& step, std::size_t number) {
  std::string lines;
  const BufferView* output = step.outputs.data();
  for (const Merged::Part& part : parts_of(step)) {
    lines +=
        text(std::setw(6),
             lines.empty()  ? text(number)
             : part.follows ? "then"
                            : "and",
             "  ", part.primitive->name(), '(', part.label, ") -> ", output->dtype, ' ',
             output->shape, part.outputs > 1 ? text(" and ", part.outputs - 1, " more") : "", '\n');
    output += part.outputs;
  }
  return lines;
}

}  // namespace

void optimize(Schedule& schedule) {
  for (const auto pass :
       {eliminate_dead_code, eliminate_common_subexpressions, elide_copies, redirect_attention,
        store_channels_last, fuse_steps, eliminate_dead_code, rematerialize, eliminate_dead_code,
        elide_copies, fuse_prologues, write_in_place, store_in_planes, batch_maps}) {
    pass(schedule);
  }
}

Executable::Executable(Schedule schedule, std::size_t changing_inputs, std::size_t changing_results,
                       const char* function, std::shared_ptr<Arenas> arenas)
    : function_(function),
      schedule_(std::move(schedule)),
      traced_steps_(schedule_.steps.size()),
      arenas_(std::move(arenas)) {
  optimize(schedule_);
  if (schedule_.steps.size() >= least_recorded)
    stage_small_buffers(schedule_, changing_inputs, changing_results);
  merge_launches(schedule_);
  memory_ = plan_memory(schedule_, changing_results);
  places_.resize(memory_.slots.size());
  find_slot_kinds(changing_results);
  find_externals();
  find_segments();
}

void Executable::find_slot_kinds(std::size_t returned) {
  for (const MemoryPlan::Slot& slot : memory_.slots) {
    slot_bytes_ += slot.bytes;
    slot_kinds_.push_back(slot.is_result ? Arena::saved : Arena::temporary);
  }
  for (const BufferView& result : std::span(schedule_.results).first(returned)) {
    if (const int slot = memory_.slot_of[result.buffer]; slot >= 0)
      slot_kinds_[slot] = static_cast<int>(std::bit_width(memory_.slots[slot].bytes));
  }
}

void Executable::find_externals() {
  for (int i = 0; i < std::ssize(schedule_.buffers); ++i) {
    const Buffer& buffer = schedule_.buffers[i];
    const bool is_external = buffer.role == Role::input || buffer.role == Role::captured;
    external_of_.push_back(is_external ? static_cast<int>(externals_.size()) : -1);
    if (buffer.captured) captured_[buffer.captured.get()] = external_of_.back();
    if (is_external) externals_.push_back({i});
  }
  const auto note = [&](const BufferView& view, bool is_written) {
    if (external_of_[view.buffer] < 0) return;
    External& external = externals_[external_of_[view.buffer]];
    external.widest_element = std::max(external.widest_element, view.dtype.itemsize());
    if (view.count() == 0) return;
    const auto [first, last] = external.bytes.value_or(view.bytes());
    external.bytes = {std::min(first, view.bytes().first), std::max(last, view.bytes().last)};
    external.is_written = external.is_written || is_written;
  };
  for (const Step& step : schedule_.steps) for_each_view(step, note);
  for (const BufferView& result : schedule_.results) note(result, false);
}

void Executable::find_segments() {
  for (std::size_t at = 0; at < schedule_.steps.size(); ++at) {
    const Step& step = schedule_.steps[at];
    Runtime* runtime = &schedule_.runtime_of(step);
    bool can_record = runtime->can_record() && !step.is_direct && !step.primitive->has_effects() &&
                      suits_recording(step);
    for_each_view(step, [&](const BufferView& view, bool /*is_written*/) {
      can_record = can_record && schedule_.buffers[view.buffer].runtime == runtime;
    });
    if (!can_record) runtime = nullptr;
    if (segments_.empty() || segments_.back().runtime != runtime)
      segments_.push_back({at, at, runtime});
    ++segments_.back().end;
  }
  for (Segment& segment : segments_) {
    // Merging saves the device its launches, but not the host its work for each part.
    std::size_t parts = 0;
    for (std::size_t at = segment.begin; at < segment.end && parts < least_recorded; ++at)
      parts += parts_of(schedule_.steps[at]).size();
    if (parts < least_recorded) segment.runtime = nullptr;
    if (segment.runtime == nullptr) continue;
    if (std::ranges::count(recorders_, segment.runtime) == 0) recorders_.push_back(segment.runtime);
    std::set<int> movable;
    for (std::size_t at = segment.begin; at < segment.end; ++at) {
      for_each_view(schedule_.steps[at], [&](const BufferView& view, bool /*is_written*/) {
        const int slot = memory_.slot_of[view.buffer];
        if (slot < 0 ? schedule_.buffers[view.buffer].role == Role::input
                     : memory_.slots[slot].is_result)
          movable.insert(view.buffer);
      });
    }
    segment.movable.assign(movable.begin(), movable.end());
  }
}

bool Executable::can_move(std::size_t input, std::int64_t bytes) const {
  return bytes % externals_[external_of_[schedule_.inputs[input].buffer]].widest_element == 0;
}

bool Executable::would_confuse(std::size_t input, const Storage* storage) const {
  const auto found = captured_.find(storage);
  return found != captured_.end() &&
         (externals_[found->second].is_written ||
          externals_[external_of_[schedule_.inputs[input].buffer]].is_written);
}

std::string Executable::explain() const {
  const std::scoped_lock lock(mutex_);
  const auto arena_lock =
      arena_ ? std::unique_lock(arena_->mutex) : std::unique_lock<std::recursive_mutex>();
  std::size_t buffer_bytes = 0;
  for (std::size_t i = 0; i < schedule_.buffers.size(); ++i) {
    if (memory_.slot_of[i] >= 0) buffer_bytes += schedule_.buffers[i].bytes;
  }
  std::string lines =
      text(schedule_.steps.size(), " steps from ", traced_steps_, " traced; ", slot_bytes_,
           " bytes in ", memory_.slots.size(), " allocations hold ", buffer_bytes, '\n');
  for (const Segment& segment : segments_) {
    const bool is_recorded =
        segment.recordings &&
        std::ranges::any_of(segment.recordings->variants, [](const Recordings::Variant& variant) {
          return variant.recording != nullptr;
        });
    if (segment.refusal) {
      lines += text("run one by one, since ", segment.runtime->device(), " could not record them (",
                    *segment.refusal, "):\n");
    } else {
      lines += is_recorded ? text("replayed as one recording on ", segment.runtime->device(), ":\n")
                           : "run one by one:\n";
    }
    for (std::size_t at = segment.begin; at < segment.end; ++at)
      lines += lines_of(schedule_.steps[at], at + 1);
  }
  return lines;
}

}  // namespace plait::detail::compiler
