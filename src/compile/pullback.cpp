#include "compile/pullback.hpp"

#include <set>

#include <map>
#include <utility>

#include "dispatch/dispatch.hpp"
#include "ops/kit/rules.hpp"
#include "plait/creation.hpp"

namespace plait::detail::compiler {
namespace {

constexpr const char* pullback_name = "compile";

[[noreturn]] void fail_order() {
  fail<ValueError>(pullback_name,
                   "a compiled function has only a first derivative in reverse mode; ",
                   "compile the whole derivative instead, as in compile(hessian(f))");
}

/// For the gradients of a compiled function, where they are themselves recorded.
struct Gradients final : RecordedStep<Gradients> {
  Gradients() : RecordedStep(pullback_name) {}
};

const struct GradientsRules final : Rules {
  Tensors vjp(const Node&, const Tensors&, const Flags&) const override { fail_order(); }
  Tensors jvp(const Node&, const Tensors&) const override { fail_order(); }
} gradients_rules;

/// One array for each storage that the steps or results read, unless they write it or are given it.
/// Another library may share one from outside the trace, so each of its views is there to be
/// watched.
std::vector<Array> needed_by(const Trace& trace, std::span<const Trace::Entry> steps,
                             const std::vector<Array>& given, const std::vector<Array>& results) {
  std::unordered_set<const Storage*> seen;
  for (const Array& array : given) seen.insert(array.storage.get());
  for (const Trace::Entry& step : steps) {
    for (const Tensor& x : step.outputs) seen.insert(array_of(x).storage.get());
  }
  std::vector<Array> needed;
  std::set<std::pair<const Storage*, std::vector<std::int64_t>>> added;
  const auto add = [&](const Array& array) {
    const Storage* storage = array.storage.get();
    if (seen.contains(storage)) return;
    std::vector<std::int64_t> view;
    if (!trace.made().contains(storage)) {
      view = {array.dtype.itemsize(), array.offset};
      for (int axis = 0; axis < array.rank(); ++axis)
        view.insert(view.end(), {array.shape[axis], array.strides[axis]});
    }
    if (added.emplace(storage, std::move(view)).second) needed.push_back(array);
  };
  for (const Trace::Entry& step : steps) {
    for (const Tensor& x : step.inputs) add(array_of(x));
  }
  std::ranges::for_each(results, add);
  return needed;
}

/// For each list, the position among `sources` of each tensor's history.
std::vector<std::vector<std::size_t>> positions_among(const Tensors& sources,
                                                      const std::vector<Tensors>& lists) {
  const auto key_of = [](const Tensor& x) {
    return std::pair(impl_of(x).history.node.get(), impl_of(x).history.output);
  };
  std::map<std::pair<Node*, std::size_t>, std::size_t> position_of;
  for (const Tensor& source : sources) position_of.emplace(key_of(source), position_of.size());
  std::vector<std::vector<std::size_t>> positions(lists.size());
  for (std::size_t i = 0; i < lists.size(); ++i) {
    for (const Tensor& x : lists[i]) positions[i].push_back(position_of.at(key_of(x)));
  }
  return positions;
}

}  // namespace

/// Its inputs are what the results depend on, and then what the backward pass reads.
struct Pullback::Call final : RecordedStep<Call> {
  explicit Call(std::shared_ptr<const Pullback> owner)
      : RecordedStep(pullback_name), pullback(std::move(owner)) {}

  std::size_t source_count() const {
    return pullback->arguments_.size() + pullback->captured_.size();
  }

  std::shared_ptr<const Pullback> pullback;
  /// Of each output.
  std::vector<Device> devices;
};

struct Pullback::CallRules final : Rules {
  void save(Node& node) const override {
    for (auto i = node.primitive<Call>().source_count(); i < node.edges().size(); ++i)
      node.save_input(i);
  }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const auto& call = node.primitive<Call>();
    const Pullback& pullback = *call.pullback;
    if (pullback.failure_) std::rethrow_exception(pullback.failure_);
    if (Trace::current() != nullptr) {
      fail<ValueError>(pullback_name, "the backward pass of an earlier compiled call cannot be ",
                       "traced; make that call inside the function that is traced");
    }
    Tensors given;
    for (std::size_t i = 0; i < cotangents.size(); ++i) {
      const Array& spec = node.output_spec(i);
      // Nothing reads an absent one.
      given.push_back(cotangents[i].defined() ? cotangents[i].contiguous()
                                              : empty({}, {spec.dtype, call.devices[i]}));
    }
    for (auto i = call.source_count(); i < wanted.size(); ++i) given.push_back(node.input(i));
    std::vector<Array> inputs;
    for (const Tensor& x : given) inputs.push_back(array_of(x));
    const std::shared_ptr<Variant> variant = pullback.variant_for(defined_flags(cotangents));
    Tensors found;
    for (Array& array : variant->executable.run(inputs))
      found.push_back(tensor_of(std::move(array)));

    for (std::size_t i = 0; is_grad_enabled() && i < call.source_count(); ++i)
      set_history(given.emplace_back(tensor_of(inputs[0])), node.edges()[i]);
    if (is_grad_enabled()) detail::record(Gradients(), gradients_rules, inputs_of(given), found);
    Tensors gradients(wanted.size());
    auto next = found.begin();
    for (std::size_t i = 0; i < call.source_count(); ++i) {
      if (variant->has_gradient[i]) gradients[i] = std::move(*next++);
    }
    return gradients;
  }

  Tensors jvp(const Node&, const Tensors&) const override { fail_order(); }
};

std::shared_ptr<Pullback> Pullback::trace(const Trace& trace, const Tensors& arguments,
                                          const Tensors& results) {
  auto pullback = std::make_shared<Pullback>();
  const std::uint64_t since = trace.first_sequence();
  Tensors outputs;
  std::vector<Tensors> ancestors;
  for (std::size_t i = 0; is_grad_enabled() && i < results.size(); ++i) {
    const Ancestry ancestry({results[i]}, since, pullback_name);
    if (ancestry.inputs.empty() || ancestry.is_spent) continue;
    pullback->tracked_.push_back(i);
    outputs.push_back(results[i]);
    ancestors.push_back(ancestry.inputs);
  }
  if (outputs.empty()) return nullptr;

  Tensors sources;
  for (const Tensor& source : Ancestry(outputs, since, pullback_name).inputs) {
    const auto argument = std::ranges::find(arguments, impl_of(source).history,
                                            [](const Tensor& x) { return impl_of(x).history; });
    if (argument == arguments.end()) {
      pullback->captured_.push_back(source);
    } else {
      pullback->arguments_.push_back(argument - arguments.begin());
      sources.push_back(source);
    }
  }
  sources.insert(sources.end(), pullback->captured_.begin(), pullback->captured_.end());
  pullback->sources_of_ = positions_among(sources, ancestors);
  try {
    pullback->trace_gradients(trace, outputs, sources);
  } catch (const std::exception&) {
    pullback->failure_ = std::current_exception();
    pullback->saved_.clear();
    pullback->builders_.clear();
  }
  return pullback;
}

Pullback::Pass Pullback::trace_pass(const Trace& trace, const Tensors& outputs,
                                    const Subgraph& graph, bool is_separable) {
  const auto scope = no_grad();
  Pass pass{trace.steps().size(), 0, {}, {}, {}};
  Tensors cotangents;
  for (const Tensor& output : outputs)
    pass.cotangents.push_back(array_of(cotangents.emplace_back(Trace::placeholder_like(output))));
  pass.gradients = is_separable ? graph.reverse_separably(cotangents, pass.origins)
                                : graph.reverse(cotangents, false);
  pass.end_step = trace.steps().size();
  return pass;
}

void Pullback::trace_gradients(const Trace& trace, const Tensors& outputs, const Tensors& sources) {
  const Subgraph graph(histories_of(outputs, pullback_name), histories_of(sources, pullback_name),
                       trace.first_sequence());
  std::vector<Pass> passes{trace_pass(trace, outputs, graph, false)};
  if (outputs.size() > 1 && graph.has_multiple_outputs()) {
    // The tape cannot tell which of a step's several outputs depend on which of its inputs.
    const Pass& pass = passes.emplace_back(trace_pass(trace, outputs, graph, true));
    for (std::vector<std::size_t>& own : sources_of_) own.clear();
    for (std::size_t source = 0; source < sources.size(); ++source) {
      for (const std::size_t output : pass.origins[source]) sources_of_[output].push_back(source);
    }
  }

  const auto arrays_of = [](const Pass& pass) {
    std::vector<Array> arrays;
    for (const Tensor& gradient : pass.gradients) {
      if (gradient.defined()) arrays.push_back(array_of(gradient));
    }
    return arrays;
  };
  std::vector<Array> cotangents;
  std::vector<Array> gradients;
  for (const Pass& pass : passes) {
    std::ranges::copy(pass.cotangents, std::back_inserter(cotangents));
    std::ranges::move(arrays_of(pass), std::back_inserter(gradients));
  }
  const std::span steps = trace.steps();
  saved_ = needed_by(trace, steps.subspan(passes[0].first_step), cotangents, gradients);
  for (const Pass& pass : passes) {
    std::vector<Array> inputs = pass.cotangents;
    inputs.insert(inputs.end(), saved_.begin(), saved_.end());
    builders_.push_back({trace,
                         steps.subspan(pass.first_step, pass.end_step - pass.first_step),
                         {},
                         inputs,
                         arrays_of(pass),
                         pullback_name});
    has_gradient_.push_back(defined_flags(pass.gradients));
  }
}

void Pullback::finish(std::shared_ptr<Arenas> arenas) {
  arenas_ = std::move(arenas);
  for (ScheduleBuilder& builder : std::exchange(builders_, {}))
    schedules_.push_back(std::move(builder).finish());
}

Pullback::Variant::Variant(Schedule schedule, Flags present, const Pullback& owner)
    : executable(std::move(schedule), owner.tracked_.size(), 0, pullback_name, owner.arenas_),
      has_gradient(std::move(present)) {}

std::shared_ptr<Pullback::Variant> Pullback::variant_for(const Flags& is_given) const {
  Dims key;
  for (const bool flag : is_given) key.push_back(flag ? 1 : 0);
  return variants_.find(key, [&] {
    if (std::ranges::count(is_given, false) == 0)
      return std::make_shared<Variant>(schedules_.front(), has_gradient_.front(), *this);
    Schedule schedule = schedules_.back();
    drop_absent_cotangents(schedule, is_given);
    Flags has_gradient(has_gradient_.back().size(), false);
    for (std::size_t i = 0; i < is_given.size(); ++i) {
      for (const std::size_t source : sources_of_[i])
        has_gradient[source] = has_gradient[source] || is_given[i];
    }
    Flags kept;
    for (std::size_t source = 0; source < has_gradient.size(); ++source) {
      if (!has_gradient_.back()[source]) {
        has_gradient[source] = false;
        continue;
      }
      kept.push_back(has_gradient[source]);
    }
    schedule.keep_results(kept);
    return std::make_shared<Variant>(std::move(schedule), std::move(has_gradient), *this);
  });
}

void Pullback::record(const Tensors& arguments, const Tensors& results,
                      std::span<const Array> saved) const {
  static const CallRules rules;
  Call call(shared_from_this());
  Tensors inputs;
  for (const std::size_t position : arguments_) inputs.push_back(arguments[position]);
  inputs.insert(inputs.end(), captured_.begin(), captured_.end());
  for (const Array& array : saved) inputs.push_back(tensor_of(array));
  Tensors outputs;
  for (const std::size_t position : tracked_) {
    outputs.push_back(results[position]);
    call.devices.push_back(outputs.back().device());
  }
  detail::record(call, rules, inputs_of(inputs), outputs);
}

}  // namespace plait::detail::compiler
