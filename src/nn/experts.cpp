// `expert_linear`, and the two primitives that are each other's derivatives.

#include "primitives/experts.hpp"

#include "ir/builder.hpp"
#include "nn/activations.hpp"
#include "nn/checks.hpp"
#include "nn/compressed_product.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/kit/gradient_type.hpp"
#include "ops/kit/rules.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/nn.hpp"
#include "plait/operators.hpp"
#include "primitives/fused_matmul.hpp"

namespace plait::detail {
namespace {

constexpr const char* experts_name = "expert_linear";

/// For each expert, the sum of its rows' outer products of y and x.
Tensor sum_outer_products(const Tensor& x, const Tensor& y, const Tensor& ids, std::int64_t experts,
                          DType dtype);

Tensor rows_of(const Tensor& table, const Tensor& ids) {
  return gather(table, select_on_axis(table, ids, 0, experts_name));
}

/// Adds the bias, if there is one, activates, and rounds once.
struct ExpertEpilogue {
  const Program& program(DType of_sums) const {
    if (!bias && activate == activation::identity) return cast_program(of_sums, dtype);
    Builder builder(experts_name);
    Value z = widen(builder.input(of_sums));
    if (bias) z = z + cast(builder.input(bias->dtype()), z.dtype());
    return *Program::intern(builder.finish({cast(activate(z), dtype)}));
  }

  /// As a pass of its own, over sums that are stored.
  Tensor over(const Tensor& sums, const Tensor& ids) const {
    const Tensor by_row = bias ? rows_of(*bias, ids) : Tensor();
    const Map map(experts_name, program(sums.dtype()), sums.shape());
    return MapCall{map, bias ? Inputs{&sums, &by_row} : Inputs{&sums}}.run();
  }

  /// In one kernel with the product, whose weight is words if `packed` has a format. That
  /// differentiates only if the weight is dense and there is no activation.
  Tensor after(const Tensor& x, const Tensor& weight, const PackedShape& packed,
               const Tensor& ids) const;

  std::optional<Tensor> bias;
  activation::Function activate;
  DType dtype;
};

Tensor multiply(const Tensor& x, const Tensor& weight, const Tensor& ids,
                const ExpertEpilogue& epilogue);
Tensor multiply(const Tensor& x, const Tensor& weight, const Tensor& ids) {
  return multiply(x, weight, ids, {{}, activation::identity, x.dtype()});
}

/// Both primitives are linear in each of their first two inputs, and have the ids third.
struct ExpertRules : Rules {
  void save(Node& node) const override {
    save_factors(node);
    node.save_input(2);
  }
};

/// For an `ExpertEpilogue` without an activation.
const struct ExpertMatmulRules final : ExpertRules {
  static constexpr std::size_t bias = ExpertMatmul::first_of_epilogue;

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const Tensor cotangent = cotangents[0].astype(node.input_spec(0).dtype, {.copy = false});
    const Tensor ids = node.input(2);
    const std::int64_t experts = node.input_spec(1).shape[0];
    Tensors result(wanted.size());
    if (wanted[0]) result[0] = multiply(cotangent, node.input(1).mT(), ids);
    if (wanted[1]) {
      const DType dtype = gradient_spec(node, 1).dtype;
      const DType of_sums = dtype == cotangent.dtype() ? dtype : compute_type(cotangent.dtype());
      result[1] = sum_outer_products(node.input(0), cotangent, ids, experts, of_sums)
                      .astype(dtype, {.copy = false});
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
    const DType dtype = node.output_spec(0).dtype;
    const Tensor of_product =
        product_tangent(node, tangents, [&](const Tensor& x, const Tensor& w) {
          return multiply(x, w, ids, {{}, activation::identity, dtype});
        });
    if (tangents.size() <= bias || !tangents[bias].defined()) return {of_product};
    return {add_defined(of_product, rows_of(squeeze(tangents[bias], 1), ids))
                .astype(dtype, {.copy = false})};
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

Tensor ExpertEpilogue::after(const Tensor& x, const Tensor& weight, const PackedShape& packed,
                             const Tensor& ids) const {
  Inputs inputs{&x, &weight, &ids};
  const Tensor by_expert = bias ? expand_dims(*bias, 1) : Tensor();
  if (bias) inputs.push_back(&by_expert);
  const Shape shape = packed.format != nullptr
                          ? Shape{packed.experts, ids.size(), packed.out}
                          : Shape{weight.shape(0), ids.size(), weight.shape(1)};
  ExpertMatmul product(Map(experts_name, program(compute_type(x.dtype())), shape));
  product.packed = packed;
  return dispatch(product, expert_matmul_rules, inputs);
}

Tensor multiply(const Tensor& x, const Tensor& weight, const Tensor& ids,
                const ExpertEpilogue& epilogue) {
  if (weight.size() == 0) {
    // With no elements, a copy of the weight for each row costs nothing.
    return epilogue.over((rows_of(weight, ids) * expand_dims(x, 2)).sum({.axis = -1}), ids);
  }
  const auto& [bias, activate, dtype] = epilogue;
  if (activate == activation::identity || !is_tracked({&x, &weight, bias ? &*bias : &x}))
    return epilogue.after(x, weight, {}, ids);
  const Tensor z =
      ExpertEpilogue{bias, activation::identity, compute_type(dtype)}.after(x, weight, {}, ids);
  return ExpertEpilogue{{}, activate, dtype}.over(z, ids);
}

Tensor sum_outer_products(const Tensor& x, const Tensor& y, const Tensor& ids, std::int64_t experts,
                          DType dtype) {
  return dispatch(ExpertGradient(experts_name, experts, dtype), expert_gradient_rules,
                  {&x, &y, &ids});
}

void check_arguments(const Tensor& x, const Shape& weight, const Tensor& ids,
                     const std::optional<Tensor>& bias) {
  require_floating(x, "x", experts_name);
  if (bias) require_floating(*bias, "bias", experts_name);
  const bool fits = weight.size() == 3 && ids.ndim() == 2 &&
                    (x.shape() == Shape{ids.shape(0), weight[2]} ||
                     x.shape() == joined(ids.shape(), {weight[2]}));
  if (!fits) {
    fail<ValueError>(experts_name, "x is ", x.shape(), ", weight is ", weight, " and ids is ",
                     ids.shape(), ", but they must be [tokens, in] or [tokens, k, in], ",
                     "[experts, out, in] and [tokens, k]");
  }
  require_shape(bias, sublist(weight, 0, 2), "bias", experts_name);
}

/// x [tokens, in], [tokens, 1, in] or [tokens, k, in] as the last.
Tensor for_each_slot(const Tensor& x, const Tensor& ids) {
  return broadcast_to(x.ndim() == 2 ? expand_dims(x, 1) : x, joined(ids.shape(), {x.shape(-1)}));
}

Tensor compressed_experts(const Tensor& x, const CompressedWeight& weight, const Tensor& ids,
                          const ExpertEpilogue& epilogue) {
  const auto& [bias, activate, dtype] = epilogue;
  const Tensor rows =
      for_each_slot(as_compressed_factor(x.ndim() == 2 ? expand_dims(x, 1) : x, weight, ids), ids);
  if (!bias && activate == activation::identity && dtype == rows.dtype())
    return multiply_compressed(rows, weight, ids, dtype);
  if (!fuses_epilogue(weight, dtype) || is_tracked({&rows, bias ? &*bias : &rows}))
    return epilogue.over(multiply_compressed(rows, weight, ids, float32), ids);
  return epilogue.after(rows, weight.data, weight.compression.shape, ids);
}

}  // namespace
}  // namespace plait::detail

namespace plait::nn {

Tensor expert_linear(const Tensor& x, const Tensor& weight, const Tensor& ids,
                     const std::optional<Tensor>& bias, const ExpertLinearOptions& options) {
  using namespace detail;
  if (!is_block_type(weight.dtype())) require_floating(weight, "weight", experts_name);
  check_arguments(x, weight.shape(), ids, bias);
  const activation::Function activate = activation::named(options.activation, experts_name);
  const Tensor chosen = as_indices(ids, experts_name).contiguous();
  const DType dtype = x.dtype();
  if (is_compressed(weight)) {
    return compressed_experts(x, CompressedWeight::of(weight, experts_name), chosen,
                              {bias, activate, dtype});
  }
  const Tensor rows = for_each_slot(dtype.itemsize() == 1 ? x.astype(float32) : x, chosen);
  const Tensor factor =
      is_read_in_place(weight, dtype) ? weight : weight.astype(dtype, {.copy = false});
  return multiply(rows, factor, chosen, {bias, activate, rows.dtype()})
      .astype(dtype, {.copy = false});
}

Tensor expert_linear(const Tensor& x, const PackedWeight& weight, const Tensor& ids,
                     const std::optional<Tensor>& bias, const ExpertLinearOptions& options) {
  using namespace detail;
  check_arguments(x, weight.shape(), ids, bias);
  return PackedAccess::visit(
      weight, experts_name,
      Overloaded{
          [&](const Tensor& dense) { return expert_linear(x, dense, ids, bias, options); },
          // It has no axis of experts, so the check has refused it.
          [](const sparse::Sparse24& /*pruned*/) { return Tensor(); },
          [&](const CompressedWeight& compressed) {
            return compressed_experts(
                x, compressed, as_indices(ids, experts_name).contiguous(),
                {bias, activation::named(options.activation, experts_name), x.dtype()});
          },
      });
}

}  // namespace plait::nn
