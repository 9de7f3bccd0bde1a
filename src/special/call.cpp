#include "special/call.hpp"

#include "ops/kit/rules.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"

namespace plait::detail {

void Partials::save(Node& node) const { node.save_inputs(); }

Tensors Partials::at(const Node& node, std::size_t which) const {
  if (which < fixed_.size()) {
    fail<ValueError>(node.primitive().function(), "has no derivative in ", fixed_[which],
                     "; detach that argument");
  }
  Tensors inputs;
  for (std::size_t i = 0; i < node.edges().size(); ++i) {
    const Tensor input = node.input(i);
    inputs.push_back(input.astype(widest_float(input.device()), {.copy = false}));
  }
  return of_(inputs, which);
}

Tensors Partials::vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const {
  static const Formula chained("special", [](Value cotangent, Value partial, Value to) {
    return cast(cotangent * partial, to.dtype());
  });
  Tensors gradients(wanted.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (!wanted[i]) continue;
    const Tensors partials = at(node, i);
    const Array& input = node.input_spec(i);
    if (partials.size() == 1 && cotangents[0].shape() == input.shape) {
      gradients[i] = chained(cotangents[0], partials[0], input.dtype);
      continue;
    }
    Tensor total;
    for (std::size_t k = 0; k < partials.size(); ++k) {
      if (cotangents[k].defined()) total = add_defined(total, cotangents[k] * partials[k]);
    }
    gradients[i] = sum_to_shape(total, input.shape).astype(input.dtype, {.copy = false});
  }
  return gradients;
}

Tensors Partials::jvp(const Node& node, const Tensors& tangents) const {
  Tensors results(node.output_count());
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i].defined()) continue;
    const Tensors partials = at(node, i);
    for (std::size_t k = 0; k < partials.size(); ++k)
      results[k] = add_defined(results[k], tangents[i] * partials[k]);
  }
  for (std::size_t k = 0; k < results.size(); ++k) {
    results[k] = results[k].astype(node.output_spec(k).dtype, {.copy = false});
  }
  return results;
}

Tensors Partials::run(const MapCall& call) const {
  Tensors outputs(call.map.program->outputs.size());
  dispatch(call.map, *this, call.inputs, outputs);
  return outputs;
}

void ChainRule::save(Node& node) const { node.save_inputs(); }

Tensors ChainRule::vjp(const Node& node, const Tensors& cotangents, const Flags& /*wanted*/) const {
  return jvp(node, cotangents);
}

Tensors ChainRule::jvp(const Node& node, const Tensors& tangents) const {
  return {formula_(tangents[0], node.input(0), widest_float(tangents[0].device()))};
}

DType real_result(DType dtype, const char* function) {
  if (dtype.is_complex()) fail<TypeError>(function, "not defined for ", dtype);
  return dtype.is_integer() || dtype == bool_ ? float32 : dtype;
}

Widened::Widened(const char* function, std::initializer_list<Operand> operands) {
  const Tensor* leader = nullptr;
  for (const Operand& operand : operands) {
    const Tensor* x = operand.tensor();
    real_result(x != nullptr ? x->dtype() : operand.scalar().dtype(), function);
    if (x == nullptr) continue;
    dtype = leader != nullptr ? promote(dtype, x->dtype(), function) : x->dtype();
    leader = x;
  }
  if (leader == nullptr) fail<TypeError>(function, "one argument at least must be a tensor");
  dtype = real_result(dtype, function);
  const DType wide = widest_float(leader->device());
  for (const Operand& operand : operands) {
    tensors.push_back(
        operand.tensor() != nullptr
            ? operand.tensor()->astype(wide, {.copy = false})
            : full({}, operand.scalar(), {.dtype = wide, .device = leader->device()}));
  }
}

}  // namespace plait::detail
