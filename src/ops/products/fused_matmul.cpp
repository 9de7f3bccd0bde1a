// Running `FusedMatmul`, and differentiating its dense sums.

#include "ops/products/fused_matmul.hpp"

#include "ops/kit/gradient_type.hpp"
#include "ops/products/matmul.hpp"

namespace plait::detail {
namespace {

const struct DenseSumRules final : Rules {
  void save(Node& node) const override { save_factors(node); }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const char* function = node.primitive().function();
    const Tensor cotangent = as_factor(node, cotangents[0]);
    Tensors result(wanted.size());
    if (wanted[0]) {
      result[0] = operand_gradient(cotangent, as_right_factor(node, node.input(1)).mT(),
                                   gradient_spec(node, 0), function);
    }
    if (wanted[1]) {
      result[1] = operand_gradient(as_factor(node, node.input(0)).mT(), cotangent,
                                   gradient_spec(node, 1), function);
    }
    return result;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const auto product = [&](const Tensor& a, const Tensor& b) {
      return multiply_matrices(as_factor(node, a), as_right_factor(node, b), Rounding::none,
                               node.primitive().function());
    };
    return {product_tangent(node, tangents, product)};
  }

  static Tensor as_factor(const Node& node, const Tensor& x) {
    return x.astype(gradient_product_type(node.input_spec(0).dtype), {.copy = false});
  }
  static Tensor as_right_factor(const Node& node, const Tensor& x) {
    return is_narrower(x.dtype(), node.input_spec(0).dtype) ? x : as_factor(node, x);
  }
} dense_rules;

Tensor stand_in_for_sums(const Array& a, const Array& b, const char* function) {
  Shape shape = sublist(a.shape, 0, -2);
  if (b.rank() > 2) shape = broadcast(shape, sublist(b.shape, 0, -2), function);
  shape.push_back(a.shape[a.rank() - 2]);
  shape.push_back(b.shape.back());
  return tensor_of({{shape, {}}, compute_type(a.dtype), nullptr});
}

}  // namespace

const Rules& dense_sum_rules() { return dense_rules; }

ProductCall::ProductCall(FusedMatmul::Form form, Tensors operands, const Rules& sum_rules,
                         const char* function)
    : form_(form),
      operands_(std::move(operands)),
      sum_rules_(sum_rules),
      function_(function),
      sums_(stand_in_for_sums(array_of(operands_[0]), array_of(operands_[1]), function)) {}

ProductCall::ProductCall(const Tensor& a, const Tensor& words, const PackedShape& shape,
                         const char* function)
    : form_(FusedMatmul::Form::packed),
      operands_{a, words},
      sum_rules_(no_rules),
      function_(function),
      sums_(tensor_of({{{a.shape(0), shape.out}, {}}, float32, nullptr})),
      packed_(shape) {}

Tensors ProductCall::run(const MapCall& epilogue, const Rules& rules) const {
  Map map(function_, *epilogue.map.program, sums_.shape());
  map.scalars = epilogue.map.scalars;
  FusedMatmul product(form_, map);
  product.packed = packed_;
  product.allows_tf32 = is_tf32_allowed();
  product.accumulates_fast = accumulates_fast;

  Inputs inputs = inputs_of(operands_);
  for (std::size_t i = 1; i < epilogue.inputs.size(); ++i) inputs.push_back(epilogue.inputs[i]);
  Tensors outputs(map.program->outputs.size());
  dispatch(product, rules, inputs, outputs);
  return outputs;
}

Tensor ProductCall::finish(MapCall epilogue) const {
  if (!is_tracked(inputs_of(operands_)) && !is_tracked(epilogue.inputs)) {
    return run(epilogue, no_rules)[0];
  }
  const Tensor sums = stored();
  epilogue.inputs[0] = &sums;
  return epilogue.run();
}

Tensor ProductCall::stored(std::optional<DType> dtype) const {
  const Program& store = cast_program(sums_.dtype(), dtype.value_or(sums_.dtype()));
  return run({Map(function_, store, sums_.shape()), {&sums_}}, sum_rules_)[0];
}

Tensor ProductCall::scaled(const Argument& by_row, const Argument& by_column,
                           const std::optional<Tensor>& bias, DType dtype) const {
  static const Formula formula(
      "scaled product", [](Value sums, Value row, Value column, Value offset, Value to) {
        const auto single = [](const Value& x) { return convert(x, float32); };
        const Value product = single(sums) * single(row) * single(column);
        return cast(offset.is_weak() ? product : product + single(offset), to.dtype());
      });
  return finish(formula.bind(sums_, by_row, by_column, or_else(bias, 0), dtype));
}

void check_scaled_dtype(DType dtype, const char* function) {
  if (dtype != float32 && dtype != float16 && dtype != bfloat16) {
    fail<TypeError>(function, "out_dtype must be float32, float16 or bfloat16, not ", dtype);
  }
}

}  // namespace plait::detail
