// Splices the programs of fusion groups into one.

#include "compile/passes/fusion_group.hpp"
#include "core/dtype.hpp"
#include "ir/builder.hpp"
#include "primitives/reduce.hpp"

namespace plait::detail::compiler {
namespace {

/// Gives the group this code, without the inputs and scalars that it does not read.
void set_code(FusionGroup& group, Code code) {
  std::vector<Port> inputs;
  for (const int kept : drop_unused_inputs(code)) inputs.push_back(group.inputs[kept]);
  ScalarBits scalars;
  for (Instruction& instruction : code.instructions) {
    if (instruction.op != Op::scalar) continue;
    scalars.push_back(group.scalars[instruction.immediate]);
    instruction.immediate = scalars.size() - 1;
  }
  code.scalar_count = static_cast<int>(scalars.size());
  group.inputs = std::move(inputs);
  group.scalars = scalars;
  group.program = Program::intern(std::move(code));
}

/// The value as a later step would load it.
Value as_stored(const Value& value) {
  const Op op = value.builder().instruction(value).op;
  return op == Op::input || op == Op::cast ? value : cast(widen(value), value.dtype());
}

/// Writes the programs of groups one after another, over the inputs of them all.
class Splicer {
 public:
  Value input(const Port& port) {
    const auto at = std::ranges::find(ports, port) - ports.begin();
    if (at == std::ssize(ports)) {
      ports.push_back(port);
      values_.push_back(builder.input(port.view.dtype));
    }
    return values_[at];
  }

  /// The group's outputs.
  Values add(const FusionGroup& group, const Values& inputs) {
    const Values values = builder.splice(*group.program, inputs);
    for (int i = 0; i < group.program->scalar_count; ++i) scalars.push_back(group.scalars[i]);
    Values outputs;
    for (const Code::Output& output : group.program->outputs)
      outputs.push_back(values[output.value]);
    return outputs;
  }

  Values add(const FusionGroup& group) {
    Values inputs;
    for (const Port& port : group.inputs) inputs.push_back(input(port));
    return add(group, inputs);
  }

  void finish(FusionGroup& group, const Values& outputs) {
    group.inputs = ports;
    group.scalars = scalars;
    set_code(group, builder.finish(outputs));
  }

  Builder builder{"compile"};
  std::vector<Port> ports;
  ScalarBits scalars;

 private:
  Values values_;
};

}  // namespace

FusionGroup FusionGroup::with_outputs(const Flags& kept) const {
  FusionGroup result = *this;
  Code code = *program;
  code.outputs.clear();
  result.outputs.clear();
  for (std::size_t i = 0; i < kept.size(); ++i) {
    if (!kept[i]) continue;
    code.outputs.push_back(program->outputs[i]);
    result.outputs.push_back(outputs[i]);
  }
  set_code(result, without_dead_code(std::move(code)));
  return result;
}

std::optional<FusionGroup> FusionGroup::as_column_sum() const {
  const auto* reduce = origin.as<Reduce>();
  if (reduce == nullptr || reduce->combine != Combine::add || !reduce->dtype.is_floating())
    return std::nullopt;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && reduce->axes.contains(axis) == (axis + 1 == shape.size()))
      return std::nullopt;
  }
  FusionGroup result = *this;
  result.kind = Kind::rows;
  result.outputs[0].extent = Extent::column;
  Splicer splicer;
  splicer.finish(result, {convert(splicer.add(*this)[0], reduce->dtype)});
  return result;
}

std::optional<FusionGroup> FusionGroup::unrolled(std::int64_t most_terms) const {
  const auto* reduce = origin.as<Reduce>();
  const std::int64_t terms = reduced_count(shape, reduce->axes);
  if (terms > most_terms || !reduce->dtype.is_floating() || reduce->combine == Combine::multiply ||
      program->uses(Op::index))
    return std::nullopt;
  FusionGroup result = *this;
  result.kind = Kind::map;
  result.shape = reduced_shape(shape, reduce->axes, true);
  const auto at_term = [&](const BufferView& view, std::int64_t term) {
    Layout layout{result.shape, view.strides, view.offset};
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (!reduce->axes.contains(axis)) continue;
      layout.offset += term % shape[axis] * view.strides[axis];
      term /= shape[axis];
    }
    return Port{view.with_layout(layout)};
  };
  result.outputs = {at_term(outputs[0].view, 0)};
  Splicer splicer;
  Value total = splicer.builder.constant(identity_of(reduce->combine), compute_type(reduce->dtype));
  for (std::int64_t term = 0; term < terms; ++term) {
    Values values;
    for (const Port& input : inputs) values.push_back(splicer.input(at_term(input.view, term)));
    total = compute(opcode_of(reduce->combine),
                    {total, convert(splicer.add(*this, values)[0], total.dtype())});
  }
  splicer.finish(result, {cast(total, reduce->dtype)});
  return result;
}

std::optional<FusionGroup> join(const FusionGroup& first, const FusionGroup& second,
                                const FusionGroup& host, const std::vector<int>& links,
                                const Flags& kept) {
  Splicer splicer;
  if (host.kind == FusionGroup::Kind::product) splicer.input(host.inputs[0]);
  const Values made = splicer.add(first);
  Values inputs;
  for (std::size_t i = 0; i < links.size(); ++i) {
    if (links[i] < 0) {
      inputs.push_back(splicer.input(second.inputs[i]));
      continue;
    }
    const Extent from = first.outputs[links[i]].extent;
    const Extent to = second.inputs[i].extent;
    const Value value = as_stored(made[links[i]]);
    const bool spreads = from == Extent::row && to == Extent::element;
    if (from != to && !spreads) return std::nullopt;
    inputs.push_back(spreads ? convert(spread(value), value.dtype()) : value);
  }

  FusionGroup result = host;
  result.outputs = second.outputs;
  Values outputs = splicer.add(second, inputs);
  for (std::size_t i = 0; i < kept.size(); ++i) {
    if (!kept[i]) continue;
    result.outputs.push_back(first.outputs[i]);
    outputs.push_back(made[i]);
  }
  splicer.finish(result, outputs);
  result.origin.functions = first.origin.functions;
  for (const char* function : second.origin.functions) result.origin.add_function(function);
  return result;
}

}  // namespace plait::detail::compiler
