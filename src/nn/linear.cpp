#include "nn/activations.hpp"
#include "nn/checks.hpp"
#include "ops/formula.hpp"
#include "ops/matmul.hpp"
#include "ops/selection.hpp"
#include "plait/manipulation.hpp"
#include "plait/nn.hpp"

namespace plait::nn {

using detail::fail;
using detail::Formula;
using detail::Value;

namespace {

/// Everything after the product, rounded once. An absent term is a number, and is left out.
template <Value (*activate)(const Value&)>
Value epilogue(Value product, Value bias, Value residual, Value to) {
  const Value activated = activate(bias.is_weak() ? product : product + bias);
  return cast(residual.is_weak() ? activated : activated + residual, to.dtype());
}

const Formula& epilogue_for(std::optional<std::string_view> name) {
  namespace activation = detail::activation;
  struct Named {
    std::string_view name;
    Formula formula;
  };
  static const Formula plain("linear", epilogue<activation::identity>);
  static const std::array<Named, 6> known{{
      {"relu", {"linear", epilogue<activation::relu>}},
      {"sigmoid", {"linear", epilogue<detail::sigmoid>}},
      {"tanh", {"linear", epilogue<detail::tanh>}},
      {"silu", {"linear", epilogue<activation::silu>}},
      {"gelu", {"linear", epilogue<activation::gelu>}},
      {"gelu_tanh", {"linear", epilogue<activation::gelu_tanh>}},
  }};
  if (!name) return plain;
  const auto* found = std::ranges::find(known, *name, &Named::name);
  if (found == known.end()) {
    fail<ValueError>("linear", "unknown activation \"", *name,
                     "\"; there are relu, sigmoid, tanh, silu, gelu and gelu_tanh");
  }
  return found->formula;
}

}  // namespace

Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const LinearOptions& options) {
  constexpr const char* function = "linear";
  detail::require_floating(x, "x", function);
  if (x.ndim() == 0 || weight.ndim() != 2 || x.shape(-1) != weight.shape(1)) {
    fail<ValueError>(function, "x is ", x.shape(), " and weight is ", weight.shape(),
                     ", but they must be [..., in] and [out, in]");
  }
  detail::require_shape(bias, {weight.shape(0)}, "bias", function);
  const Formula& finish = epilogue_for(options.activation);
  const bool has_epilogue = bias || options.activation || options.residual;

  Tensor product = multiply_matrices(
      x.ndim() == 1 ? expand_dims(x, 0) : x, weight.astype(x.dtype(), {.copy = false}).T(),
      has_epilogue ? detail::Rounding::none : detail::Rounding::to_operands, function);
  if (x.ndim() == 1) product = squeeze(product, 0);
  if (!has_epilogue) return product;
  return finish
      .bind(product, detail::or_else(bias, 0), detail::or_else(options.residual, 0), x.dtype())
      .over(product.shape(), x.device())
      .run();
}

Tensor embedding(const Tensor& ids, const Tensor& table) {
  if (table.ndim() != 2) {
    fail<ValueError>("embedding", "the table is ", table.shape(), " but must be a matrix");
  }
  return gather(table, detail::select_on_axis(table, ids, 0, "embedding"));
}

}  // namespace plait::nn
