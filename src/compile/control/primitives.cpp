#include "compile/control/primitives.hpp"

#include <mutex>

#include "compile/control/stepper.hpp"
#include "compile/control/subplan.hpp"
#include "ir/builder.hpp"
#include "platform/interrupt.hpp"
#include "primitives/backend.hpp"
#include "primitives/movement.hpp"

namespace plait::detail::compiler {
namespace {

/// A recording has a node for each launch of each step, which takes memory and time to make.
constexpr std::int64_t most_recorded_launches = 1 << 14;
/// Copying a larger carry takes longer than a wait for the device.
constexpr std::size_t largest_speculated_carry = 16 << 20;
constexpr std::int64_t fewest_speculated_steps = 8;
constexpr std::int64_t most_speculated_steps = 256;

/// A value that is made on first use, by one thread.
template <class T>
class Lazy {
 public:
  template <class Make>
  const T& get(const Make& make) const {
    const std::scoped_lock lock(mutex_);
    if (!value_) value_.emplace(make());
    return *value_;
  }

 private:
  mutable std::mutex mutex_;
  mutable std::optional<T> value_;
};

/// Whether any of some contiguous `bool`s is true. Waits for the device.
bool any_is_true(const Array& flags) {
  SmallVector<std::uint8_t, 8> bytes(flags.count(), 0);
  download(flags, bytes.data());
  return std::ranges::any_of(bytes, [](std::uint8_t flag) { return flag != 0; });
}

bool any_has_effects(const Schedule& subplan) {
  return !subplan.host_reads.empty() || std::ranges::any_of(subplan.steps, [](const Step& step) {
    return step.primitive->has_effects();
  });
}

/// Arrays, and the pointers to them that primitives take.
struct ArrayList {
  Arrays all() {
    pointers.clear();
    for (const Array& array : arrays) pointers.push_back(&array);
    return pointers;
  }

  /// Adds each as a stacked output that every step overwrites.
  void add_stacked(Arrays outputs) {
    for (const Array* x : outputs)
      arrays.push_back(x->with_layout({joined({1}, x->shape), joined({0}, x->strides), x->offset}));
  }

  std::vector<Array> arrays;
  std::vector<const Array*> pointers;
};

/// The body of a while loop in a form that may run on after the end. It stacks the new carry, but
/// carries it on only if the loop continues. So further steps repeat the last, and none sees a
/// state that the loop would not have reached, such as an index past the end.
Schedule speculative_form(Schedule body, const char* function) {
  copy_written_inputs(body, 0, function);
  const BufferViews stacked = body.results;
  for (std::size_t i = 0; i < stacked.size(); ++i) {
    const BufferView before = body.results[i] = body.inputs[i];
    if (i == 0 || stacked[i] == before) continue;
    Builder builder(function);
    const Values choice{builder.input(bool_), builder.input(before.dtype),
                        builder.input(before.dtype)};
    const Program* program =
        Program::intern(builder.finish({where(choice[0], choice[1], choice[2])}));
    body.results[i] = body.add_buffer(Buffer::Role::result, *body.buffers[before.buffer].runtime,
                                      before.shape, before.dtype);
    body.steps.push_back({std::make_shared<Map>(function, *program, before.shape),
                          {stacked[0], stacked[i], before},
                          {body.results[i]},
                          {function}});
  }
  body.results = chained(body.results, stacked);
  return body;
}

}  // namespace

class Iteration::Definition {
 public:
  Definition(const char* function, Schedule subplan, const LoopForm& how)
      : body(std::move(subplan)), form(how), function_(function) {}

  const std::optional<ScalarLoop>& scalar_loop() const {
    return scalar_loop_.get([&] { return ScalarLoop::of(body, form, function_); });
  }

  const Stepper& stepper() const {
    return stepper_.get([&] {
      return Stepper(speculates() ? speculative_form(body, function_) : body, form.carried,
                     form.sliced, function_);
    });
  }

  /// Whether a while loop queues several steps before it looks whether it has ended.
  bool speculates() const {
    std::size_t bytes = 0;
    for (const BufferView& carry : std::span(body.inputs).first(form.carried))
      bytes += carry.count() * carry.dtype.itemsize();
    return !form.length && !Runtime::of(form.device).is_host() && !any_has_effects(body) &&
           bytes <= largest_speculated_carry && std::ranges::all_of(body.steps, suits_recording);
  }

  Schedule body;
  LoopForm form;

 private:
  const char* function_;
  Lazy<std::optional<ScalarLoop>> scalar_loop_;
  Lazy<Stepper> stepper_;
};

Iteration::Iteration(const char* function, Schedule body, const LoopForm& form)
    : PrimitiveBase(function),
      definition_(std::make_shared<Definition>(function, std::move(body), form)) {}

const Schedule& Iteration::body() const { return definition_->body; }
const LoopForm& Iteration::form() const { return definition_->form; }
bool Iteration::is_one_kernel() const { return definition_->scalar_loop().has_value(); }
bool Iteration::has_effects() const { return any_has_effects(body()); }

void Iteration::infer(Arrays /*inputs*/, std::size_t which, Array& output) const {
  const BufferView& result = body().results[which];
  output.shape = result.shape;
  output.dtype = result.dtype;
  if (which >= form().carried) output.shape.insert(output.shape.begin(), form().length.value_or(0));
  if (const auto examples = form().examples) output.shape.insert(output.shape.begin(), *examples);
}

std::optional<std::int64_t> Iteration::recorded_launches() const {
  const std::optional<std::int64_t> length = form().length;
  if (!length || has_effects()) return std::nullopt;
  std::int64_t runs = *length;
  std::int64_t in_run = 1;
  if (const std::optional<ScalarLoop>& scalar = definition_->scalar_loop()) {
    runs = ceil_div(runs, scalar->steps_in_launch(form()));
  } else {
    for (const Step& step : definition_->stepper().schedule().steps) {
      const auto* loop = step.as<Iteration>();
      if (step.as<Transfer>() != nullptr || !suits_recording(step)) return std::nullopt;
      in_run += loop != nullptr ? loop->recorded_launches().value_or(0) : 1;
    }
  }
  return runs <= most_recorded_launches / in_run ? std::optional(runs * in_run) : std::nullopt;
}

void Iteration::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  const std::optional<std::int64_t> length = form().length;
  if (length == 0) {
    for (std::size_t i = 0; i < form().carried; ++i)
      backend.copy(*inputs[i], *outputs[i], function());
    return;
  }
  if (is_one_kernel()) return run_as_one_kernel(inputs, outputs);
  if (!length)
    return definition_->speculates() ? run_speculatively(inputs, outputs)
                                     : run_while_true(inputs, outputs);

  // What may be under a recording is quick to queue, and must not throw.
  const bool heeds_interrupts = !backend.can_record() || !recorded_launches();
  Stepper::Run run(definition_->stepper(), inputs, outputs);
  for (std::int64_t done = 0; done < *length; ++done) {
    if (heeds_interrupts) check_for_interrupt();
    run.step(form().reverse ? *length - 1 - done : done);
  }
  run.finish();
}

void Iteration::run_as_one_kernel(Arrays inputs, Arrays outputs) const {
  const ScalarLoop& scalar =
      *definition_->scalar_loop();  // NOLINT(bugprone-unchecked-optional-access)
  const std::optional<std::int64_t> length = form().length;
  const std::int64_t most = scalar.steps_in_launch(form());
  Runtime& runtime = outputs[0]->runtime();
  const bool heeds_interrupts = !runtime.can_record() || !recorded_launches();
  for (std::int64_t done = 0;; done += most) {
    scalar.launch(form(), inputs, outputs, done, length ? std::min(most, *length - done) : most);
    if (length ? *length - done <= most : !any_is_true(*outputs[0])) return;
    if (!heeds_interrupts) continue;
    // Launches are long, and a queue of them would keep the device busy long after an interrupt.
    runtime.wait_for_stream(runtime.current_stream());
    check_for_interrupt();
  }
}

void Iteration::run_while_true(Arrays inputs, Arrays outputs) const {
  Stepper::Run run(definition_->stepper(), inputs, outputs);
  while (any_is_true(run.carry(0))) {
    check_for_interrupt();
    run.step(0);
  }
  run.finish();
}

void Iteration::run_speculatively(Arrays inputs, Arrays outputs) const {
  auto& backend = static_cast<Backend&>(outputs[0]->runtime());
  ArrayList places;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    backend.copy(*inputs[i], *outputs[i], function());
    places.arrays.push_back(
        Array::allocate(backend, outputs[i]->shape, outputs[i]->dtype, function()));
  }
  places.add_stacked(outputs);
  Stepper::Run run(definition_->stepper(), inputs, places.all());
  for (std::int64_t done = 0; any_is_true(*outputs[0]);) {
    // Batches grow with the steps so far, so that few wait and few steps are wasted.
    const std::int64_t end =
        done + std::clamp(done / 4, fewest_speculated_steps, most_speculated_steps);
    for (; done < end; ++done) {
      check_for_interrupt();
      run.step(0);
    }
  }
}

struct Branch::Side {
  explicit Side(Schedule own) : subplan(std::move(own)) {}

  Schedule subplan;
  Lazy<Stepper> stepper;
};

Branch::Branch(const char* function, Schedule if_true, Schedule if_false)
    : PrimitiveBase(function),
      sides_{std::make_shared<Side>(std::move(if_false)),
             std::make_shared<Side>(std::move(if_true))} {}

const Schedule& Branch::side(bool predicate) const { return sides_[predicate ? 1 : 0]->subplan; }
bool Branch::has_effects() const {
  return any_has_effects(side(true)) || any_has_effects(side(false));
}

void Branch::infer(Arrays /*inputs*/, std::size_t which, Array& output) const {
  output.shape = side(true).results[which].shape;
  output.dtype = side(true).results[which].dtype;
}

void Branch::run(Backend& /*backend*/, Arrays inputs, Arrays outputs) const {
  const bool predicate = any_is_true(*inputs[0]);
  const Side& taken = *sides_[predicate ? 1 : 0];
  const std::size_t count = taken.subplan.inputs.size();
  ArrayList places;
  places.add_stacked(outputs);
  const Stepper& stepper =
      taken.stepper.get([&] { return Stepper(taken.subplan, 0, 0, function()); });
  Stepper::Run(stepper, predicate ? inputs.subspan(1, count) : inputs.last(count), places.all())
      .step(0);
}

bool suits_recording(const Step& step) {
  const auto* loop = step.as<Iteration>();
  return loop != nullptr ? loop->recorded_launches().has_value() : step.as<Branch>() == nullptr;
}

void drop_stacked_outputs(Step& step, const Flags& kept) {
  const auto* loop = step.as<Iteration>();
  if (loop == nullptr) return;
  LoopForm form = loop->form();
  Flags outputs = kept;
  std::fill_n(outputs.begin(), form.carried, true);
  if (std::ranges::count(outputs, false) == 0) return;
  Schedule body = loop->body();
  body.keep_results(outputs);
  const Flags inputs = prune(body, form.carried);
  form.sliced = std::ranges::count(part_of(inputs, form.carried, form.sliced), true);
  step.inputs = flagged(step.inputs, inputs);
  step.outputs = flagged(step.outputs, outputs);
  step.primitive = std::make_shared<Iteration>(loop->function(), std::move(body), form);
}

}  // namespace plait::detail::compiler
