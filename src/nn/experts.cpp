// `expert_linear`, and the two primitives that are each other's derivatives.

#include "primitives/experts.hpp"

#include "ir/builder.hpp"
#include "nn/checks.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/kit/gradient_type.hpp"
#include "ops/kit/rules.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/nn.hpp"
#include "plait/operators.hpp"

namespace plait::detail {
namespace {

constexpr const char* experts_name = "expert_linear";

Tensor multiply(const Tensor& x, const Tensor& weight, const Tensor& ids,
                const std::optional<Tensor>& bias = {});
/// For each expert, the sum of its rows' outer products of y and x.
Tensor sum_outer_products(const Tensor& x, const Tensor& y, const Tensor& ids, std::int64_t experts,
                          DType dtype);

Tensor rows_of(const Tensor& table, const Tensor& ids) {
  return gather(table, select_on_axis(table, ids, 0, experts_name));
}

/// Adds the bias, if there is one, and rounds once.
const Program& bias_epilogue(DType dtype, const std::optional<Tensor>& bias) {
  if (!bias) return cast_program(compute_type(dtype), dtype);
  Builder builder(experts_name);
  const Value sums = builder.input(compute_type(dtype));
  const Value biased = sums + cast(builder.input(bias->dtype()), sums.dtype());
  return *Program::intern(builder.finish({cast(biased, dtype)}));
}

/// Both primitives are linear in each of their first two inputs, and have the ids third.
struct ExpertRules : Rules {
  void save(Node& node) const override {
    save_factors(node);
    node.save_input(2);
  }
};

/// For the epilogue of `bias_epilogue`.
const struct ExpertMatmulRules final : ExpertRules {
  static constexpr std::size_t bias = ExpertMatmul::first_of_epilogue;

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const Tensor& cotangent = cotangents[0];
    const Tensor ids = node.input(2);
    const std::int64_t experts = node.input_spec(1).shape[0];
    Tensors result(wanted.size());
    if (wanted[0]) result[0] = multiply(cotangent, node.input(1).mT(), ids);
    if (wanted[1]) {
      result[1] =
          sum_outer_products(node.input(0), cotangent, ids, experts, gradient_spec(node, 1).dtype);
    }
    if (wanted.size() > bias && wanted[bias]) {
      // Unlike a scatter, this adds in the order of the rows.
      const Tensor unit =
          broadcast_to(ones({}, {cotangent.dtype(), cotangent.device()}), joined(ids.shape(), {1}));
      const Tensor sums =
          sum_outer_products(unit, cotangent, ids, experts, compute_type(cotangent.dtype()));
      result[bias] = sums.mT().astype(gradient_spec(node, bias).dtype, {.copy = false});
    }
    return result;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const Tensor ids = node.input(2);
    const Tensor of_product = product_tangent(
        node, tangents, [&](const Tensor& x, const Tensor& w) { return multiply(x, w, ids); });
    if (tangents.size() <= bias || !tangents[bias].defined()) return {of_product};
    return {add_defined(of_product, rows_of(squeeze(tangents[bias], 1), ids))
                .astype(node.output_spec(0).dtype, {.copy = false})};
  }
} expert_matmul_rules;

const struct ExpertGradientRules final : ExpertRules {
  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const Tensor cotangent = cotangents[0].astype(node.input_spec(0).dtype, {.copy = false});
    Tensors result(wanted.size());
    if (wanted[0]) result[0] = multiply(node.input(1), cotangent.mT(), node.input(2));
    if (wanted[1]) result[1] = multiply(node.input(0), cotangent, node.input(2));
    return result;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const auto& sum = node.primitive<ExpertGradient>();
    return {product_tangent(node, tangents, [&](const Tensor& x, const Tensor& y) {
      return sum_outer_products(x, y, node.input(2), sum.experts, sum.dtype);
    })};
  }
} expert_gradient_rules;

Tensor multiply(const Tensor& x, const Tensor& weight, const Tensor& ids,
                const std::optional<Tensor>& bias) {
  if (weight.size() == 0) {
    // With no elements, a copy of the weight for each row costs nothing.
    const Tensor sums = (rows_of(weight, ids) * expand_dims(x, 2)).sum({.axis = -1});
    return bias ? (sums + rows_of(*bias, ids)).astype(x.dtype(), {.copy = false}) : sums;
  }
  Inputs inputs{&x, &weight, &ids};
  const Tensor by_expert = bias ? expand_dims(*bias, 1) : Tensor();
  if (bias) inputs.push_back(&by_expert);
  const Map epilogue(experts_name, bias_epilogue(x.dtype(), bias),
                     {weight.shape(0), ids.size(), weight.shape(1)});
  return dispatch(ExpertMatmul(epilogue), expert_matmul_rules, inputs);
}

Tensor sum_outer_products(const Tensor& x, const Tensor& y, const Tensor& ids, std::int64_t experts,
                          DType dtype) {
  return dispatch(ExpertGradient(experts_name, experts, dtype), expert_gradient_rules,
                  {&x, &y, &ids});
}

void check_arguments(const Tensor& x, const Tensor& weight, const Tensor& ids,
                     const std::optional<Tensor>& bias) {
  require_floating(x, "x", experts_name);
  require_floating(weight, "weight", experts_name);
  if (bias) require_floating(*bias, "bias", experts_name);
  const bool fits = weight.ndim() == 3 && ids.ndim() == 2 &&
                    (x.shape() == Shape{ids.shape(0), weight.shape(2)} ||
                     x.shape() == joined(ids.shape(), {weight.shape(2)}));
  if (!fits) {
    fail<ValueError>(experts_name, "x is ", x.shape(), ", weight is ", weight.shape(),
                     " and ids is ", ids.shape(),
                     ", but they must be [tokens, in] or [tokens, k, in], ",
                     "[experts, out, in] and [tokens, k]");
  }
  require_shape(bias, sublist(weight.shape(), 0, 2), "bias", experts_name);
}

}  // namespace
}  // namespace plait::detail

namespace plait::nn {

Tensor expert_linear(const Tensor& x, const Tensor& weight, const Tensor& ids,
                     const std::optional<Tensor>& bias) {
  using namespace detail;
  check_arguments(x, weight, ids, bias);
  const DType dtype = x.dtype();
  const auto as_factor = [&](const Tensor& operand) {
    const Tensor rounded = operand.astype(dtype, {.copy = false});
    return dtype.itemsize() == 1 ? rounded.astype(float32) : rounded;
  };
  Tensor rows = as_factor(x);
  if (x.ndim() == 2) rows = broadcast_to(expand_dims(rows, 1), joined(ids.shape(), {x.shape(1)}));
  return multiply(rows, as_factor(weight), as_indices(ids, experts_name).contiguous(), bias)
      .astype(dtype, {.copy = false});
}

}  // namespace plait::nn
