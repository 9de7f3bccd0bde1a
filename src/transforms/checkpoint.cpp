// Activation checkpointing (rematerialization): a call keeps only its inputs, and runs again for
// its derivatives.

#include "dispatch/dispatch.hpp"
#include "dispatch/trace.hpp"
#include "ops/kit/rules.hpp"
#include "plait/ownership.hpp"
#include "plait/transforms.hpp"
#include "transforms/autograd_engine.hpp"

namespace plait {
namespace detail {
namespace {

constexpr const char* checkpoint_name = "checkpoint";

/// One call. Its inputs are the arguments, and then what else its results depend on.
struct Recomputed final : RecordedStep<Recomputed>, SharesFunctions {
  Recomputed(std::shared_ptr<const Function> body, std::size_t count)
      : RecordedStep(checkpoint_name), f(std::move(body)), argument_count(count) {}

  void add_to(OwnershipWalk& walk) const override {
    if (walk.owns(f)) walk.add_functions(*f);
  }

  void check_journal() const {
    if (!log->is_outdated()) return;
    fail<ValueError>(function(), "a tensor that the function reads has been written since, so it ",
                     "cannot run again; write to a copy");
  }

  std::shared_ptr<const Function> f;
  std::size_t argument_count;
  std::shared_ptr<RecomputeLog> log = std::make_shared<RecomputeLog>();
  /// The positions of the results that have gradients, which are the step's outputs.
  std::vector<std::size_t> tracked;
};

/// A call made again, as a function of those of its node's inputs that vary.
class Rerun {
 public:
  Rerun(const Node& node, const Flags& varies) {
    const auto& call = node.primitive<Recomputed>();
    const std::vector<Edge>& edges = node.edges();
    const GradMode recording(true);
    Tensors arguments;
    while (arguments.size() < call.argument_count)
      arguments.push_back(node.input(arguments.size()));
    call.check_journal();
    const std::uint64_t since = Node::next_sequence();
    const RecomputeLog::Scope repeating(*call.log, RecomputeLog::Mode::repeat);
    const Tensors results = (*call.f)(arguments);

    Tensors outputs;
    for (const std::size_t position : call.tracked) {
      if (position < results.size()) outputs.push_back(results[position]);
    }
    const auto is_input = [&](const Tensor& x) {
      return std::ranges::find(edges, impl_of(x).history) != edges.end();
    };
    bool is_same = outputs.size() == call.tracked.size() &&
                   std::ranges::all_of(Ancestry(outputs, since, checkpoint_name).inputs, is_input);
    for (std::size_t i = 0; is_same && i < outputs.size(); ++i)
      is_same = outputs[i].shape() == node.output_spec(i).shape;
    if (!is_same) {
      fail<ValueError>(checkpoint_name,
                       "the function used other tensors when it ran again, as one does ",
                       "that captures a loop's variable");
    }

    std::vector<Edge> sources;
    for (std::size_t i = 0; i < edges.size(); ++i) {
      // Of an input that is passed twice, the first stands for both.
      if (!varies[i] || std::ranges::find(sources, edges[i]) != sources.end()) continue;
      sources.push_back(edges[i]);
      positions.push_back(i);
    }
    graph.emplace(histories_of(outputs, checkpoint_name), std::move(sources), since);
  }

  std::optional<Subgraph> graph;
  /// For each source, which input it is.
  std::vector<std::size_t> positions;
};

const struct RecomputedRules final : Rules {
  void save(Node& node) const override {
    for (std::size_t i = 0; i < node.primitive<Recomputed>().argument_count; ++i)
      node.save_input(i);
  }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const Rerun rerun(node, wanted);
    Tensors found = rerun.graph->reverse(cotangents, !is_grad_enabled());
    Tensors gradients(wanted.size());
    for (std::size_t i = 0; i < found.size(); ++i)
      gradients[rerun.positions[i]] = std::move(found[i]);
    return gradients;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const Flags varies = defined_flags(tangents);
    const Rerun rerun(node, varies);
    Tensors source_tangents;
    for (const std::size_t position : rerun.positions)
      source_tangents.push_back(tangents[position]);
    return rerun.graph->forward(source_tangents);
  }
} recomputed_rules;

Tensors run_checkpointed(const std::shared_ptr<const Function>& f, const Tensors& arguments) {
  if (!is_grad_enabled() || Trace::is_fusing()) return (*f)(arguments);
  // An alias keeps its history through later writes, as the saved arguments will.
  Tensors inputs;
  for (const Tensor& x : arguments)
    set_history(inputs.emplace_back(x.detach()), history_of(x, checkpoint_name));
  const std::vector<Edge> known = histories_of(inputs, checkpoint_name);

  // This run is recorded too, since only the tape can tell which tensors the function captures.
  Recomputed call(f, arguments.size());
  const std::uint64_t since = Node::next_sequence();
  Tensors results = [&] {
    const RecomputeLog::Scope writing(*call.log, RecomputeLog::Mode::write);
    for (const Tensor& x : inputs) RecomputeLog::note_read(array_of(x).storage);
    return (*f)(inputs);
  }();
  const Ancestry ancestry(results, since, checkpoint_name);
  if (ancestry.inputs.empty()) return results;
  call.check_journal();
  for (const Tensor& x : ancestry.inputs) {
    if (std::ranges::find(known, impl_of(x).history) == known.end()) inputs.push_back(x);
  }

  Tensors outputs;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!results[i].requires_grad()) continue;
    call.tracked.push_back(i);
    outputs.push_back(results[i] = results[i].detach());
  }
  record(call, recomputed_rules, inputs_of(inputs), outputs);
  return results;
}

}  // namespace
}  // namespace detail

Function checkpoint(Function f) {
  return [shared = std::make_shared<const Function>(std::move(f))](const Tensors& arguments) {
    return detail::run_checkpointed(shared, arguments);
  };
}

}  // namespace plait
