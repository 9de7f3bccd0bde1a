#include "compile/control/stepper.hpp"

#include <utility>

#include "compile/control/subplan.hpp"
#include "primitives/backend.hpp"
#include "primitives/map_each.hpp"

namespace plait::detail::compiler {
namespace {

void copy_array(const Array& from, const Array& to, const char* function) {
  static_cast<Backend&>(to.runtime()).copy(from, to, function);
}

}  // namespace

Stepper::Stepper(Schedule subplan, std::size_t carried, std::size_t sliced, const char* function)
    : function_(function), schedule_(std::move(subplan)), carried_(carried), sliced_(sliced) {
  separate_results();
  std::erase_if(schedule_.steps, [](const Step& step) {
    return std::ranges::all_of(step.outputs, [](const BufferView& x) { return x.count() == 0; });
  });
  optimize(schedule_);
  results_ = std::exchange(schedule_.results, {});
  stage_stacked_results();
  for (const BufferView& result : results_)
    schedule_.buffers[result.buffer].role = Buffer::Role::input;
  memory_ = plan_memory(schedule_, 0);
}

void Stepper::separate_results() {
  BufferViews results = schedule_.results;
  schedule_.keep_results(Flags(results.size(), false));
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (i < carried_ && results[i] == schedule_.inputs[i]) continue;
    results[i] =
        schedule_.steps.emplace_back(copy_to_result(schedule_, results[i], function_)).outputs[0];
  }
  schedule_.results = std::move(results);
}

void Stepper::stage_stacked_results() {
  for (BufferView& result : std::span(results_).subspan(carried_)) {
    bool is_direct = true;
    for (const Step& step : schedule_.steps) {
      const bool is_map = step.as<Map>() != nullptr || step.as<MapEach>() != nullptr;
      for_each_view(step, [&](const BufferView& view, bool /*is_written*/) {
        if (view.buffer == result.buffer)
          is_direct = is_direct && is_map && view.dtype == result.dtype;
      });
    }
    if (is_direct || result.count() == 0) continue;
    schedule_.buffers[result.buffer].role = Buffer::Role::temporary;
    result = schedule_.steps.emplace_back(copy_to_result(schedule_, result, function_)).outputs[0];
  }
}

Stepper::Run::Run(const Stepper& stepper, Arrays inputs, Arrays outputs) : stepper_(stepper) {
  const Schedule& schedule = stepper.schedule_;
  const BufferViews& results = stepper.results_;
  std::vector<std::shared_ptr<Storage>> slots;
  slots.reserve(stepper.memory_.slots.size());
  for (const MemoryPlan::Slot& slot : stepper.memory_.slots)
    slots.push_back(std::make_shared<Storage>(*slot.runtime, slot.bytes, stepper.function_));
  for (const int slot : stepper.memory_.slot_of)
    bindings_.push_back({slot >= 0 ? slots[slot] : nullptr});

  Dims strides(bindings_.size(), 0);
  const auto bind = [&](const Array& array, const BufferView& traced, bool moves) {
    bindings_[traced.buffer] = Binding::of(array, traced);
    if (moves && array.shape[0] > 1)
      strides[traced.buffer] = array.strides[0] * array.dtype.itemsize();
  };
  for (std::size_t i = stepper.carried_; i < inputs.size(); ++i)
    bind(*inputs[i], schedule.inputs[i], i < stepper.carried_ + stepper.sliced_);
  for (std::size_t i = stepper.carried_; i < outputs.size(); ++i)
    bind(*outputs[i], results[i], true);
  for (std::size_t i = 0; i < stepper.carried_; ++i) {
    const Array& own = carries_[0].emplace_back(*outputs[i]);
    copy_array(*inputs[i], own, stepper.function_);
    carries_[1].push_back(
        results[i] == schedule.inputs[i]
            ? own
            : Array::allocate(own.runtime(), own.shape, own.dtype, stepper.function_));
  }
  for (const std::size_t turn : {0, 1}) {
    for (std::size_t i = 0; i < stepper.carried_; ++i) {
      bind(carries_[turn][i], schedule.inputs[i], false);
      bind(carries_[1 - turn][i], results[i], false);
    }
    list_arrays(turn, strides);
  }
}

void Stepper::Run::list_arrays(std::size_t turn, const Dims& strides) {
  std::vector<Array>& arrays = arrays_[turn];
  for (const Step& step : stepper_.schedule_.steps) {
    for_each_view(step, [&](const BufferView& view, bool /*is_written*/) {
      const std::int64_t stride = strides[view.buffer];
      const int size = view.dtype.itemsize();
      if (stride % size != 0 || bindings_[view.buffer].shift % size != 0)
        fail<ValueError>(stepper_.function_, "an operand is misaligned for a bitcast; pass a copy");
      arrays.push_back(array_at(view, bindings_[view.buffer]));
      if (turn == 0 && stride != 0)
        moving_.push_back({arrays.size() - 1, arrays.back().offset, stride / size});
    });
  }
  for (const Array& array : arrays) operands_[turn].push_back(&array);
}

void Stepper::Run::step(std::int64_t at) {
  const Schedule& schedule = stepper_.schedule_;
  if (!schedule.host_reads.empty()) upload_host_reads(schedule, bindings_);
  for (const auto& [array, first, stride] : moving_)
    arrays_[turn_][array].offset = first + at * stride;
  Arrays rest = operands_[turn_];
  for (const Step& step : schedule.steps) {
    const Arrays outputs = rest.subspan(step.inputs.size(), step.outputs.size());
    step.primitive->run(static_cast<Backend&>(outputs[0]->runtime()),
                        rest.first(step.inputs.size()), outputs);
    rest = rest.subspan(step.inputs.size() + outputs.size());
  }
  turn_ = 1 - turn_;
}

void Stepper::Run::finish() const {
  for (std::size_t i = 0; i < stepper_.carried_; ++i) {
    if (carry(i).storage != carries_[0][i].storage)
      copy_array(carry(i), carries_[0][i], stepper_.function_);
  }
}

}  // namespace plait::detail::compiler
