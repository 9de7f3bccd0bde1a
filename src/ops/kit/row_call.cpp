// Running and differentiating `RowMap`.

#include "ops/kit/row_call.hpp"

#include "ops/kit/gradient_type.hpp"
#include "ops/kit/rules.hpp"
#include "primitives/row_map.hpp"

namespace plait::detail {
namespace {

/// Equal outputs are one tensor, unless they are to be `apart` and nothing is recorded.
Tensors run(RowMap map, const Inputs& inputs, bool apart = false);

/// Whether two of the targets that are flagged get the same value.
bool repeats_among(const Derivative& derivative, const Flags& flagged) {
  const auto& outputs = derivative.program->outputs;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    for (std::size_t j = 0; j < i && flagged[derivative.targets[i]]; ++j) {
      if (flagged[derivative.targets[j]] && outputs[i].value == outputs[j].value) return true;
    }
  }
  return false;
}

/// Runs a derivative of a recorded row map, and returns its results by their targets, of which
/// those flagged in `summed` are columns.
Tensors run_derivative(const Derivative* derivative, const Node& node, const Tensors& incoming,
                       const Extents& incoming_extents, const Flags& summed, bool apart = false) {
  Tensors results(summed.size());
  if (derivative->targets.empty()) return results;
  RowMap map = node.primitive<RowMap>();
  const std::size_t first_incoming = node.edges().size();
  const std::size_t first_output = first_incoming + incoming.size();
  Tensors operands;
  Extents extents;
  for (const std::size_t source : derivative->sources) {
    if (source < first_incoming) {
      operands.push_back(node.input(source));
      extents.push_back(map.rows->inputs[source]);
    } else if (source < first_output) {
      operands.push_back(incoming[source - first_incoming]);
      const bool is_row = incoming_extents[source - first_incoming] == Extent::row;
      extents.push_back(is_row ? Extent::row : Extent::element);
    } else {
      operands.push_back(node.output(source - first_output));
      extents.push_back(map.rows->outputs[source - first_output]);
    }
  }
  Flags columns;
  for (const int target : derivative->targets) columns.push_back(summed[target]);
  map.rows = RowProgram::of(*derivative->program, extents, columns);
  map.read_back.reset();
  const Tensors outputs = run(map, inputs_of(operands), apart);
  for (std::size_t i = 0; i < outputs.size(); ++i) results[derivative->targets[i]] = outputs[i];
  return results;
}

/// Whether an input for each element is one row that all the rows share, as a weight is.
bool is_shared_row(const RowMap& map, const Shape& shape) {
  return element_count(shape) == map.width() && element_count(map.shape) != map.width() &&
         broadcasts_to(shape, map.shape_of(Extent::column));
}

const struct RowMapRules final : Rules {
  void save(Node& node) const override {
    const auto& map = node.primitive<RowMap>();
    const Program& program = *map.rows->program;
    const std::size_t first_output = program.inputs.size() + program.outputs.size();
    const Flags all_outputs(program.outputs.size(), true);
    const Derivative* derivative = reverse_derivative(program, all_outputs, node.tracked_inputs(),
                                                      Flags(program.inputs.size()), map.read_back);
    for (const std::size_t source : derivative->sources) {
      if (source < program.inputs.size()) node.save_input(source);
      if (source >= first_output) node.save_output(source - first_output);
    }
  }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    return vjp_to_keep(node, cotangents, wanted, Flags(wanted.size(), false));
  }

  /// Storing a gradient twice moves less memory than copying it.
  Tensors vjp_to_keep(const Node& node, const Tensors& cotangents, const Flags& wanted,
                      const Flags& kept) const override {
    const auto& map = node.primitive<RowMap>();
    Flags summed;
    // Other broadcast inputs' gradients are summed afterwards, and rounded only then.
    Flags unrounded;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      const Extent extent = map.rows->inputs[i];
      const Array& input = node.input_spec(i);
      summed.push_back(extent == Extent::element && is_shared_row(map, input.shape));
      unrounded.push_back(summed[i] ? gradient_spec(node, i).dtype != input.dtype
                                    : input.count() != element_count(map.shape_of(extent)));
    }
    const Derivative* derivative = reverse_derivative(*map.rows->program, defined_flags(cotangents),
                                                      wanted, unrounded, map.read_back);
    Tensors gradients = run_derivative(derivative, node, cotangents, map.rows->outputs, summed,
                                       repeats_among(*derivative, kept));
    const Device device = device_of_defined(cotangents);
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (!wanted[i]) continue;
      const Array& input = node.input_spec(i);
      const DType dtype = unrounded[i] ? gradient_spec(node, i).dtype : input.dtype;
      gradients[i] = gradients[i].defined()
                         ? sum_to_shape(gradients[i], input.shape).astype(dtype, {.copy = false})
                         : broadcast_zeros(input.shape, input.dtype, device);
    }
    return gradients;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const auto& map = node.primitive<RowMap>();
    const RowProgram& rows = *map.rows;
    Flags summed;
    for (const Extent extent : rows.outputs) summed.push_back(extent == Extent::column);
    return run_derivative(forward_derivative(*rows.program, defined_flags(tangents), map.read_back),
                          node, tangents, rows.inputs, summed);
  }
} row_map_rules;

Tensors run(RowMap map, const Inputs& inputs, bool apart) {
  if (apart && !is_tracked(inputs)) {
    Tensors outputs(map.rows->outputs.size());
    dispatch(map, row_map_rules, inputs, outputs);
    return outputs;
  }
  // What is recorded also stores its reductions, for the derivatives to read.
  const auto& [rows, places] = map.rows->rewritten(is_tracked(inputs));
  map.rows = rows;
  if (map.read_back) map.read_back = places[*map.read_back];
  Tensors computed(rows->outputs.size());
  dispatch(map, row_map_rules, inputs, computed);
  Tensors outputs;
  for (const int place : places) outputs.push_back(computed[place]);
  return outputs;
}

}  // namespace

Tensors map_rows(const MapCall& call, const RowOptions& options) {
  const Map& bound = call.map;
  Extents extents;
  for (const Tensor* input : call.inputs) {
    const bool is_row = std::ranges::find(options.per_row, input) != options.per_row.end();
    extents.push_back(is_row                       ? Extent::row
                      : input == options.positions ? Extent::position
                                                   : Extent::element);
  }
  RowMap map(bound.function(), *RowProgram::of(*bound.program, extents, options.summed),
             bound.shape,
             normalize_axis(options.axis, static_cast<int>(bound.shape.size()), bound.function()));
  map.scalars = bound.scalars;
  map.read_back = options.read_back;
  return run(map, call.inputs);
}

}  // namespace plait::detail
