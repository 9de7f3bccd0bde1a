#include <limits>

#include "nn/activations.hpp"
#include "nn/checks.hpp"
#include "ops/formula.hpp"
#include "ops/matmul.hpp"
#include "ops/selection.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/nn.hpp"
#include "plait/reduction.hpp"

namespace plait::nn {

using detail::fail;
using detail::Formula;
using detail::Value;
namespace activation = detail::activation;

namespace {

/// Everything after the product, rounded once. An absent term is a number, and is left out.
template <activation::Function activate>
struct Epilogue {
  static constexpr const char* function = "linear";

  static Value apply(Value product, Value bias, Value residual, Value to) {
    const Value activated = activate(bias.is_weak() ? product : product + bias);
    return cast(residual.is_weak() ? activated : activated + residual, to.dtype());
  }
};

const Formula& epilogue_for(std::optional<std::string_view> name) {
  static const Formula plain("linear", Epilogue<activation::identity>::apply);
  return name ? activation::formula_named<Epilogue>(*name) : plain;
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

Tensor one_hot(const Tensor& ids, OneHotOptions options) {
  constexpr const char* function = "one_hot";
  static const Formula matches(function, [](Value id, Value candidate, Value to) {
    return cast(id == candidate, to.dtype());
  });
  const Tensor indices = detail::as_indices(ids, function);
  std::int64_t count = options.num_classes;
  if (count < -1) fail<ValueError>(function, "num_classes is ", count, " but must be at least -1");
  if (count == -1) {
    if (ids.size() == 0) fail<ValueError>(function, "there are no ids to infer num_classes from");
    const auto largest = max(indices).item<std::int64_t>();
    count = std::clamp<std::int64_t>(largest, -1, std::numeric_limits<std::int64_t>::max() - 1) + 1;
  }
  const Tensor classes = arange(count, {int64, ids.device()});
  // Looking the ids up checks their range and resolves the negative ones.
  const Tensor chosen = gather(classes, detail::select_on_axis(classes, indices, 0, function));
  return matches(expand_dims(chosen, -1), classes, options.dtype);
}

}  // namespace plait::nn
