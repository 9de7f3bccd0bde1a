// `cond`. Its derivatives are branches on the same predicate, so nothing of the side that was not
// taken reaches them, not even a NaN.

#include "compile/control/primitives.hpp"
#include "compile/control/traced_body.hpp"
#include "dispatch/dispatch.hpp"
#include "ops/kit/rules.hpp"
#include "plait/control.hpp"
#include "plait/elementwise.hpp"
#include "primitives/fused_matmul.hpp"
#include "primitives/matmul.hpp"
#include "primitives/row_map.hpp"
#include "primitives/rows.hpp"

namespace plait {
namespace detail::compiler {
namespace {

/// The elements that a side may touch and still be run without need. On a GPU that takes about as
/// long as a wait for the predicate, and on the CPU it lets a loop around be one kernel.
constexpr std::int64_t cheap_on_gpu = 1 << 23;
constexpr std::int64_t cheap_on_host = 1 << 10;
/// A product's multiplications that take as long as an element.
constexpr std::int64_t multiplications_per_element = 32;

/// One side of a branch, with an operand for each of its variables.
struct BranchSide {
  std::shared_ptr<const TracedBody> body;
  Tensors operands;
};
/// For true, and then for false.
using BranchSides = std::array<BranchSide, 2>;

/// Its inputs are the predicate, and then those of each side's body.
struct BranchStep final : RecordedStep<BranchStep> {
  explicit BranchStep(const BranchSides& sides)
      : RecordedStep("cond"), bodies{sides[0].body, sides[1].body} {}

  std::size_t first_input(std::size_t side) const {
    return side == 0 ? 1 : 1 + bodies[0]->input_count();
  }

  std::array<std::shared_ptr<const TracedBody>, 2> bodies;
};

/// Whether running the subplan needlessly is cheap, and can neither fail nor be noticed.
bool is_harmless(const Schedule& subplan, Device device) {
  std::int64_t work = 0;
  for (const Step& step : subplan.steps) {
    const auto* reduce = step.as<Reduce>();
    std::int64_t count = reduce != nullptr ? element_count(reduce->prologue.shape) : 0;
    for_each_view(step, [&](const BufferView& view, bool /*is_written*/) {
      count = std::max(count, view.count());
    });
    if (step.as<Matmul>() != nullptr || step.as<FusedMatmul>() != nullptr) {
      count += step.outputs[0].count() / multiplications_per_element * step.inputs[0].shape.back();
    } else if (reduce == nullptr && step.as<Map>() == nullptr && step.as<RowMap>() == nullptr &&
               step.as<Scan>() == nullptr && step.as<Sort>() == nullptr) {
      return false;
    }
    work += count;
  }
  return work <= (Runtime::of(device).is_host() ? cheap_on_host : cheap_on_gpu);
}

Tensors dispatch_branch(const Tensor& predicate, const BranchSides& sides) {
  const auto scope = no_grad();
  std::array<Schedule, 2> subplans;
  std::array<Tensors, 2> operands;
  for (const std::size_t side : {0, 1}) {
    const TracedBody& body = *sides[side].body;
    subplans[side] = body.subplan();
    Tensors captured = body.captured();
    hoist_transfers(subplans[side], captured, predicate.device(), "cond");
    copy_written_inputs(subplans[side], 0, "cond");
    const Flags is_used = prune(subplans[side], 0);
    for (std::size_t i = 0; i < sides[side].operands.size(); ++i) {
      if (is_used[i]) operands[side].push_back(sides[side].operands[i].contiguous());
    }
    operands[side] =
        chained(operands[side],
                flagged(captured, part_of(is_used, sides[side].operands.size(), captured.size())));
    for (const Tensor& x : chained(operands[side], body.results()))
      require_one_device(predicate, x, "cond");
  }

  Tensors outputs(subplans[0].results.size());
  if (is_harmless(subplans[0], predicate.device()) &&
      is_harmless(subplans[1], predicate.device())) {
    const Tensors if_true = call(subplans[0], operands[0], "cond");
    const Tensors if_false = call(subplans[1], operands[1], "cond");
    for (std::size_t i = 0; i < outputs.size(); ++i)
      outputs[i] = where(predicate, if_true[i], if_false[i]);
  } else if (!outputs.empty()) {
    const Tensors inputs = chained(Tensors{predicate}, operands[0], operands[1]);
    dispatch(Branch("cond", std::move(subplans[0]), std::move(subplans[1])), no_rules,
             inputs_of(inputs), outputs);
  }
  return outputs;
}

Tensors run_branch(const Tensor& predicate, const BranchSides& sides);

/// Runs the branch whose sides are a recorded one's followed by `more(side, arguments)`, which has
/// an argument for each defined tensor of `incoming[side]`, and gives a derivative like each of
/// `models`, or none. A result is undefined if it is on both sides.
Tensors run_derived(const Node& node, const std::array<Tensors, 2>& incoming,
                    const std::vector<Array>& models,
                    const std::function<Tensors(std::size_t, const Tensors&)>& more) {
  const auto& step = node.primitive<BranchStep>();
  const Tensor predicate = node.input(0);
  Flags is_present(models.size(), false);
  BranchSides sides;
  for (const std::size_t side : {0, 1}) {
    const TracedBody& body = *step.bodies[side];
    Variables variables = body.variables();
    Tensors& operands = sides[side].operands;
    // For the captured inputs, this only checks for writes.
    for (std::size_t i = 0; i < body.saved_count(); ++i)
      operands.push_back(node.input(step.first_input(side) + i));
    operands.resize(variables.size());
    Tensors arguments;
    for (const Tensor& x : incoming[side]) {
      arguments.push_back(x.defined() ? variables.emplace_back(x).tensor() : Tensor());
      if (x.defined()) operands.push_back(x);
    }
    sides[side].body = body.derive(std::move(variables), [&] {
      Tensors found = more(side, arguments);
      for (std::size_t i = 0; i < found.size(); ++i) {
        is_present[i] = is_present[i] || found[i].defined();
        found[i] = or_zeros_like(found[i], models[i], predicate.device());
      }
      return found;
    });
  }
  Tensors results = run_branch(predicate, sides);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!is_present[i]) results[i] = {};
  }
  return results;
}

const struct BranchRules final : Rules {
  void save(Node& node) const override {
    const auto& step = node.primitive<BranchStep>();
    node.save_input(0);
    for (const std::size_t side : {0, 1}) {
      for (std::size_t i = 0; i < step.bodies[side]->saved_count(); ++i)
        node.save_input(step.first_input(side) + i);
    }
  }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const auto& step = node.primitive<BranchStep>();
    // Both sides may have a tensor as an input. The first with its history gets the whole gradient.
    std::map<std::pair<const Node*, std::size_t>, std::size_t> places;
    std::vector<std::size_t> takers;
    std::vector<Array> models;
    const auto key_of = [&](std::size_t i) {
      return std::pair(node.edges()[i].node.get(), node.edges()[i].output);
    };
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (!wanted[i] || !places.emplace(key_of(i), takers.size()).second) continue;
      takers.push_back(i);
      models.push_back(node.input_spec(i));
    }
    Tensors found = run_derived(
        node, {cotangents, cotangents}, models, [&](std::size_t side, const Tensors& arguments) {
          const std::size_t first = step.first_input(side);
          const Tensors terms = step.bodies[side]->pull_back(
              arguments, part_of(wanted, first, step.bodies[side]->input_count()));
          Tensors totals(takers.size());
          for (std::size_t i = 0; i < terms.size(); ++i) {
            if (!terms[i].defined()) continue;
            Tensor& total = totals[places.at(key_of(first + i))];
            total = add_defined(total, terms[i]);
          }
          return totals;
        });
    Tensors gradients(wanted.size());
    for (std::size_t i = 0; i < takers.size(); ++i) gradients[takers[i]] = std::move(found[i]);
    return gradients;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const auto& step = node.primitive<BranchStep>();
    const auto own = [&](std::size_t side) {
      return part_of(tangents, step.first_input(side), step.bodies[side]->input_count());
    };
    std::vector<Array> models;
    models.reserve(node.output_count());
    for (std::size_t i = 0; i < node.output_count(); ++i) models.push_back(node.output_spec(i));
    return run_derived(node, {own(0), own(1)}, models,
                       [&](std::size_t side, const Tensors& arguments) {
                         return step.bodies[side]->push_forward(arguments);
                       });
  }
} branch_rules;

Tensors run_branch(const Tensor& predicate, const BranchSides& sides) {
  Tensors outputs = dispatch_branch(predicate, sides);
  const Tensors inputs = chained(Tensors{predicate}, sides[0].body->inputs_for(sides[0].operands),
                                 sides[1].body->inputs_for(sides[1].operands));
  if (is_tracked(inputs_of(inputs)))
    record(BranchStep(sides), branch_rules, inputs_of(inputs), outputs);
  return outputs;
}

}  // namespace
}  // namespace detail::compiler

Tensors cond(const Tensor& predicate, const Function& if_true, const Function& if_false,
             const Tensors& operands) {
  using namespace detail::compiler;
  const Tensor flag = as_predicate(predicate, "cond", "the predicate");
  BranchSides sides;
  for (const std::size_t side : {0, 1})
    sides[side].body = TracedBody::of(side == 0 ? if_true : if_false, operands, 0,
                                      TracedBody::HostReads::lifted, "cond");
  const Tensors& first = sides[0].body->results();
  const Tensors& second = sides[1].body->results();
  if (first.size() != second.size())
    detail::fail<ValueError>("cond", "if_true returns ", first.size(), " tensors, but if_false ",
                             second.size());
  for (std::size_t i = 0; i < first.size(); ++i)
    detail::check_like(second[i], first[i], "cond",
                       detail::text("tensor ", i, " of if_false's results").c_str());
  for (BranchSide& side : sides) {
    side.operands = operands;
    for (const Tensor& words : side.body->take_host_words(1))
      side.operands.push_back(words.flatten());
  }
  return run_branch(flag, sides);
}

Tensor cond(const Tensor& predicate, const UnaryFunction& if_true, const UnaryFunction& if_false,
            const Tensor& operand) {
  const auto over_list = [](const UnaryFunction& f) {
    return Function([&f](const Tensors& x) { return Tensors{f(x[0])}; });
  };
  return cond(predicate, over_list(if_true), over_list(if_false), Tensors{operand})[0];
}

}  // namespace plait
