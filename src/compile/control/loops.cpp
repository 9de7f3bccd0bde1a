// Loops on the tape. A loop keeps only its carry at each step. Its gradient is a loop the other way
// that computes each step again and pulls back through it, and its tangent a loop the same way.
// Both are recorded as this one is, so they differentiate again.

#include "compile/control/loops.hpp"

#include "dispatch/dispatch.hpp"
#include "ops/kit/map_call.hpp"
#include "ops/kit/rules.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"

namespace plait::detail::compiler {
namespace {

/// Its inputs are the body's. Its outputs are the loop's and then, for a scan, the carry before
/// each step.
struct LoopStep final : RecordedStep<LoopStep> {
  LoopStep(std::shared_ptr<const TracedBody> traced, const LoopForm& how)
      : RecordedStep(traced->function()), body(std::move(traced)), form(how) {}

  std::shared_ptr<const TracedBody> body;
  LoopForm form;
};

/// The variables of one section of a derived loop, with their operands.
struct Section {
  void add(Variable variable, Tensor operand) {
    variables.push_back(std::move(variable));
    operands.push_back(std::move(operand));
  }
  /// Adds a new variable, and returns it as an argument.
  Tensor add_new(const Tensor& model, const Tensor& operand) {
    add(Variable(model), operand);
    return variables.back().tensor();
  }

  Variables variables;
  Tensors operands;
};

/// A loop that is being derived from a recorded one. It starts with that one's sliced and shared
/// variables.
struct DerivedLoop {
  explicit DerivedLoop(const Node& node)
      : step(node.primitive<LoopStep>()), body(*step.body), form(step.form) {
    for (std::size_t i = form.carried; i < body.saved_count(); ++i) {
      const Tensor operand = node.input(i);  // For a captured one, this only checks for writes.
      if (i < body.variables().size()) section_of(i).add(body.variables()[i], operand);
    }
  }

  Section& section_of(std::size_t input) {
    return input < form.carried ? carried : input < form.carried + form.sliced ? sliced : shared;
  }

  std::shared_ptr<const TracedBody> trace(const std::function<Tensors()>& more) const {
    return body.derive(chained(carried.variables, sliced.variables, shared.variables), more);
  }

  Tensors run(const std::shared_ptr<const TracedBody>& derived, bool reverse) const {
    return run_loop(
        derived,
        {carried.operands.size(), sliced.operands.size(), form.length, reverse, form.device},
        chained(carried.operands, sliced.operands, shared.operands));
  }

  const LoopStep& step;
  const TracedBody& body;
  const LoopForm& form;
  Section carried;
  Section sliced;
  Section shared;
};

/// Flags the carries that have a derivative, and returns whether any was not flagged.
bool activate(Flags& active, const Tensors& derivatives) {
  const Flags before = active;
  for (std::size_t i = 0; i < active.size(); ++i) active[i] = active[i] || derivatives[i].defined();
  return active != before;
}

/// The derivatives that the flags ask for, taken in order from `next`.
void take_flagged(Tensors& derivatives, const Flags& flags, Tensors::const_iterator& next) {
  for (std::size_t i = 0; i < flags.size(); ++i) {
    if (flags[i]) derivatives[i] = *next++;
  }
}

// Only the *active* carries have a derivative to carry, since a zero in place of an absent one
// would turn an infinite factor into NaN. A step may activate more, and is then traced again.

std::optional<Tensors> try_pull_back(const Node& node, const Tensors& cotangents,
                                     const Flags& wanted, Flags& active) {
  DerivedLoop loop(node);
  const TracedBody& body = loop.body;
  const LoopForm& form = loop.form;
  const std::size_t results = body.results().size();
  Tensors incoming(cotangents.size());
  for (std::size_t i = 0; i < cotangents.size(); ++i) {
    if (i >= results) loop.sliced.add(body.variables()[i - results], node.output(i));
    if (i < form.carried && active[i]) {
      const Tensor last = or_zeros_like(cotangents[i], node.output_spec(i), form.device);
      incoming[i] = loop.carried.add_new(last, last);
    } else if (i >= form.carried && cotangents[i].defined()) {
      incoming[i] = loop.sliced.add_new(slice_model(cotangents[i]), cotangents[i]);
    }
  }
  // The gradients of what all steps share are summed in the carry, and the others are stacked.
  Flags is_summed(wanted.size(), false);
  Flags is_stacked(wanted.size(), false);
  Tensors totals(wanted.size());
  for (std::size_t i = form.carried + form.sliced; i < wanted.size(); ++i) {
    if (!wanted[i]) continue;
    is_summed[i] = true;
    const Tensor zeros = broadcast_zeros(node.input_spec(i).shape,
                                         compute_type(node.input_spec(i).dtype), form.device);
    totals[i] = loop.carried.add_new(zeros, zeros);
  }

  bool is_settled = false;
  const auto derived = loop.trace([&] {
    Flags varies = wanted;
    std::fill_n(varies.begin(), form.carried, true);
    Tensors found = body.pull_back(part_of(incoming, 0, results), varies);
    for (std::size_t i = results; i < incoming.size(); ++i)
      found[i - results] = add_defined(found[i - results], incoming[i]);
    is_settled = !activate(active, found);
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (i < form.carried && active[i])
        found[i] = or_zeros_like(found[i], node.input_spec(i), form.device);
      if (is_summed[i]) found[i] = add_defined(totals[i], found[i]);
      is_stacked[i] = i >= form.carried && !is_summed[i] && found[i].defined();
    }
    return chained(flagged(part_of(found, 0, form.carried), active), flagged(found, is_summed),
                   flagged(found, is_stacked));
  });
  if (!is_settled) return std::nullopt;

  const Tensors outputs = loop.run(derived, !form.reverse);
  Tensors gradients(wanted.size());
  auto next = outputs.cbegin();
  for (const Flags* flags : {&active, &is_summed, &is_stacked})
    take_flagged(gradients, *flags, next);
  return gradients;
}

std::optional<Tensors> try_push_forward(const Node& node, const Tensors& tangents, Flags& active) {
  DerivedLoop loop(node);
  const TracedBody& body = loop.body;
  const LoopForm& form = loop.form;
  for (std::size_t i = 0; i < form.carried; ++i)
    loop.carried.add(body.variables()[i], node.input(i));
  Tensors incoming(tangents.size());
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (i < form.carried ? !active[i] : !tangents[i].defined()) continue;
    const Tensor given = or_zeros_like(tangents[i], node.input_spec(i), form.device);
    Section& section = loop.section_of(i);
    incoming[i] = section.add_new(&section == &loop.sliced ? slice_model(given) : given, given);
  }

  bool is_settled = false;
  Flags is_stacked(node.output_count(), false);
  const auto derived = loop.trace([&] {
    Tensors found = body.push_forward(incoming);
    is_settled = !activate(active, found);
    if (form.length) found = chained(found, part_of(incoming, 0, form.carried));
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (i < form.carried && active[i])
        found[i] = or_zeros_like(found[i], node.output_spec(i), form.device);
      is_stacked[i] = i >= form.carried && found[i].defined();
    }
    return chained(part_of(body.results(), 0, form.carried),
                   flagged(part_of(found, 0, form.carried), active), flagged(found, is_stacked));
  });
  if (!is_settled) return std::nullopt;

  const Tensors outputs = loop.run(derived, form.reverse);
  Tensors results(node.output_count());
  auto next = outputs.cbegin() + static_cast<std::ptrdiff_t>(form.carried);
  for (const Flags* flags : {&active, &is_stacked}) take_flagged(results, *flags, next);
  return results;
}

const struct LoopRules final : Rules {
  void save(Node& node) const override {
    const TracedBody& body = *node.primitive<LoopStep>().body;
    for (std::size_t i = 0; i < body.saved_count(); ++i) node.save_input(i);
    for (std::size_t i = body.results().size(); i < node.output_count(); ++i) node.save_output(i);
  }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const auto& step = node.primitive<LoopStep>();
    if (!step.form.length) {
      fail<ValueError>(step.function(),
                       "has no reverse-mode derivative, since it keeps no steps; use scan, or jvp");
    }
    Flags active = defined_flags(part_of(cotangents, 0, step.form.carried));
    while (true) {
      if (std::optional<Tensors> gradients = try_pull_back(node, cotangents, wanted, active))
        return *std::move(gradients);
    }
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    Flags active = defined_flags(part_of(tangents, 0, node.primitive<LoopStep>().form.carried));
    while (true) {
      if (std::optional<Tensors> results = try_push_forward(node, tangents, active))
        return *std::move(results);
    }
  }
} loop_rules;

/// x, or a copy of it, whose entries along the first axis are each contiguous.
Tensor with_contiguous_slices(const Tensor& x) {
  if (x.size() == 0 || array_of(x).entry(0).is_contiguous()) return x;
  if (array_of(x).strides[0] != 0) return x.contiguous();
  return broadcast_to(tensor_of(array_of(x).with_layout(array_of(x).entry(0))).contiguous(),
                      x.shape());
}

/// Runs or traces the primitive. With `saves_carry`, the carry before each step is stacked too.
Tensors dispatch_loop(const TracedBody& body, LoopForm form, Tensors operands, bool saves_carry) {
  const auto scope = no_grad();
  Schedule subplan = body.subplan();
  Tensors captured = body.captured();
  hoist_transfers(subplan, captured, form.device, body.function());
  copy_written_inputs(subplan, form.carried, body.function());
  for (std::size_t i = 0; saves_carry && i < form.carried; ++i) {
    const Step copy = copy_to_result(subplan, subplan.inputs[i], body.function());
    subplan.results.push_back(copy.outputs[0]);
    subplan.steps.insert(subplan.steps.begin(), copy);
  }
  const Flags is_used = prune(subplan, form.carried);
  for (std::size_t i = form.carried; i < operands.size(); ++i) {
    if (is_used[i])
      operands[i] = i < form.carried + form.sliced ? with_contiguous_slices(operands[i])
                                                   : operands[i].contiguous();
  }
  operands = flagged(chained(operands, captured), is_used);
  form.sliced = std::ranges::count(part_of(is_used, form.carried, form.sliced), true);
  for (const Tensor& x : chained(operands, body.results())) {
    if (x.device() != form.device) refuse_two_devices(form.device, x.device(), body.function());
  }
  Tensors outputs(subplan.results.size());
  if (!outputs.empty())
    dispatch(Iteration(body.function(), std::move(subplan), form), no_rules, inputs_of(operands),
             outputs);
  return outputs;
}

}  // namespace

Tensors run_loop(const std::shared_ptr<const TracedBody>& body, const LoopForm& form,
                 Tensors operands) {
  const Tensors inputs = body->inputs_for(operands);
  const bool is_recorded = is_tracked(inputs_of(inputs));
  Tensors outputs = dispatch_loop(*body, form, std::move(operands), is_recorded && form.length);
  if (is_recorded) record(LoopStep(body, form), loop_rules, inputs_of(inputs), outputs);
  outputs.resize(body->results().size());
  return outputs;
}

Tensor slice_model(const Tensor& x) {
  return tensor_of({Layout::row_major(sublist(x.shape(), 1)), x.dtype(),
                    std::make_shared<Storage>(array_of(x).runtime())});
}

}  // namespace plait::detail::compiler
