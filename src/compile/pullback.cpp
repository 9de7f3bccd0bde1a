#include "compile/pullback.hpp"

#include "dispatch/dispatch.hpp"
#include "plait/creation.hpp"
#include "transforms/autograd_engine.hpp"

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
std::vector<Array> needed_by(std::span<const Trace::Entry> steps, const std::vector<Array>& given,
                             const std::vector<Array>& results) {
  std::unordered_set<const Storage*> seen;
  for (const Array& array : given) seen.insert(array.storage.get());
  for (const Trace::Entry& step : steps) {
    for (const Tensor& x : step.outputs) seen.insert(array_of(x).storage.get());
  }
  std::vector<Array> needed;
  const auto add = [&](const Array& array) {
    if (seen.insert(array.storage.get()).second) needed.push_back(array);
  };
  for (const Trace::Entry& step : steps) {
    for (const Tensor& x : step.inputs) add(array_of(x));
  }
  std::ranges::for_each(results, add);
  return needed;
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
    Tensors given;
    for (std::size_t i = 0; i < cotangents.size(); ++i) {
      const Array& spec = node.output_spec(i);
      given.push_back(cotangents[i].defined() ? cotangents[i].contiguous()
                                              : zeros(spec.shape, {spec.dtype, call.devices[i]}));
    }
    for (auto i = call.source_count(); i < wanted.size(); ++i) given.push_back(node.input(i));
    std::vector<Array> inputs;
    for (const Tensor& x : given) inputs.push_back(array_of(x));
    Tensors found;
    for (Array& array : pullback.executable_->run(inputs))
      found.push_back(tensor_of(std::move(array)));

    for (std::size_t i = 0; is_grad_enabled() && i < call.source_count(); ++i)
      set_history(given.emplace_back(tensor_of(inputs[0])), node.edges()[i]);
    if (is_grad_enabled()) detail::record(Gradients(), gradients_rules, inputs_of(given), found);
    Tensors gradients(wanted.size());
    auto next = found.begin();
    for (std::size_t i = 0; i < call.source_count(); ++i) {
      if (pullback.has_gradient_[i]) gradients[i] = std::move(*next++);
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
  for (std::size_t i = 0; is_grad_enabled() && i < results.size(); ++i) {
    const Ancestry ancestry({results[i]}, since, pullback_name);
    if (ancestry.inputs.empty() || ancestry.is_spent) continue;
    pullback->tracked_.push_back(i);
    outputs.push_back(results[i]);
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
  try {
    pullback->trace_gradients(trace, outputs, sources);
  } catch (const std::exception&) {
    pullback->failure_ = std::current_exception();
    pullback->saved_.clear();
  }
  return pullback;
}

void Pullback::trace_gradients(const Trace& trace, const Tensors& outputs, const Tensors& sources) {
  const auto scope = no_grad();
  const std::size_t first_step = trace.steps().size();
  Tensors cotangents;
  std::vector<Array> inputs;
  for (const Tensor& output : outputs)
    inputs.push_back(array_of(cotangents.emplace_back(Trace::placeholder_like(output))));
  const Subgraph graph(histories_of(outputs, pullback_name), histories_of(sources, pullback_name),
                       trace.first_sequence());
  std::vector<Array> results;
  for (const Tensor& gradient : graph.reverse(cotangents, false)) {
    has_gradient_.push_back(gradient.defined());
    if (gradient.defined()) results.push_back(array_of(gradient));
  }
  const auto steps = std::span(trace.steps()).subspan(first_step);
  saved_ = needed_by(steps, inputs, results);
  inputs.insert(inputs.end(), saved_.begin(), saved_.end());
  builder_ = ScheduleBuilder(trace, steps, {}, inputs, results, pullback_name);
}

void Pullback::finish() {
  if (!builder_) return;
  executable_ = std::make_unique<Executable>(std::move(*builder_).finish(), tracked_.size(), 0,
                                             pullback_name);
  builder_.reset();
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
