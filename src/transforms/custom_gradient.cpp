#include "dispatch/trace.hpp"
#include "ops/kit/map_call.hpp"
#include "plait/ownership.hpp"
#include "plait/transforms.hpp"
#include "transforms/autograd_engine.hpp"

namespace plait {
namespace detail {
namespace {

constexpr const char* custom_gradient_name = "custom_gradient";

struct Definition {
  Function forward;
  DerivativeRule vjp;
  DerivativeRule jvp;
};

struct CustomStep final : RecordedStep<CustomStep>, SharesFunctions {
  explicit CustomStep(std::shared_ptr<const Definition> what)
      : RecordedStep(custom_gradient_name), definition(std::move(what)) {}

  void add_to(OwnershipWalk& walk) const override {
    if (walk.owns(definition)) walk.add_functions(*definition);
  }

  std::shared_ptr<const Definition> definition;
};

/// Calls the rule of one mode with zeros for the missing incoming derivatives, and checks what it
/// gives.
Tensors apply_rule(const Node& node, Tensors incoming, bool is_reverse) {
  const Definition& definition = *node.primitive<CustomStep>().definition;
  const DerivativeRule& rule = is_reverse ? definition.vjp : definition.jvp;
  const char* name = is_reverse ? "vjp" : "jvp";
  if (!rule)
    fail<ValueError>(custom_gradient_name, "this derivative needs a ", name,
                     ", and none was given");
  Tensors inputs;
  Tensors outputs;
  while (inputs.size() < node.edges().size()) inputs.push_back(node.input(inputs.size()));
  while (outputs.size() < node.output_count()) outputs.push_back(node.output(outputs.size()));
  for (std::size_t i = 0; i < incoming.size(); ++i) {
    const Tensor& x = is_reverse ? outputs[i] : inputs[i];
    if (!incoming[i].defined()) incoming[i] = broadcast_zeros(x.shape(), x.dtype(), x.device());
  }

  Tensors results = rule(inputs, outputs, incoming);
  const Tensors& models = is_reverse ? inputs : outputs;
  if (results.size() != models.size()) {
    fail<ValueError>(custom_gradient_name, "the ", name, " gave ", results.size(), " tensors for ",
                     models.size(), is_reverse ? " inputs" : " outputs");
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i].defined())
      check_like(results[i], models[i], custom_gradient_name,
                 text("result ", i, " of the ", name).c_str());
  }
  return results;
}

const struct CustomRules final : Rules {
  void save(Node& node) const override {
    node.save_inputs();
    node.save_outputs();
  }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& /*wanted*/) const override {
    return apply_rule(node, cotangents, true);
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    return apply_rule(node, tangents, false);
  }
} custom_rules;

}  // namespace
}  // namespace detail

Function custom_gradient(Function forward, DerivativeRule vjp, DerivativeRule jvp) {
  using namespace detail;
  const CustomStep step(std::make_shared<const Definition>(
      Definition{std::move(forward), std::move(vjp), std::move(jvp)}));
  return [step](const Tensors& inputs) {
    if (Trace::is_fusing()) {
      fail<ValueError>("fuse", "would lose the rules of custom_gradient; fuse its parts instead");
    }
    // With its arguments detached, only what the function captures can give its results a history.
    Tensors detached;
    for (const Tensor& x : inputs) detached.push_back(x.detach());
    const std::uint64_t since = Node::next_sequence();
    Tensors outputs = step.definition->forward(detached);
    if (is_grad_enabled() && !Ancestry(outputs, since, custom_gradient_name).inputs.empty()) {
      fail<ValueError>(custom_gradient_name, "the function captures a tensor that requires a ",
                       "gradient, and would give it none; pass it as an argument, or detach it");
    }
    // A result may be an input or a view, but must own its history.
    for (Tensor& output : outputs) output = output.detach();
    if (is_tracked(inputs_of(inputs))) record(step, custom_rules, inputs_of(inputs), outputs);
    return outputs;
  };
}

}  // namespace plait
