// The batching rules of the primitives that run programs.

#include <utility>

#include "ir/builder.hpp"
#include "ops/kit/map_call.hpp"
#include "plait/manipulation.hpp"
#include "transforms/vmap/rules.hpp"

namespace plait::detail::batching {
namespace {

/// Whether computing it again for each example would cost more than reading it.
bool is_costly(Op op) { return op >= Op::sqrt || op == Op::pow; }

/// The instructions that are computed once for all the examples, and that other instructions or the
/// outputs read. The element's index is always among them, since it would count the examples too.
std::vector<int> hoisted_values(const Code& code, const BatchedCall& call) {
  struct State {
    bool varies = false;
    bool has_input = false;
    bool is_hoisted = false;
    bool is_read = false;
  };
  std::vector<State> states;
  for (const auto& [op, dtype, args, immediate] : code.instructions) {
    State state{op == Op::input && call.varies(immediate), op == Op::input, op == Op::index};
    const auto operands = std::span(args).first(info(op).arity);
    for (const int id : operands) {
      state.varies |= states[id].varies;
      state.has_input |= states[id].has_input;
      state.is_hoisted |= states[id].is_hoisted;
    }
    state.is_hoisted |= state.has_input && is_costly(op);
    // Storing would round a narrow float.
    state.is_hoisted &= !state.varies && !is_narrow_float(dtype);
    for (const int id : operands) states[id].is_read |= !state.is_hoisted;
    states.push_back(state);
  }
  for (const Code::Output& output : code.outputs) states[output.value].is_read = true;
  std::vector<int> values;
  for (int id = 0; id < std::ssize(states); ++id) {
    if (states[id].is_hoisted && states[id].is_read) values.push_back(id);
  }
  return values;
}

/// A map with the inputs that it owns.
struct BoundMap {
  /// Makes `code` the program, without what it does not use.
  void set_code(Code code) {
    code = without_dead_code(std::move(code));
    const Tensors all = std::exchange(inputs, {});
    for (const int used : drop_unused_inputs(code)) inputs.push_back(all[used]);
    map.program = Program::intern(std::move(code));
    if (inputs.empty() && !all.empty()) map.device = all[0].device();
  }

  Map map;
  Tensors inputs;
};

/// Computes some values of a map's program, which depend on no input that varies.
Tensors run_once(BoundMap shared, const std::vector<int>& values) {
  Code code = *shared.map.program;
  code.outputs.clear();
  for (const int id : values) code.outputs.push_back({code.instructions[id].dtype, id});
  shared.set_code(std::move(code));
  if (!shared.map.program->uses(Op::index)) {
    shared.map.shape = {};
    for (const Tensor& x : shared.inputs) broadcast_with(shared.map.shape, x.shape(), "vmap");
  }
  return MapCall{shared.map, inputs_of(shared.inputs)}.run_all();
}

/// The map over all the examples, after the work that they share.
BoundMap for_examples(const Map& map, const BatchedCall& call) {
  BoundMap bound{map, call.all_aligned(0, map.shape.size())};
  if (const std::vector<int> values = hoisted_values(*map.program, call); !values.empty()) {
    const Tensors stored = run_once(bound, values);
    Code code = *map.program;
    for (std::size_t i = 0; i < values.size(); ++i) {
      code.instructions[values[i]] = {
          .op = Op::input, .dtype = stored[i].dtype(), .immediate = code.inputs.size()};
      code.inputs.push_back(stored[i].dtype());
      bound.inputs.push_back(stored[i]);
    }
    bound.set_code(std::move(code));
  }
  bound.map.shape = joined({call.size}, map.shape);
  return bound;
}

/// `axes` of a shape that has gained a first axis.
AxisSet after_examples(AxisSet axes, std::size_t rank) {
  AxisSet moved;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (axes.contains(axis)) moved.insert(axis + 1);
  }
  return moved;
}

/// The code with these outputs stored unrounded.
const Program& with_wide_outputs(const Program& program, const Flags& is_wide) {
  Builder builder("vmap");
  Values inputs;
  for (const DType dtype : program.inputs) inputs.push_back(builder.input(dtype));
  const Values values = builder.splice(program, inputs);
  Values outputs;
  for (const Code::Output& output : program.outputs) {
    const Value& value = values[output.value];
    outputs.push_back(is_wide[outputs.size()] ? widen(value) : value);
  }
  return *Program::intern(builder.finish(outputs));
}

/// How a value depends on the inputs that vary.
enum class Dependence : std::uint8_t { zero, none, linear, other };

Dependence dependence_of(const Instruction& step, const std::vector<Dependence>& earlier) {
  using enum Dependence;
  if (step.op == Op::constant && step.immediate == 0) return zero;
  const auto arg = [&](int i) { return step.args[i] >= 0 ? earlier[step.args[i]] : none; };
  const auto is_shared = [&](int i) { return arg(i) <= none; };
  if (is_shared(0) && is_shared(1) && is_shared(2)) return none;
  const auto is_term = [&](int i) { return arg(i) == linear || arg(i) == zero; };
  const bool is_scaled = (is_term(0) && is_shared(1)) || (is_shared(0) && is_term(1));
  const auto linear_if = [&](bool holds) {
    return holds && step.dtype.is_inexact() ? linear : other;
  };
  switch (step.op) {
    case Op::convert:
    case Op::cast:
    case Op::negative:
    case Op::real:
    case Op::imag:
      return linear_if(is_term(0));
    case Op::add:
    case Op::subtract:
    case Op::make_complex:
      return linear_if(is_term(0) && is_term(1));
    case Op::multiply:
      return linear_if(is_scaled);
    case Op::mul_add:
      return linear_if(is_scaled && is_term(2));
    case Op::divide:
      return linear_if(is_term(0) && is_shared(1));
    case Op::where:
      return linear_if(is_shared(0) && is_term(1) && is_term(2));
    default:
      return other;
  }
}

}  // namespace

Tensors batch_rule(const Map& map, const BatchedCall& call) {
  const BoundMap bound = for_examples(map, call);
  return call.run_in_place(bound.map, bound.inputs);
}

Tensors batch_rule(const MapEach& each, const BatchedCall& call) {
  const std::size_t arity = each.program->inputs.size();
  const std::size_t results = each.program->outputs.size();
  Tensors outputs;
  for (auto inputs = call.inputs.begin(); inputs != call.inputs.end(); inputs += arity) {
    const BatchedCall group{
        call.size, {inputs, inputs + arity}, call.outputs.subspan(outputs.size(), results)};
    Map map(each.function(), *each.program, group.outputs[0].shape);
    map.scalars = each.scalars;
    std::ranges::move(batch_rule(map, group), std::back_inserter(outputs));
  }
  return outputs;
}

Tensors batch_rule(const Reduce& reduce, const BatchedCall& call) {
  const BoundMap terms = for_examples(reduce.prologue, call);
  const AxisSet axes = after_examples(reduce.axes, reduce.prologue.shape.size());
  return call.run(Reduce(terms.map, reduce.combine, axes, false, reduce.dtype), terms.inputs);
}

Tensors batch_rule(const RowMap& map, const BatchedCall& call) {
  RowMap batched = map;
  batched.shape = joined({call.size}, map.shape);
  ++batched.axis;
  const Tensors operands = call.all_aligned(0, map.shape.size());
  if (!map.rows->has_column_sums()) return call.run(batched, operands);

  // A column would be summed over the examples too, so its terms are stored.
  Flags is_column;
  for (const Extent extent : map.rows->outputs) is_column.push_back(extent == Extent::column);
  batched.rows = RowProgram::of(with_wide_outputs(*map.rows->program, is_column), map.rows->inputs);
  Tensors outputs = call.run(batched, operands);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!is_column[i]) continue;
    outputs[i] = sum_to_shape(outputs[i], joined({call.size}, map.shape_of(Extent::column)))
                     .astype(call.outputs[i].dtype, {.copy = false});
  }
  return outputs;
}

Tensors sum_rule(const Map& map, const BatchedCall& call) {
  const DType dtype = call.outputs[0].dtype;
  if (call.outputs.size() > 1 || !dtype.is_floating()) return {};
  Map terms = map;
  terms.program = &with_wide_outputs(*map.program, {true});
  return sum_rule(Reduce(terms, Combine::add, {}, false, dtype), call);
}

Tensors sum_rule(const Reduce& reduce, const BatchedCall& call) {
  if (reduce.combine != Combine::add) return {};
  const BoundMap terms = for_examples(reduce.prologue, call);
  AxisSet axes = after_examples(reduce.axes, reduce.prologue.shape.size());
  axes.insert(0);
  return call.run(Reduce(terms.map, Combine::add, axes, false, reduce.dtype), terms.inputs);
}

bool is_linear(const Code& code, const Flags& varies) {
  using enum Dependence;
  std::vector<Dependence> found;
  for (const Instruction& step : code.instructions) {
    const bool is_varying_input = step.op == Op::input && varies[step.immediate];
    found.push_back(!is_varying_input         ? dependence_of(step, found)
                    : step.dtype.is_inexact() ? linear
                                              : other);
  }
  return std::ranges::all_of(code.outputs, [&](const Code::Output& output) {
    return found[output.value] == linear || found[output.value] == zero;
  });
}

}  // namespace plait::detail::batching
