#include "nn/checks.hpp"
#include "ops/formula.hpp"
#include "plait/nn.hpp"

namespace plait::nn {

using detail::Argument;
using detail::AxisSet;
using detail::Combine;
using detail::Formula;
using detail::Value;

namespace {

/// x less its centre, which is a number where there is none.
Value deviation(const Value& x, const Value& centre) {
  return centre.is_weak() ? widen(x) : widen(x) - centre;
}

/// Divides the deviations from `centre` by their root mean square, then applies the parameters.
Tensor normalize(const Tensor& x, const Argument& centre, const std::optional<Tensor>& weight,
                 const std::optional<Tensor>& bias, double eps) {
  static const Formula square("norm", [](Value element, Value middle) {
    return deviation(element, middle) * deviation(element, middle);
  });
  static const Formula inverse_root("norm", [](Value total, Value count, Value epsilon) {
    return rsqrt(total / count + epsilon);
  });
  static const Formula finish("norm",
                              [](Value element, Value middle, Value scale, Value w, Value b) {
                                Value y = deviation(element, middle) * scale;
                                if (!w.is_weak()) y = y * w;
                                return cast(b.is_weak() ? y : y + b, element.dtype());
                              });
  const Tensor squares =
      square.bind(x, centre).reduce(Combine::add, AxisSet(-1, x.ndim(), "norm"), true);
  return finish(x, centre, inverse_root(squares, x.shape(-1), eps), detail::or_else(weight, 1),
                detail::or_else(bias, 0));
}

void check_arguments(const Tensor& x, const std::optional<Tensor>& weight,
                     const std::optional<Tensor>& bias, double eps, const char* function) {
  detail::require_floating(x, "x", function);
  if (x.ndim() == 0) detail::fail<ValueError>(function, "x needs at least one axis");
  if (!(eps >= 0)) detail::fail<ValueError>(function, "eps is ", eps, " but cannot be negative");
  detail::require_shape(weight, {x.shape(-1)}, "weight", function);
  detail::require_shape(bias, {x.shape(-1)}, "bias", function);
}

}  // namespace

Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight, NormOptions options) {
  check_arguments(x, weight, {}, options.eps, "rms_norm");
  return normalize(x, 0, weight, {}, options.eps);
}

Tensor layer_norm(const Tensor& x, const std::optional<Tensor>& weight,
                  const std::optional<Tensor>& bias, NormOptions options) {
  static const Formula widened("layer_norm", detail::widen);
  static const Formula divided("layer_norm", detail::Op::divide);
  check_arguments(x, weight, bias, options.eps, "layer_norm");
  const Tensor total =
      widened.bind(x).reduce(Combine::add, AxisSet(-1, x.ndim(), "layer_norm"), true);
  return normalize(x, divided(total, x.shape(-1)), weight, bias, options.eps);
}

}  // namespace plait::nn
