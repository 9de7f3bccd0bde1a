// Running and differentiating `Map` and `Reduce`.

#include "ops/kit/map_call.hpp"

#include "ops/kit/formula.hpp"
#include "ops/kit/gradient_type.hpp"
#include "ops/kit/rules.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"

namespace plait::detail {
namespace {

/// The axes of `full` along which `shape` was broadcast.
AxisSet broadcast_axes(const Shape& shape, const Shape& full) {
  AxisSet axes;
  const std::size_t added = full.size() - shape.size();
  for (std::size_t axis = 0; axis < full.size(); ++axis) {
    if (axis < added || shape[axis - added] != full[axis]) axes.insert(axis);
  }
  return axes;
}

/// A derivative of a recorded map, with the saved inputs and the incoming derivatives that it
/// reads.
class DerivativeCall {
 public:
  DerivativeCall(const Derivative* derivative, const Map& map, const Node& node,
                 const Tensors& incoming)
      : derivative_(*derivative), map_(map) {
    const std::size_t input_count = node.edges().size();
    for (const std::size_t source : derivative_.sources) {
      operands_.push_back(source < input_count ? node.input(source)
                                               : incoming[source - input_count]);
    }
    map_.program = derivative_.program;
    map_.device = device_of_defined(incoming);
  }

  bool is_zero() const { return derivative_.targets.empty(); }
  MapCall call() const { return {map_, inputs_of(operands_)}; }

  /// Stores each output in `results`, at its target.
  void run(Tensors& results) const {
    if (is_zero()) return;
    const Program& program = *map_.program;
    // The derivative of a sum only hands its incoming derivative on.
    const bool passes_inputs_on = program.instructions.size() == operands_.size();
    const Tensors outputs = passes_inputs_on ? Tensors() : call().run_all();
    for (std::size_t i = 0; i < program.outputs.size(); ++i) {
      results[derivative_.targets[i]] =
          passes_inputs_on ? broadcast_to(operands_[program.outputs[i].value], map_.shape)
                           : outputs[i];
    }
  }

 private:
  const Derivative& derivative_;
  Map map_;
  Tensors operands_;
};

void save_for_derivatives(const Map& map, Node& node) {
  const Flags all_outputs(map.program->outputs.size(), true);
  for (const std::size_t source :
       reverse_derivative(*map.program, all_outputs, node.tracked_inputs())->sources) {
    if (source < node.edges().size()) node.save_input(source);
  }
}

/// The cotangents need only broadcast to the map's shape.
Tensors map_vjp(const Map& map, const Node& node, const Tensors& cotangents, const Flags& wanted) {
  const Flags given = defined_flags(cotangents);
  Tensors gradients(wanted.size());

  // A broadcast input's gradient is summed as it is computed; the rest share one kernel.
  Flags stored = wanted;
  Flags unrounded(wanted.size(), false);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const Array& input = node.input_spec(i);
    if (!wanted[i]) continue;
    const DType dtype = gradient_type(node.edges()[i].node.get(), input.dtype);
    unrounded[i] = dtype != input.dtype;
    if (input.count() == element_count(map.shape) || dtype.is_complex()) continue;
    stored[i] = false;
    Flags only(wanted.size(), false);
    only[i] = true;
    const DerivativeCall terms(reverse_derivative(*map.program, given, only, true), map, node,
                               cotangents);
    if (terms.is_zero()) continue;
    const AxisSet axes = broadcast_axes(input.shape, map.shape);
    gradients[i] = terms.call().reduce(Combine::add, axes, true, dtype).reshape(input.shape);
  }
  DerivativeCall(reverse_derivative(*map.program, given, stored, unrounded), map, node, cotangents)
      .run(gradients);

  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (!wanted[i]) continue;
    const Array& input = node.input_spec(i);
    gradients[i] = gradients[i].defined()
                       ? sum_to_shape(gradients[i], input.shape)
                       : broadcast_zeros(input.shape, input.dtype, device_of_defined(cotangents));
  }
  return gradients;
}

Tensors map_jvp(const Map& map, const Node& node, const Tensors& tangents) {
  Tensors results(map.program->outputs.size());
  DerivativeCall(forward_derivative(*map.program, defined_flags(tangents)), map, node, tangents)
      .run(results);
  return results;
}

const struct MapRules final : Rules {
  void save(Node& node) const override { save_for_derivatives(node.primitive<Map>(), node); }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    if (!wanted.empty() && wanted[0] && is_float_cast(node)) {
      const Tensor& cotangent = cotangents[0];
      if (cotangent.dtype() == node.input_spec(0).dtype) return {cotangent};
      return {cotangent.astype(gradient_spec(node, 0).dtype, {.copy = false})};
    }
    return map_vjp(node.primitive<Map>(), node, cotangents, wanted);
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    return map_jvp(node.primitive<Map>(), node, tangents);
  }
} map_rules;

/// For sums and extremes. A product that needs a gradient is composed of multiplications instead.
const struct ReduceRules final : Rules {
  void save(Node& node) const override {
    const auto& reduce = node.primitive<Reduce>();
    save_for_derivatives(reduce.prologue, node);
    if (reduce.combine == Combine::add) return;
    node.save_inputs();
    node.save_outputs();
  }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const auto& reduce = node.primitive<Reduce>();
    if (reduce.combine == Combine::multiply) return Rules::vjp(node, cotangents, wanted);
    Tensor cotangent =
        cotangents[0].reshape(reduced_shape(reduce.prologue.shape, reduce.axes, true));
    if (reduce.combine != Combine::add) cotangent = share_among_extremes(node, cotangent);
    cotangent = cotangent.astype(reduce.prologue.program->outputs[0].dtype, {.copy = false});
    return map_vjp(reduce.prologue, node, {cotangent}, wanted);
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    static const Formula widened("jvp", [](Value x) { return widen(x); });
    const auto& reduce = node.primitive<Reduce>();
    if (reduce.combine == Combine::multiply) return Rules::jvp(node, tangents);
    const DerivativeCall derivative(
        forward_derivative(*reduce.prologue.program, defined_flags(tangents)), reduce.prologue,
        node, tangents);
    if (derivative.is_zero()) return {Tensor()};
    if (reduce.combine == Combine::add) {
      return {derivative.call().reduce(Combine::add, reduce.axes, reduce.keepdims, reduce.dtype)};
    }
    const Tensor terms = share_among_extremes(node, derivative.call().run());
    return {widened.bind(terms).reduce(Combine::add, reduce.axes, reduce.keepdims, reduce.dtype)};
  }

  /// `cotangent` split evenly among the elements that are the result, and zero elsewhere.
  static Tensor share_among_extremes(const Node& node, const Tensor& cotangent) {
    static const Formula is_hit("max", [](Value x, Value best) { return (x == best) | isnan(x); });
    static const Formula as_count("max", [](Value hit) { return convert(hit, int64); });
    static const Formula share("max", [](Value hit, Value amount, Value count) {
      return where(hit, widen(amount) / count, 0);
    });
    const auto& reduce = node.primitive<Reduce>();
    Tensors inputs;
    for (std::size_t i = 0; i < node.edges().size(); ++i) inputs.push_back(node.input(i).detach());
    const Tensor values = reduce.prologue.program->is_identity()
                              ? inputs[0]
                              : MapCall{reduce.prologue, inputs_of(inputs)}.run();
    const Tensor hits =
        is_hit(values, node.output(0).reshape(reduced_shape(values.shape(), reduce.axes, true)));
    return share(hits, cotangent, as_count.bind(hits).reduce(Combine::add, reduce.axes, true));
  }
} reduce_rules;

}  // namespace

MapCall& MapCall::over(const Shape& shape, Device device) {
  if (!broadcasts_to(map.shape, shape)) {
    fail<ValueError>(map.function(), "the shape ", map.shape, " does not broadcast to ", shape);
  }
  map.shape = shape;
  if (inputs.empty()) map.device = device;
  return *this;
}

Tensor MapCall::run() const { return dispatch(map, map_rules, inputs); }

const Rules& rules_of_map() { return map_rules; }

Tensors MapCall::run_all() const {
  Tensors outputs(map.program->outputs.size());
  dispatch(map, map_rules, inputs, outputs);
  return outputs;
}

void MapCall::run_into(std::span<const Tensor> destinations) const {
  dispatch_into(map, inputs, destinations);
}

Tensor MapCall::reduce(Combine combine, AxisSet axes, bool keepdims,
                       std::optional<DType> dtype) const {
  const DType terms = map.program->outputs[0].dtype;
  if (!terms.is_complex()) {
    return dispatch(Reduce(map, combine, axes, keepdims, dtype.value_or(terms)), reduce_rules,
                    inputs);
  }
  if (combine != Combine::add) fail<TypeError>(map.function(), "not defined for ", terms);
  static const Formula real_part("sum", [](Value z) { return real(z); });
  static const Formula imaginary_part("sum", [](Value z) { return imag(z); });
  static const Formula from_parts("sum", [](Value x, Value y) { return make_complex(x, y); });
  const Tensor z = map.program->is_identity() ? broadcast_to(*inputs[0], map.shape) : run();
  return from_parts(real_part.bind(z).reduce(combine, axes, keepdims),
                    imaginary_part.bind(z).reduce(combine, axes, keepdims));
}

Tensor sum_to_shape(const Tensor& x, const Shape& shape) {
  static const Formula widened("sum", [](Value term) { return widen(term); });
  if (x.shape() == shape) return x;
  if (x.size() == element_count(shape)) return x.reshape(shape);
  const AxisSet axes = broadcast_axes(shape, x.shape());
  return widened.bind(x).reduce(Combine::add, axes, true, x.dtype()).reshape(shape);
}

Tensor broadcast_zeros(const Shape& shape, DType dtype, Device device) {
  return broadcast_to(zeros({}, {.dtype = dtype, .device = device}), shape);
}

Tensors or_zeros(const Node& node, Tensors tangents) {
  const Device device = device_of_defined(tangents);
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    const Array& input = node.input_spec(i);
    if (!tangents[i].defined()) tangents[i] = broadcast_zeros(input.shape, input.dtype, device);
  }
  return tangents;
}

}  // namespace plait::detail
