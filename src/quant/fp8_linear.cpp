// A linear layer whose three products are FP8.
//
// Each operand is rounded once, with a scale for each row, so under `compile` the kernel that
// produces it can do that. A GPU wants both factors contiguous along the sum, so the gradient's
// products read transposes of those bytes. Their sums run across the rows' scales, which are
// therefore powers of two: multiplying them into one factor as it is transposed rounds nothing.

#include "nn/checks.hpp"
#include "ops/kit/row_call.hpp"
#include "ops/products/fused_matmul.hpp"
#include "plait/nn.hpp"
#include "plait/operators.hpp"
#include "plait/quant.hpp"
#include "transforms/fused.hpp"

namespace plait::quant {

using detail::Formula;
using detail::ProductCall;
using detail::Value;
using detail::Values;

namespace {

constexpr const char* function = "fp8_linear";
/// The scale of a row of zeros, which must not outweigh another's.
constexpr double least_scale = 0x1p-126;

/// Each row's largest magnitude comes to lie in the top octave of `dtype`.
Quantized with_row_scales(const Tensor& x, DType dtype) {
  static const Formula formula(function, [](Value element, Value to) {
    constexpr int exponent_bits = 0x7F800000;
    const Value wide = convert(element, float32);
    const Value reach = row_max(abs(wide)) * (2 / finfo(to.dtype()).max);
    const Value scale =
        maximum(bitcast(bitcast(reach, int32) & exponent_bits, float32), least_scale);
    return Values{cast(wide * spread(1 / scale), to.dtype()), scale};
  });
  const Tensors results = detail::map_rows(formula.bind(x.detach(), dtype));
  return {results[0], results[1]};
}

/// Scales [rows, 1] as their largest, and each one's share of that.
struct Shares {
  explicit Shares(const Tensor& scales) {
    static const Formula formula(function, [](Value scale) {
      const Value top = maximum(row_max(scale), least_scale);
      return Values{scale / spread(top), top};
    });
    const Tensors results = detail::map_rows(formula.bind(scales.T()));
    each = results[0];
    largest = results[1];
  }

  /// [1, rows].
  Tensor each;
  Tensor largest;
};

/// The transpose of q, contiguous, with its columns multiplied by `shares`.
Tensor transposed(const Tensor& q, const Tensor& shares) {
  static const Formula formula(
      function, [](Value code, Value share) { return cast(widen(code) * share, code.dtype()); });
  return formula(q.T(), shares);
}

Tensor x_gradient(const Quantized& cotangent, const Quantized& weight, DType dtype) {
  const Shares shares(weight.scale);
  return ProductCall(cotangent.q, transposed(weight.q, shares.each).T(), function)
      .scaled(cotangent.scale, shares.largest, {}, dtype);
}

/// Both factors' scales go into the cotangent, whose dtype has the wider range.
Tensor weight_gradient(const Quantized& cotangent, const Quantized& x, DType dtype) {
  const Shares of_x(x.scale);
  const Shares shares(cotangent.scale * of_x.each.T());
  return ProductCall(transposed(cotangent.q, shares.each), x.q.T().contiguous().T(), function)
      .scaled(shares.largest, of_x.largest, {}, dtype);
}

// The inputs are x as a matrix, the weight, and perhaps the bias.

std::optional<Tensor> bias_among(const Tensors& inputs) {
  return inputs.size() > 2 ? std::optional(inputs[2]) : std::nullopt;
}

/// The result, and then the rounded x and weight.
Tensors forward(const Tensors& inputs) {
  const Quantized x = with_row_scales(inputs[0], float8_e4m3fn);
  const Quantized weight = with_row_scales(inputs[1], float8_e4m3fn);
  return {ProductCall(x.q, weight.q.T(), function)
              .scaled(x.scale, weight.scale.T(), bias_among(inputs), inputs[0].dtype()),
          x.q, x.scale, weight.q, weight.scale};
}

Tensors backward(const Tensors& inputs, const Tensors& outputs, const Tensors& cotangents,
                 const detail::Flags& wanted) {
  const Tensor& cotangent = cotangents[0];
  const Quantized rounded = with_row_scales(cotangent, float8_e5m2);
  Tensors gradients(inputs.size());
  if (wanted[0]) gradients[0] = x_gradient(rounded, {outputs[3], outputs[4]}, inputs[0].dtype());
  if (wanted[1])
    gradients[1] = weight_gradient(rounded, {outputs[1], outputs[2]}, inputs[1].dtype());
  if (inputs.size() > 2 && wanted[2]) {
    gradients[2] = cotangent.sum({.axis = 0, .dtype = detail::compute_type(cotangent.dtype())})
                       .astype(inputs[2].dtype(), {.copy = false});
  }
  return gradients;
}

/// `linear` of the rounded operands, with derivatives that pass straight through the rounding.
Tensors composition(const Tensors& inputs) {
  static const Formula straight_through(function, [](Value x, Value q, Value scale) {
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
  static const detail::Fused operation{function, composition, forward,
                                       backward, 1,           detail::Fused::Saved::extras};
  const Shape shape = detail::linear_shape(x, weight.shape(), bias, function);
  detail::require_floating(weight, "weight", function);
  if (bias) detail::require_floating(*bias, "bias", function);
  Tensors inputs{x.reshape({detail::element_count(detail::sublist(shape, 0, -1)), x.shape(-1)}),
                 weight};
  if (bias) inputs.push_back(*bias);
  return operation(inputs)[0].reshape(shape);
}

}  // namespace plait::quant
