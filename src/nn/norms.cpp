// The norms along the last axis.

#include "nn/norms.hpp"

#include "plait/normalization.hpp"

namespace plait::nn {

using detail::fail;
using detail::Formula;
using detail::map_rows;
using detail::or_else;
using detail::Value;
using detail::Values;

namespace {

enum class Centre : std::uint8_t { zero, mean };

Value over_rms(const Value& x, const Value& width, const Value& eps) {
  const Value unit = detail::unit_for(row_max(abs(x)), eps);
  const Value scaled = x * spread(unit);
  return scaled * spread(detail::inverse_deviation(row_sum(scaled * scaled) / width, unit, eps));
}

Value standardized(const Value& x, const Value& width, const Value& eps) {
  const auto frame = detail::Frame::of_row(x, width, eps);
  const Value framed = frame.of_element(x);
  const auto [mean, variance] = detail::mean_and_variance(framed, width);
  return (framed - spread(mean)) * spread(detail::inverse_deviation(variance, frame.unit, eps));
}

/// The norm of x + residual and that sum, or only the norm of x if the residual is a number.
template <Centre centre>
Values normalized(Value x, Value residual, Value weight, Value bias, Value width, Value eps) {
  const Value sum = residual.is_weak() ? widen(x) : widen(x) + residual;
  const Value standard =
      centre == Centre::mean ? standardized(sum, width, eps) : over_rms(sum, width, eps);
  const Value normed = cast(affine(standard, weight, bias), x.dtype());
  if (residual.is_weak()) return {normed};
  return {normed, cast(sum, x.dtype())};
}

Tensors normalize(const Formula& formula, const Tensor& x, const std::optional<Tensor>& residual,
                  const std::optional<Tensor>& weight, const std::optional<Tensor>& bias,
                  double eps, const char* function, const detail::RowOptions& options = {}) {
  if (x.ndim() == 0) fail<ValueError>(function, "x needs at least one axis");
  detail::check_norm(x, weight, bias, x.shape(-1), eps, function);
  if (residual) detail::require_floating(*residual, "residual", function);
  detail::require_shape(residual, x.shape(), "residual", function);
  return map_rows(
      formula.bind(x, or_else(residual, 0), or_else(weight, 1), or_else(bias, 0), x.shape(-1), eps),
      options);
}

}  // namespace

Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight, NormOptions options) {
  constexpr const char* function = "rms_norm";
  static const Formula formula(function, normalized<Centre::zero>);
  return normalize(formula, x, {}, weight, {}, options.eps, function)[0];
}

Tensor layer_norm(const Tensor& x, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, NormOptions options) {
  constexpr const char* function = "layer_norm";
  static const Formula formula(function, normalized<Centre::mean>);
  return normalize(formula, x, {}, weight, bias, options.eps, function)[0];
}

NormedSum add_rms_norm(const Tensor& x, const Tensor& residual, const std::optional<Tensor>& weight,
                       NormOptions options) {
  constexpr const char* function = "add_rms_norm";
  static const Formula formula(function, normalized<Centre::zero>);
  // The gradient then keeps and reads one tensor, not two. A layer norm's cannot: subtracting the
  // mean would magnify the sum's rounding.
  const Tensors results =
      normalize(formula, x, residual, weight, {}, options.eps, function, {.read_back = 1});
  return {results[0], results[1]};
}

NormedSum add_layer_norm(const Tensor& x, const Tensor& residual,
                         const std::optional<Tensor>& weight, const std::optional<Tensor>& bias,
                         NormOptions options) {
  constexpr const char* function = "add_layer_norm";
  static const Formula formula(function, normalized<Centre::mean>);
  const Tensors results = normalize(formula, x, residual, weight, bias, options.eps, function);
  return {results[0], results[1]};
}

}  // namespace plait::nn
