#include "nn/checks.hpp"
#include "ops/products/fused_matmul.hpp"
#include "plait/nn.hpp"
#include "plait/quant.hpp"
#include "transforms/fused.hpp"

namespace plait::quant {

using detail::Value;

namespace {

constexpr const char* function = "fp8_linear";

/// The result is contiguous along its rows whatever x's layout, which is how GPUs want it.
Quantized with_row_scales(const Tensor& x, DType dtype) {
  return quantize(x, dtype, {.block = Shape{1, -1}});
}

/// a · bᵀ + bias, with a rounded to `narrow` and b to `float8_e4m3fn`.
Tensor multiply(const Tensor& a, DType narrow, const Tensor& b, DType dtype,
                const std::optional<Tensor>& bias = {}) {
  const Quantized left = with_row_scales(a, narrow);
  const Quantized right = with_row_scales(b, float8_e4m3fn);
  return detail::ProductCall(left.q, right.q.T(), function)
      .scaled(left.scale, right.scale.T(), bias, dtype);
}

// The inputs are x as a matrix, the weight, and perhaps the bias.

std::optional<Tensor> bias_among(const Tensors& inputs) {
  return inputs.size() > 2 ? std::optional(inputs[2]) : std::nullopt;
}

Tensors forward(const Tensors& inputs) {
  return {multiply(inputs[0], float8_e4m3fn, inputs[1], inputs[0].dtype(), bias_among(inputs))};
}

Tensors backward(const Tensors& inputs, const Tensors& /*outputs*/, const Tensors& cotangents,
                 const detail::Flags& wanted) {
  const Tensor& cotangent = cotangents[0];
  Tensors gradients(inputs.size());
  if (wanted[0]) gradients[0] = multiply(cotangent, float8_e5m2, inputs[1].T(), inputs[0].dtype());
  if (wanted[1])
    gradients[1] = multiply(cotangent.T(), float8_e5m2, inputs[0].T(), inputs[1].dtype());
  if (inputs.size() > 2 && wanted[2]) {
    gradients[2] = cotangent.sum({.axis = 0, .dtype = detail::compute_type(cotangent.dtype())})
                       .astype(inputs[2].dtype(), {.copy = false});
  }
  return gradients;
}

/// `linear` of the rounded operands, with derivatives that pass straight through the rounding.
Tensors composition(const Tensors& inputs) {
  static const detail::Formula straight_through(function, [](Value x, Value q, Value scale) {
    const Value wide = convert(x, float32);
    return q * scale + (wide - stop_gradient(wide));
  });
  const auto rounded = [](const Tensor& x) {
    const auto [q, scale] = with_row_scales(x, float8_e4m3fn);
    return straight_through(x, q, scale);
  };
  return {nn::linear(rounded(inputs[0]), rounded(inputs[1]), bias_among(inputs))
              .astype(inputs[0].dtype(), {.copy = false})};
}

}  // namespace

Tensor fp8_linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias) {
  static const detail::Fused operation{function, composition, forward, backward};
  const Shape shape = detail::linear_shape(x, weight.shape(), bias, function);
  detail::require_floating(weight, "weight", function);
  if (bias) detail::require_floating(*bias, "bias", function);
  Tensors inputs{x.reshape({detail::element_count(detail::sublist(shape, 0, -1)), x.shape(-1)}),
                 weight};
  if (bias) inputs.push_back(*bias);
  return operation(inputs)[0].reshape(shape);
}

}  // namespace plait::quant
