#include "transforms/vmap/example_trace.hpp"

#include <map>
#include <ranges>
#include <utility>

#include "dispatch/redispatch.hpp"
#include "plait/manipulation.hpp"
#include "transforms/vmap/example_scope.hpp"
#include "transforms/vmap/rules.hpp"

namespace plait::detail {
namespace {

std::vector<Array> arrays_of(const Tensors& tensors) {
  std::vector<Array> arrays;
  arrays.reserve(tensors.size());
  for (const Tensor& x : tensors) arrays.push_back(array_of(x));
  return arrays;
}

bool fills_storage(const Array& array) {
  return array.offset == 0 && array.is_contiguous() && array.byte_count() == array.storage->bytes();
}

}  // namespace

Tensor ExampleTrace::example_of(const Batched& x) {
  if (!x.varies) return x.tensor.detach();
  const Array& all = array_of(x.tensor);
  const Array example{all.entry(0), all.dtype, std::make_shared<Storage>(all.runtime())};
  place(example, x);
  return tensor_of(example);
}

void ExampleTrace::add_place(const Place& place) {
  const std::shared_ptr<Storage> placeholder = place.placeholder.lock();
  if (!placeholder) return;
  places_.insert_or_assign(placeholder.get(), place);
  if (place.stride) varying_.insert(placeholder.get());
}

void ExampleTrace::place(const Array& example, const Batched& all) {
  const Array& memory = array_of(all.tensor);
  const std::int64_t itemsize = memory.dtype.itemsize();
  const std::int64_t shift = (memory.offset - example.offset) * itemsize;
  add_place({example.storage, all.tensor.detach(), shift,
             all.varies ? std::optional(memory.strides[0] * itemsize) : std::nullopt});
}

Tensors ExampleTrace::trace(const std::function<Tensors()>& work) {
  if (Trace::is_fusing()) fail<ValueError>(function_, "is not element-wise, so it cannot be fused");
  Trace* const outer = Trace::current();
  Tensors results;
  Tensors indices;
  std::vector<Trace::HostRead> host_reads;
  std::vector<Trace::Captured> captured;
  {
    // NOLINTNEXTLINE(misc-const-correctness): the work adds to both.
    ExampleScope scope(size_);
    Trace trace([](const Tensor& gradient) { return gradient; });  // NOLINT(misc-const-correctness)
    results = work();
    if (!trace.gradients().empty()) {
      fail<ValueError>(function_, "the examples cannot share a tensor's grad; use the transform ",
                       "grad inside, or call backward on the results");
    }
    take_steps(trace);
    indices = scope.indices();
    host_reads = trace.host_reads();
    captured = trace.captured();
    for (const Trace::Guard& guard : trace.guards()) {
      if (outer != nullptr) outer->add_guard(guard);
    }
  }
  for (const Trace::Captured& x : captured) {
    if (auto impl = x.tensor.lock()) Trace::note_use(TensorAccess::wrap(std::move(impl)));
  }
  for (const Tensor& index : indices)
    place(array_of(index), {arange(size_, {.device = index.device()}), true});
  find_varying();
  place_host_reads(host_reads);
  return results;
}

void ExampleTrace::take_steps(const Trace& trace) {
  made_ = trace.made();
  steps_.reserve(trace.steps().size());
  for (const Trace::Entry& entry : trace.steps()) {
    steps_.push_back({entry.primitive->clone(), arrays_of(entry.inputs), arrays_of(entry.outputs),
                      entry.writes_in_place, entry.is_recomputed});
    for (const Array& input : steps_.back().inputs) {
      if (input.storage->is_foreign()) borrowed_.push_back(tensor_of(input));
    }
  }
}

// The reads of one device are neighbours in one placeholder.
void ExampleTrace::place_host_reads(const std::vector<Trace::HostRead>& reads) {
  std::map<std::shared_ptr<Storage>, Tensors> parts;
  for (const auto& [source, words] : reads) {
    const Device device = words.runtime().device();
    const HostInput input = read_host_input(source, device);
    parts[words.storage].push_back(input.traced.defined()
                                       ? input.traced
                                       : from_bytes(std::as_bytes(std::span(input.words)), int64,
                                                    words.shape, {.device = device}));
  }
  for (const auto& [placeholder, words] : parts)
    place({{}, int64, placeholder}, {words.size() == 1 ? words[0] : concat(words)});
}

bool ExampleTrace::is_batched(const Step& step) const {
  const auto differs = [&](const Array& array) { return varies(array); };
  return std::ranges::any_of(step.inputs, differs) || std::ranges::any_of(step.outputs, differs);
}

// A storage varies from the start if anything that varies is ever written to it.
void ExampleTrace::find_varying() {
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    for (const Step& step : steps_) {
      if (!is_batched(step)) continue;
      if (step.primitive->has_effects() && step.primitive->as<Batchable>() == nullptr) {
        fail<ValueError>(function_, step.primitive->function(),
                         " cannot run for each example; call it outside");
      }
      for (const Array& output : step.outputs) {
        if (varies(output)) continue;
        if (!made_.contains(output.storage.get())) {
          fail<ValueError>(function_, step.primitive->function(), " writes values that differ ",
                           "between the examples to a ", output.dtype, ' ', output.shape,
                           " tensor that they share; return them, or map over that tensor too");
        }
        varying_.insert(output.storage.get());
        // Only a write can change what an earlier step reads.
        has_grown = has_grown || step.writes_in_place;
      }
    }
  }
}

Flags ExampleTrace::sums_taken_by(const Step& step) const {
  Flags differs;
  for (const Array& input : step.inputs) differs.push_back(varies(input));
  const bool only_sums =
      std::ranges::all_of(step.outputs, [&](const Array& x) { return is_summed(x); });
  return only_sums ? summable_inputs(*step.primitive, differs) : Flags(differs.size(), false);
}

// The gradient of a shared weight is a sum over the examples. Taking that sum as early as the steps
// allow makes it one product, where it would be a matrix for each example.
void ExampleTrace::find_summed(const std::vector<Array>& results, const Flags& wants_sum) {
  std::unordered_map<const Storage*, std::int64_t> uses;
  for (const Step& step : steps_) {
    for (const auto* arrays : {&step.inputs, &step.outputs}) {
      for (const Array& array : *arrays) ++uses[array.storage.get()];
    }
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (wants_sum[i]) ++uses[results[i].storage.get()];
  }
  for (const auto& [storage, weak] : made_) {
    if (varying_.contains(storage) && weak.use_count() == uses[storage]) summed_.insert(storage);
  }
  for (bool has_shrunk = true; std::exchange(has_shrunk, false);) {
    for (const Step& step : std::views::reverse(steps_)) {
      const Flags takes_sum = sums_taken_by(step);
      for (std::size_t i = 0; i < takes_sum.size(); ++i) {
        if (!takes_sum[i] && summed_.erase(step.inputs[i].storage.get()) > 0) has_shrunk = true;
      }
      for (const Array& output : step.outputs) {
        if (!output.dtype.is_inexact() && summed_.erase(output.storage.get()) > 0)
          has_shrunk = true;
      }
    }
  }
}

Batched ExampleTrace::at(const Place& place, const Array& array) const {
  const std::int64_t itemsize = array.dtype.itemsize();
  const std::shared_ptr<Storage>& storage = array_of(place.memory).storage;
  Layout layout = array.layout();
  // A bitcast can make elements that the examples' distance does not divide into.
  const bool is_aligned = place.shift % itemsize == 0 && place.stride.value_or(0) % itemsize == 0;
  const std::int64_t unit = is_aligned ? itemsize : 1;
  if (!is_aligned) {
    for (std::int64_t& stride : layout.strides) stride *= itemsize;
    layout = {joined(layout.shape, {itemsize}), joined(layout.strides, {1}),
              layout.offset * itemsize};
  }
  layout.offset += place.shift / unit;
  if (place.stride) {
    layout.shape = joined({size_}, layout.shape);
    layout.strides = joined({*place.stride / unit}, layout.strides);
    check_shape(layout.shape, function_);
  }
  const Tensor x = tensor_of({layout, is_aligned ? array.dtype : uint8, storage});
  return {is_aligned ? x : squeeze(bitcast(x.copy(), array.dtype), -1), place.stride.has_value()};
}

Batched ExampleTrace::resolve(const Array& array) {
  const Storage* storage = array.storage.get();
  if (varies(array) && !places_.contains(storage)) {
    const auto bytes = static_cast<std::int64_t>(storage->bytes());
    const Shape shape = is_summed(array) ? Shape{bytes} : Shape{size_, bytes};
    place({{}, uint8, array.storage},
          {allocate(shape, uint8, array.runtime().device(), function_), !is_summed(array)});
  }
  if (const auto found = places_.find(storage); found != places_.end())
    return at(found->second, array);
  if (made_.erase(storage) > 0) adopt_placeholder(array.storage, function_);
  return {tensor_of(array)};
}

void ExampleTrace::run_shared(const Step& step) {
  Tensors inputs;
  Tensors outputs;
  for (const Array& array : step.inputs) inputs.push_back(resolve(array).tensor);
  for (const Array& array : step.outputs) outputs.push_back(resolve(array).tensor);
  redispatch(*step.primitive, inputs_of(inputs), outputs, step.writes_in_place);
}

bool ExampleTrace::elide_copy(const Step& step) {
  const auto* map = step.primitive->as<Map>();
  if (map == nullptr || step.writes_in_place || !map->program->is_identity()) return false;
  const Array& from = step.inputs[0];
  const Array& to = step.outputs[0];
  if (from.storage.use_count() > 1 || !made_.contains(from.storage.get()) || !varies(from) ||
      !fills_storage(from) || from.count() != to.count() || is_summed(from) != is_summed(to)) {
    return false;
  }
  place(to, resolve(from));
  return true;
}

void ExampleTrace::run_batched(const Step& step) {
  const auto is_empty = [](const Array& array) { return array.count() == 0; };
  if (std::ranges::all_of(step.outputs, is_empty) || elide_copy(step)) return;
  if (size_ == 0) {
    for (const Array& output : step.outputs) {
      if (is_summed(output)) resolve(output).tensor.assign(0);
    }
    return;
  }
  const auto summed = [&](const Array& array) { return is_summed(array); };
  const bool only_sums = std::ranges::all_of(step.outputs, summed);
  const Flags takes_sum = sums_taken_by(step);
  BatchedCall call{size_, {}, step.outputs};
  for (std::size_t i = 0; i < step.inputs.size(); ++i) {
    call.inputs.push_back(resolve(step.inputs[i]));
    if (takes_sum[i] && !is_summed(step.inputs[i])) call.inputs[i] = {call.summed(i)};
  }
  Tensors destinations;
  for (std::size_t i = 0; step.writes_in_place && i < step.outputs.size(); ++i) {
    destinations.push_back(resolve(step.outputs[i]).tensor);
    if (!destinations[i].shares_storage_with(places_.at(step.outputs[i].storage.get()).memory))
      fail<ValueError>(function_,
                       "cannot write through a bitcast that leaves the examples misaligned");
  }
  if (only_sums || std::ranges::none_of(step.outputs, summed)) call.destinations = destinations;

  const Tensors outputs =
      only_sums ? batch_and_sum(*step.primitive, call, takes_sum) : batch(*step.primitive, call);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (step.writes_in_place && &impl_of(outputs[i]) == &impl_of(destinations[i])) continue;
    const Array& output = step.outputs[i];
    Tensor x = outputs[i].reshape(only_sums ? output.shape : joined({size_}, output.shape));
    if (!only_sums && is_summed(output)) x = batching::sum_of_examples(x);
    if (step.writes_in_place) {
      destinations[i].assign(x);
    } else {
      place(output, {x.contiguous(), !is_summed(output)});
    }
  }
}

void ExampleTrace::forget(Step step) {
  for (auto* arrays : {&step.inputs, &step.outputs}) {
    for (Array& array : *arrays) {
      const std::shared_ptr<Storage> storage = std::move(array.storage);
      if (storage.use_count() == 1) places_.erase(storage.get());
    }
  }
}

std::vector<Batched> ExampleTrace::run(std::vector<Array> results, const Flags& is_summed) {
  const auto unrecorded = no_grad();
  if (std::ranges::count(is_summed, true) > 0) find_summed(results, is_summed);
  RecomputeLog nothing;
  for (Step& step : steps_) {
    // So that a trace around this one also keeps recomputed work apart from the first.
    std::optional<RecomputeLog::Scope> repeating;
    if (step.is_recomputed) repeating.emplace(nothing, RecomputeLog::Mode::repeat);
    is_batched(step) ? run_batched(step) : run_shared(step);
    forget(std::move(step));
  }
  BatchedCall found{size_};
  for (std::size_t i = 0; i < results.size(); ++i) {
    found.inputs.push_back(resolve(results[i]));
    if (is_summed[i] && !this->is_summed(results[i])) found.inputs[i] = {found.summed(i)};
  }
  results.clear();
  // What was made and never used may still be held.
  for (const auto& [address, weak] : Trace::Storages(made_)) {
    if (auto storage = weak.lock()) resolve({{}, uint8, std::move(storage)});
  }
  return std::move(found.inputs);
}

std::vector<ExampleTrace::Place> ExampleTrace::places() const {
  std::vector<Place> held;
  for (const auto& [address, place] : places_) {
    if (!place.placeholder.expired()) held.push_back(place);
  }
  return held;
}

std::vector<Batched> for_each_example(const Function& f, const std::vector<Batched>& arguments,
                                      std::int64_t size) {
  const auto unrecorded = no_grad();
  ExampleTrace examples(size, "vmap");
  Tensors given;
  for (const Batched& x : arguments) given.push_back(examples.example_of(x));
  std::vector<Array> results = arrays_of(examples.trace([&] { return f(given); }));
  const Flags is_summed(results.size(), false);
  return examples.run(std::move(results), is_summed);
}

}  // namespace plait::detail
