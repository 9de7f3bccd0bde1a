#include "solvers/implicit.hpp"

#include "dispatch/recompute_log.hpp"
#include "ops/kit/rules.hpp"
#include "transforms/autograd_engine.hpp"

namespace plait::detail::solvers {
namespace {

/// Its inputs are b, and then what the left side captures.
struct Solution final : RecordedStep<Solution> {
  explicit Solution(const Equation& what) : RecordedStep(what.function), equation(what) {}

  Equation equation;
  std::shared_ptr<RecomputeLog> log = std::make_shared<RecomputeLog>();
};

/// A node's left side at its solution, as a function of the captured tensors that vary.
class LeftSide {
 public:
  LeftSide(const Node& node, const Flags& varies) {
    const auto& step = node.primitive<Solution>();
    if (step.log->is_outdated()) {
      fail<ValueError>(step.function(), "a tensor that A reads has been written since the solve, ",
                       "so its gradient is lost; write to a copy");
    }
    if (!step.equation.left) return;
    const GradMode recording(true);
    const Tensor x = node.output(0);
    const std::uint64_t since = Node::next_sequence();
    const Tensors results{step.equation.left(x)};

    const std::vector<Edge>& edges = node.edges();
    const auto is_known = [&](const Tensor& used) {
      const Edge& edge = impl_of(used).history;
      return edge.node.get() == &node || std::ranges::find(edges, edge) != edges.end();
    };
    if (!std::ranges::all_of(Ancestry(results, since, step.function()).inputs, is_known)) {
      fail<ValueError>(step.function(),
                       "A used other tensors when it was called for the gradient, ",
                       "as a function does that captures a loop's variable");
    }
    std::vector<Edge> sources;
    for (std::size_t i = 1; i < edges.size(); ++i) {
      if (!varies[i]) continue;
      sources.push_back(edges[i]);
      positions.push_back(i);
    }
    graph.emplace(histories_of(results, step.function()), std::move(sources), since);
  }

  /// For each source, which input it is.
  std::vector<std::size_t> positions;
  /// It is there if there are sources.
  std::optional<Subgraph> graph;
};

const struct SolutionRules final : Rules {
  void save(Node& node) const override { node.save_outputs(); }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const LeftSide left(node, wanted);
    Tensors gradients(wanted.size());
    gradients[0] = node.primitive<Solution>().equation.divide(node.output(0), cotangents[0], true);
    if (left.positions.empty()) return gradients;
    Tensors found = left.graph->reverse({-gradients[0]}, !is_grad_enabled());
    for (std::size_t i = 0; i < found.size(); ++i)
      gradients[left.positions[i]] = std::move(found[i]);
    return gradients;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const Flags varies = defined_flags(tangents);
    const LeftSide left(node, varies);
    Tensors source_tangents;
    for (const std::size_t position : left.positions) source_tangents.push_back(tangents[position]);
    const Tensor x = node.output(0);
    Tensor change = varies[0] ? tangents[0] : zeros_like(x);
    if (const Tensor own =
            source_tangents.empty() ? Tensor() : left.graph->forward(source_tangents)[0];
        own.defined())
      change = change - own;
    return {node.primitive<Solution>().equation.divide(x, change, false)};
  }
} solution_rules;

}  // namespace

Tensor Equation::solved_by(const Tensor& x, const Tensor& b) const {
  if (!is_grad_enabled()) return x;
  const Solution step(*this);
  const Tensor solution = x.detach().contiguous();
  Tensors inputs{b};
  if (left) {
    // Only the tape can tell which tensors a function captures.
    const std::uint64_t since = Node::next_sequence();
    const RecomputeLog::Scope writing(*step.log, RecomputeLog::Mode::write);
    RecomputeLog::note_new(array_of(solution).storage);
    for (const Tensor& captured : Ancestry({left(solution)}, since, function).inputs)
      inputs.push_back(captured);
  }
  if (is_tracked(inputs_of(inputs)))
    record(step, solution_rules, inputs_of(inputs), {&solution, 1});
  return solution;
}

Tensor LinearSystem::operator()(const Tensor& b, bool is_adjoint) const {
  const Tensor x = [&] {
    const auto scope = no_grad();
    return solve(b.detach(), is_adjoint);
  }();
  // An identity may hand b itself back.
  return solved_by(x.shares_storage_with(b) ? x.copy() : x, b, is_adjoint);
}

Tensor LinearSystem::solved_by(const Tensor& x, const Tensor& b, bool is_adjoint) const {
  Equation equation{function, {}, [system = *this, is_adjoint](auto&, auto& r, bool is_reversed) {
                      return system(r, is_adjoint != is_reversed);
                    }};
  if (multiply) equation.left = [f = multiply, is_adjoint](auto& y) { return f(y, is_adjoint); };
  return equation.solved_by(x, b);
}

}  // namespace plait::detail::solvers
