#include "compile/schedule_builder.hpp"

#include <utility>

#include "primitives/indexing.hpp"
#include "primitives/map_each.hpp"
#include "primitives/movement.hpp"

namespace plait::detail::compiler {

using Role = Buffer::Role;

ScheduleBuilder::ScheduleBuilder(const Trace& trace, std::span<const Trace::Entry> steps,
                                 std::span<const Trace::HostRead> host_reads,
                                 std::span<const Array> inputs, std::span<const Array> results,
                                 const char* function)
    : function_(function), made_(trace.made()) {
  for (const Array& input : inputs) {
    schedule_.inputs.emplace_back(input, input.dtype,
                                  add_buffer(*input.storage, {Role::input, &input.runtime()}));
  }
  for (const auto& [source, words] : host_reads) {
    const BufferView view(words, words.dtype,
                          add_buffer(*words.storage, {Role::host_input, &words.runtime()}));
    schedule_.buffers[view.buffer].bytes = view.bytes().last + 1;
    schedule_.host_reads.push_back({source, view});
  }
  for (const Trace::Entry& traced : steps) {
    Step step{
        traced.primitive->clone(), {}, {}, {traced.primitive->function()}, traced.is_recomputed};
    for (const Tensor& x : traced.inputs) step.inputs.push_back(view_of(array_of(x), trace));
    for (const Tensor& x : traced.outputs) step.outputs.push_back(view_of(array_of(x), trace));
    traced.writes_in_place ? add_write(std::move(step)) : add(std::move(step));
  }
  for (const Array& result : results) schedule_.results.push_back(view_of(result, trace));
}

int ScheduleBuilder::add_buffer(const Storage& storage, Buffer buffer) {
  const auto [entry, is_new] = numbers_.try_emplace(&storage, std::ssize(schedule_.buffers));
  if (is_new) schedule_.buffers.push_back(std::move(buffer));
  return entry->second;
}

BufferView ScheduleBuilder::view_of(const Array& array, const Trace& trace) {
  const Storage& storage = *array.storage;
  const bool is_made = trace.made().contains(&storage) && storage.is_placeholder();
  if (storage.is_placeholder() && !is_made && !numbers_.contains(&storage)) {
    fail<ValueError>(function_, "a tensor that was made in another trace has no value");
  }
  return {array, array.dtype,
          add_buffer(storage, {is_made ? Role::temporary : Role::captured, &storage.runtime(),
                               storage.bytes(), is_made ? nullptr : array.storage})};
}

void ScheduleBuilder::add_write(Step step) {
  for (BufferView& input : step.inputs) {
    const auto clobbers = [&](const BufferView& output) {
      return may_overlap(input, output) && input != output;
    };
    if (std::ranges::none_of(step.outputs, clobbers)) continue;
    const BufferView copy =
        schedule_.add_buffer(Role::temporary, schedule_.runtime_of(step), input.shape, input.dtype);
    add(copy_step(std::exchange(input, copy), copy, step.functions[0]));
  }
  add(std::move(step));
}

void ScheduleBuilder::add(Step step) {
  const auto is_empty = [](const BufferView& view) { return view.count() == 0; };
  if (std::ranges::all_of(step.outputs, is_empty)) return;
  const char* function = step.functions[0];
  const BufferView output = step.outputs[0];
  const auto add_copy = [&](const BufferView& from, const Layout& to) {
    Step copy = copy_step(from, output.with_layout(to), function);
    copy.is_recomputed = step.is_recomputed;
    add(std::move(copy));
  };

  if (const auto* each = step.as<MapEach>()) {
    const auto arity = std::ssize(each->program->inputs);
    const auto results = std::ssize(each->program->outputs);
    auto inputs = step.inputs.begin();
    for (auto outputs = step.outputs.begin(); outputs != step.outputs.end(); outputs += results) {
      auto map = std::make_shared<Map>(function, *each->program, outputs->shape);
      map->scalars = each->scalars;
      add({map, {inputs, inputs + arity}, {outputs, outputs + results}, step.functions});
      inputs += arity;
    }
  } else if (const auto* overwrite = step.as<Overwrite>()) {
    if (overwrite->region.count() < output.count()) add_copy(step.inputs[0], output);
    add_copy(step.inputs[1], overwrite->region);
  } else if (const auto* concat = step.as<Concat>()) {
    std::int64_t start = 0;
    for (const BufferView& part : step.inputs) {
      add_copy(part, output.sliced(concat->axis, start, part.shape[concat->axis]));
      start += part.shape[concat->axis];
    }
  } else {
    if (step.as<Scatter>() != nullptr && step.inputs[0] != output)
      add_copy(std::exchange(step.inputs[0], output), output);
    schedule_.steps.push_back(std::move(step));
  }
}

Schedule ScheduleBuilder::finish_closed() && {
  made_.clear();
  return std::move(*this).finish();
}

Schedule ScheduleBuilder::finish() && {
  for (const auto& [address, weak] : made_) {
    const std::shared_ptr<Storage> kept = weak.lock();
    if (kept == nullptr) continue;
    schedule_.kept.push_back(kept);
    const auto number = numbers_.find(address);
    if (number == numbers_.end()) continue;
    Buffer& buffer = schedule_.buffers[number->second];
    if (buffer.role != Role::temporary) continue;
    buffer.role = Role::captured;
    buffer.captured = kept;
  }
  for (std::size_t i = 0; i < schedule_.results.size(); ++i) {
    const int number = schedule_.results[i].buffer;
    Buffer& buffer = schedule_.buffers[number];
    if (buffer.role == Role::temporary) buffer.role = Role::result;
    // The next call writes to these again.
    if (buffer.role == Role::host_input || made_.contains(buffer.captured.get()))
      schedule_.return_copy_of(number);
  }
  return std::move(schedule_);
}

}  // namespace plait::detail::compiler
