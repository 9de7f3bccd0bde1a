// `linear` as one product with an epilogue, for dense, 2:4 and compressed weights.

#include "nn/activations.hpp"
#include "nn/checks.hpp"
#include "nn/compressed_product.hpp"
#include "ops/kit/gradient_type.hpp"
#include "ops/kit/row_call.hpp"
#include "ops/products/matmul.hpp"
#include "plait/manipulation.hpp"
#include "plait/nn.hpp"
#include "sparse/product.hpp"

namespace plait::detail {
namespace {

constexpr const char* linear_name = "linear";

/// The formulas around one activation. An absent term is a number, and is left out.
template <activation::Function activate>
struct Bodies {
  static Value biased(const Value& sums, const Value& bias) {
    return bias.is_weak() ? sums : sums + bias;
  }

  template <activation::Function value_of>
  static Value result_by(Value sums, Value bias, Value residual, Value to) {
    const Value activated = value_of(biased(sums, bias));
    return cast(residual.is_weak() ? activated : activated + residual, to.dtype());
  }

  /// Not to be differentiated.
  static Value result(Value sums, Value bias, Value residual, Value to) {
    constexpr auto value_of =
        activate == activation::gelu_tanh ? activation::gelu_tanh_value : activate;
    return result_by<value_of>(sums, bias, residual, to);
  }

  /// Also gives the activation's argument, z.
  static Values result_and_z(Value sums, Value bias, Value residual, Value to) {
    return {result(sums, bias, residual, to), cast(biased(sums, bias), to.dtype())};
  }

  static Value unrounded_gradient(const Value& z, const Value& cotangent) {
    const DType dtype = compute_type(z.dtype());
    if constexpr (activate == activation::gelu_tanh)
      return activation::gelu_tanh_slope(convert(z, dtype)) * convert(cotangent, dtype);
    Builder alone(linear_name);
    const Program* program = Program::intern(alone.finish({activate(alone.input(dtype))}));
    const Derivative* derivative = reverse_derivative(*program, {true}, {true});
    Values operands;
    for (const int source : derivative->sources) {
      operands.push_back(convert(source == 0 ? z : cotangent, dtype));
    }
    const Code& code = *derivative->program;
    return z.builder().splice(code, operands)[code.outputs[0].value];
  }

  /// The cotangent times the activation's derivative at z.
  static Value gradient(Value z, Value cotangent) {
    return convert(unrounded_gradient(z, cotangent), z.dtype());
  }

  /// The same gradient, and the terms of the bias's gradient.
  static Values gradient_and_terms(Value z, Value cotangent, Value bias) {
    return {gradient(z, cotangent), convert(unrounded_gradient(z, cotangent), bias.dtype())};
  }
};

/// The gradient of an input that was broadcast to the cotangent's shape, rounded once.
Tensor summed_for(const Array& input, const Tensor& cotangent) {
  Dims axes;
  const int added = cotangent.ndim() - input.rank();
  for (int axis = 0; axis < cotangent.ndim(); ++axis) {
    if (axis < added || input.shape[axis - added] != cotangent.shape(axis)) axes.push_back(axis);
  }
  const Tensor total =
      axes.empty()
          ? cotangent
          : cotangent
                .sum({.axis = axes, .dtype = promote(cotangent.dtype(), input.dtype, linear_name)})
                .reshape(input.shape);
  return total.astype(input.dtype, {.copy = false});
}

/// The epilogue of `linear`, with its derivative rules. A node has z as its second output if the
/// rules need it.
class LinearEpilogue final : public Rules {
 public:
  template <activation::Function activate>
  explicit LinearEpilogue(Bodies<activate> /*bodies*/)
      : result_(linear_name, Bodies<activate>::result),
        as_map_(linear_name, Bodies<activate>::template result_by<activate>),
        result_and_z_(linear_name, Bodies<activate>::result_and_z),
        gradient_(linear_name, Bodies<activate>::gradient),
        gradient_and_terms_(linear_name, Bodies<activate>::gradient_and_terms),
        is_identity_(activate == activation::identity) {}

  static const LinearEpilogue& named(std::optional<std::string_view> name) {
    const auto instance = []<activation::Function activate>() -> const LinearEpilogue& {
      static const LinearEpilogue epilogue{Bodies<activate>()};
      return epilogue;
    };
    return name ? activation::visit_named(*name, linear_name, instance)
                : instance.operator()<activation::identity>();
  }

  /// The residual has at least two axes, which tells it from the bias among a node's inputs.
  Tensor run(const ProductCall& product, const std::optional<Tensor>& bias,
             const std::optional<Tensor>& residual, DType dtype) const {
    const bool keeps_z = !is_identity_ && (is_tracked(inputs_of(product.operands())) ||
                                           (bias && is_tracked({&*bias})));
    const Formula& formula = keeps_z ? result_and_z_ : result_;
    return product.run(formula.bind(product.sums(), or_else(bias, 0), or_else(residual, 0), dtype),
                       *this)[0];
  }

  /// The epilogue as a pass of its own, over sums that are stored.
  Tensor run(const Tensor& sums, const std::optional<Tensor>& bias,
             const std::optional<Tensor>& residual, DType dtype) const {
    return as_map_(sums, or_else(bias, 0), or_else(residual, 0), dtype);
  }

  void save(Node& node) const override {
    sum_rules(node).save(node);
    if (has_z(node)) node.save_output(1);
  }

  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const auto [bias, residual] = terms_of(node);
    const bool wants_bias = bias && wanted[*bias];
    const Tensor& cotangent = cotangents[0];
    Tensor by_z = cotangent;
    Tensor by_bias;
    if (has_z(node) && wants_bias && !cotangents[1].defined()) {
      const Array spec = gradient_spec(node, *bias);
      const Tensors both = map_rows(gradient_and_terms_.bind(node.output(1), cotangent, spec.dtype),
                                    {.summed = {false, true}});
      by_z = both[0];
      by_bias = both[1].reshape(spec.shape);
    } else if (has_z(node)) {
      by_z = add_defined(times_derivative(node, cotangent), cotangents[1]);
    }
    Tensors gradients = sum_rules(node).vjp(node, {by_z}, wanted);
    if (wants_bias) {
      gradients[*bias] = by_bias.defined() ? by_bias : summed_for(gradient_spec(node, *bias), by_z);
    }
    if (residual && wanted[*residual] && cotangent.defined()) {
      gradients[*residual] = summed_for(node.input_spec(*residual), cotangent);
    }
    return gradients;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const auto [bias, residual] = terms_of(node);
    const Tensor of_z =
        add_defined(sum_rules(node).jvp(node, tangents)[0], bias ? tangents[*bias] : Tensor());
    Tensors results{add_defined(has_z(node) ? times_derivative(node, of_z) : of_z,
                                residual ? tangents[*residual] : Tensor())};
    if (has_z(node)) results.push_back(of_z);
    for (Tensor& result : results) {
      const Array& spec = node.output_spec(0);
      if (result.defined()) {
        result = broadcast_to(result.astype(spec.dtype, {.copy = false}), spec.shape);
      }
    }
    return results;
  }

 private:
  /// Positions among a node's inputs.
  struct Terms {
    std::optional<std::size_t> bias;
    std::optional<std::size_t> residual;
  };

  static Terms terms_of(const Node& node) {
    Terms terms;
    for (auto i = node.primitive<FusedMatmul>().operands().size(); i < node.edges().size(); ++i) {
      (node.input_spec(i).rank() == 1 ? terms.bias : terms.residual) = i;
    }
    return terms;
  }

  static bool has_z(const Node& node) { return node.output_count() == 2; }

  static const Rules& sum_rules(const Node& node) {
    const bool is_dense = node.primitive<FusedMatmul>().form == FusedMatmul::Form::dense;
    return is_dense ? dense_sum_rules() : sparse_sum_rules();
  }

  Tensor times_derivative(const Node& node, const Tensor& cotangent) const {
    return cotangent.defined() ? gradient_(node.output(1), cotangent) : cotangent;
  }

  Formula result_;
  Formula as_map_;
  Formula result_and_z_;
  Formula gradient_;
  Formula gradient_and_terms_;
  bool is_identity_;
};

/// Checks the arguments, and returns the result's shape.
Shape checked_shape(const Tensor& x, const Shape& weight, const std::optional<Tensor>& bias,
                    const std::optional<Tensor>& residual) {
  Shape shape = linear_shape(x, weight, bias, linear_name);
  if (residual && !broadcasts_to(residual->shape(), shape)) {
    fail<ValueError>(linear_name, "the residual is ", residual->shape(),
                     ", which does not broadcast to the result's ", shape);
  }
  return shape;
}

/// FP8 units accumulate in less than `float32`, so FP8 is multiplied as `bfloat16`.
Tensor as_factor(const Tensor& x) { return x.dtype().itemsize() == 1 ? x.astype(bfloat16) : x; }

Tensor weight_for(const Tensor& x, const Tensor& weight) {
  if (weight.dtype() == x.dtype() || is_read_in_place(weight, x.dtype())) return weight;
  return as_factor(weight.astype(x.dtype()));
}

Tensor compressed_linear(const Tensor& x, const CompressedWeight& weight,
                         const std::optional<Tensor>& bias, const nn::LinearOptions& options) {
  const Shape shape = checked_shape(x, weight.compression.outer_shape, bias, options.residual);
  const LinearEpilogue& epilogue = LinearEpilogue::named(options.activation);
  const std::int64_t count = element_count(sublist(shape, 0, -1));
  const Tensor rows =
      as_compressed_factor(x.ndim() == 2 ? x : x.reshape({count, x.shape(-1)}), weight);
  std::optional<Tensor> residual = options.residual;
  if (residual) residual = broadcast_to(*residual, shape).reshape({count, shape.back()});

  Tensor result;
  if (!bias && !options.activation && !residual && rows.dtype() == x.dtype()) {
    result = multiply_compressed(rows, weight, {}, x.dtype());
  } else if (fuses_epilogue(weight, x.dtype()) &&
             !is_tracked({&rows, bias ? &*bias : &rows, residual ? &*residual : &rows})) {
    const ProductCall product(rows, weight.data, weight.compression.shape, linear_name);
    result = epilogue.run(product, bias, residual, x.dtype());
  } else {
    result =
        epilogue.run(multiply_compressed(rows, weight, {}, float32), bias, residual, x.dtype());
  }
  return x.ndim() == 2 ? result : result.reshape(shape);
}

}  // namespace
}  // namespace plait::detail

namespace plait::nn {

Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const LinearOptions& options) {
  using namespace detail;
  if (weight.ndim() == 2 && is_compressed(weight)) {
    return compressed_linear(x, CompressedWeight::of(weight, linear_name), bias, options);
  }
  checked_shape(x, weight.shape(), bias, options.residual);
  const LinearEpilogue& epilogue = LinearEpilogue::named(options.activation);
  const Tensor rows = as_factor(x.ndim() == 1 ? expand_dims(x, 0) : x);
  const Tensor columns = weight_for(x, weight).T();
  std::optional<Tensor> residual = options.residual;
  if (residual && residual->ndim() < 2) residual = residual->reshape({1, residual->size()});

  const bool is_plain = !bias && !options.activation && !residual && rows.dtype() == x.dtype();
  const Tensor result =
      is_plain ? multiply_matrices(rows, columns, Rounding::to_operands, linear_name)
               : epilogue.run(ProductCall(rows, columns, linear_name), bias, residual, x.dtype());
  return x.ndim() == 1 ? squeeze(result, 0) : result;
}

Tensor linear(const Tensor& x, const sparse::Sparse24& weight, const std::optional<Tensor>& bias,
              const LinearOptions& options) {
  using namespace detail;
  const Shape shape = checked_shape(x, weight.shape(), bias, options.residual);
  if (x.dtype() == float64) fail<TypeError>(linear_name, "a 2:4 weight takes no float64 x");
  const ProductCall product =
      sparse_product(as_factor(x), weight_for(x, weight.values()), weight.metadata(), linear_name);
  std::optional<Tensor> residual = options.residual;
  if (residual) residual = broadcast_to(*residual, shape).reshape(product.sums().shape());
  return LinearEpilogue::named(options.activation)
      .run(product, bias, residual, x.dtype())
      .reshape(shape);
}

Tensor linear(const Tensor& x, const PackedWeight& weight, const std::optional<Tensor>& bias,
              const LinearOptions& options) {
  using namespace detail;
  return PackedAccess::visit(weight, linear_name,
                             Overloaded{
                                 [&](const auto& plain) { return linear(x, plain, bias, options); },
                                 [&](const CompressedWeight& compressed) {
                                   return compressed_linear(x, compressed, bias, options);
                                 },
                             });
}

}  // namespace plait::nn
