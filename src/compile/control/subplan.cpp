#include "compile/control/subplan.hpp"

#include "compile/binding.hpp"
#include "compile/passes/passes.hpp"
#include "dispatch/dispatch.hpp"
#include "dispatch/trace.hpp"
#include "plait/creation.hpp"

namespace plait::detail::compiler {

Tensors call(const Schedule& subplan, const Tensors& inputs, const char* function) {
  const auto scope = no_grad();
  Trace* const trace = Trace::current();
  std::vector<std::pair<HostSource, Runtime*>> reads;
  reads.reserve(subplan.host_reads.size());
  for (const auto& [source, words] : subplan.host_reads)
    reads.emplace_back(source, subplan.buffers[words.buffer].runtime);
  const std::map<Runtime*, Tensor> words = take_host_words(reads, 1);

  Bindings bindings;
  for (const Buffer& buffer : subplan.buffers) {
    if (buffer.role == Buffer::Role::host_input) {
      const Array& own = array_of(words.at(buffer.runtime));
      bindings.push_back({own.storage, static_cast<std::int64_t>(own.byte_offset())});
    } else if (buffer.is_own()) {
      const Shape bytes{static_cast<std::int64_t>(buffer.bytes)};
      bindings.push_back(
          {array_of(allocate(bytes, uint8, buffer.runtime->device(), function)).storage});
    } else {
      bindings.emplace_back();
    }
  }
  std::map<int, Tensor> read_whole;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const BufferView& traced = subplan.inputs[i];
    const Tensor x = traced.is_contiguous() ? inputs[i].contiguous() : inputs[i];
    if (trace == nullptr) readable(x, function);
    RecomputeLog::note_read(array_of(x));
    bindings[traced.buffer] = Binding::of(array_of(x), traced);
    if (!traced.is_contiguous()) read_whole[traced.buffer] = x.detach();
  }

  const auto tensors_at = [&](const BufferViews& views) {
    Tensors tensors;
    for (const BufferView& view : views) {
      const auto whole = read_whole.find(view.buffer);
      tensors.push_back(whole != read_whole.end()
                            ? whole->second
                            : tensor_of(array_at(view, bindings[view.buffer])));
    }
    return tensors;
  };
  for (const Step& step : subplan.steps) {
    const Tensors read = tensors_at(step.inputs);
    const Tensors written = tensors_at(step.outputs);
    if (trace != nullptr) {
      trace->add(*step.primitive, inputs_of(read), written, /*writes_in_place=*/true);
      continue;
    }
    std::vector<const Array*> arrays;
    for (const Tensors* list : {&read, &written}) {
      for (const Tensor& x : *list) arrays.push_back(&array_of(x));
    }
    execute(*step.primitive, Arrays(arrays).first(read.size()),
            Arrays(arrays).last(written.size()));
  }
  return tensors_at(subplan.results);
}

std::map<Runtime*, Tensor> take_host_words(std::span<const std::pair<HostSource, Runtime*>> reads,
                                           std::int64_t runs) {
  struct Taken {
    std::int64_t width = 0;
    std::vector<HostWords> words;
    /// A trace puts the words of one device one after another, so the first tell where all are.
    Tensor first;
  };
  std::map<Runtime*, Taken> taken;
  for (const auto& [source, runtime] : reads) taken[runtime].width += std::tuple_size_v<HostWords>;
  for (std::int64_t run = 0; run < runs && !reads.empty(); ++run) {
    for (const auto& [source, runtime] : reads) {
      const HostInput input = read_host_input(source, runtime->device());
      Taken& own = taken[runtime];
      if (!own.first.defined()) own.first = input.traced;
      own.words.push_back(input.words);
    }
  }
  std::map<Runtime*, Tensor> tensors;
  for (const auto& [runtime, own] : taken) {
    const Shape shape{runs, own.width};
    tensors[runtime] = own.first.defined() ? tensor_of(array_of(own.first).with_layout(
                                                 {shape, {own.width, 1}, own.first.offset()}))
                                           : from_bytes(std::as_bytes(std::span(own.words)), int64,
                                                        shape, {.device = runtime->device()});
  }
  return tensors;
}

void copy_written_inputs(Schedule& subplan, std::size_t first, const char* function) {
  const std::vector<Uses> uses = subplan.uses();
  for (BufferView& input : std::span(subplan.inputs).subspan(first)) {
    if (uses[input.buffer].writes == 0) continue;
    const BufferView copy = input;
    input = subplan.add_buffer(Buffer::Role::input, *subplan.buffers[copy.buffer].runtime,
                               copy.shape, copy.dtype);
    const bool is_result =
        std::ranges::count(subplan.results, copy.buffer, &BufferView::buffer) > 0;
    subplan.buffers[copy.buffer] = subplan.buffers[input.buffer];
    subplan.buffers[copy.buffer].role = is_result ? Buffer::Role::result : Buffer::Role::temporary;
    subplan.steps.insert(subplan.steps.begin(), copy_step(input, copy, function));
  }
}

Step copy_to_result(Schedule& subplan, const BufferView& view, const char* function) {
  Runtime& runtime = *subplan.buffers[view.buffer].runtime;
  return copy_step(view, subplan.add_buffer(Buffer::Role::result, runtime, view.shape, view.dtype),
                   function);
}

void hoist_transfers(Schedule& subplan, Tensors& captured, Device device, const char* function) {
  const auto is_elsewhere = [&](const BufferView& view) {
    return subplan.buffers[view.buffer].runtime->device() != device;
  };
  const auto stays = [&](const Step& step) {
    return std::ranges::none_of(step.inputs, is_elsewhere) &&
           std::ranges::none_of(step.outputs, is_elsewhere);
  };
  if (std::ranges::all_of(subplan.steps, stays)) return;

  Schedule before, rest = subplan;
  rest.steps.clear();
  before.inputs = part_of(subplan.inputs, subplan.inputs.size() - captured.size(), captured.size());
  for (const Buffer& buffer : subplan.buffers) {
    const bool is_hoisted = buffer.is_own() && buffer.runtime->device() != device;
    before.buffers.push_back(is_hoisted ? buffer : Buffer{Buffer::Role::input, buffer.runtime});
  }
  const auto is_invariant = [&](const BufferView& view) {
    return before.buffers[view.buffer].is_own() ||
           std::ranges::count(before.inputs, view.buffer, &BufferView::buffer) > 0;
  };
  for (const Step& step : subplan.steps) {
    if (stays(step)) {
      rest.steps.push_back(step);
      continue;
    }
    if (step.primitive->has_effects() || !std::ranges::all_of(step.inputs, is_invariant)) return;
    for (BufferView& output : before.steps.emplace_back(step).outputs) {
      if (is_invariant(output)) continue;
      if (is_elsewhere(output)) return;
      Runtime& runtime = Runtime::of(device);
      rest.inputs.push_back(
          rest.add_buffer(Buffer::Role::input, runtime, output.shape, output.dtype));
      rest.steps.push_back(copy_step(rest.inputs.back(), output, function));
      output = before.add_buffer(Buffer::Role::result, runtime, output.shape, output.dtype);
      before.results.push_back(output);
    }
  }
  if (std::ranges::any_of(subplan.results, is_elsewhere)) return;
  captured = chained(captured, call(before, captured, function));
  subplan = std::move(rest);
}

Flags prune(Schedule& subplan, std::size_t first) {
  eliminate_dead_code(subplan);
  const std::vector<Uses> uses = subplan.uses();
  Flags kept;
  for (const BufferView& input : subplan.inputs) {
    kept.push_back(kept.size() < first || uses[input.buffer].first >= 0 ||
                   std::ranges::count(subplan.results, input.buffer, &BufferView::buffer) > 0);
  }
  subplan.inputs = flagged(subplan.inputs, kept);
  return kept;
}

}  // namespace plait::detail::compiler
