// Softmax and its variants. Each subtracts the row's maximum, which cancels out and so needs no
// gradient.

#include "nn/softmax.hpp"

#include <limits>

#include "nn/checks.hpp"
#include "ops/kit/row_call.hpp"
#include "plait/manipulation.hpp"
#include "plait/normalization.hpp"
#include "plait/operators.hpp"

namespace plait {

using detail::check_broadcast;
using detail::fail;
using detail::Formula;
using detail::map_rows;
using detail::or_else;
using detail::require_real;
using detail::Value;

namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// x in its compute type, plus `bias` unless that is a number, which stands for none.
Value biased(const Value& x, const Value& bias) {
  const Value logit = widen(to_inexact(x));
  return bias.is_weak() ? logit : logit + bias;
}

Value shares_with_sink(Value x, Value mask, Value sink, Value to) {
  const Value logit = biased(x, mask);
  const Value extra = convert(sink, logit.dtype());
  const Value top = maximum(row_max(logit), stop_gradient(extra));
  const Value shift = where(top == minus_infinity, 0, top);
  const Value term = exp(logit - spread(shift));
  const Value total = row_sum(term) + exp(extra - shift);
  return cast(term * spread(1 / where(total == 0, 1, total)), to.dtype());
}

}  // namespace

Tensor detail::attention_weights(const Tensor& scores, const std::optional<Tensor>& sinks,
                                 DType dtype) {
  static const Formula formula("attention", shares_with_sink);
  return map_rows(formula.bind(scores, 0, or_else(sinks, minus_infinity), dtype),
                  {.per_row = {sinks ? &*sinks : nullptr}})[0];
}

Tensor nn::softmax(const Tensor& x, const SoftmaxOptions& options) {
  constexpr const char* function = "softmax";
  static const Formula formula(function, [](Value element, Value bias) {
    const Value logit = biased(element, bias);
    const Value term = exp(logit - spread(row_max(logit)));
    return cast(term * spread(1 / row_sum(term)), detail::inexact_type(element.dtype()));
  });
  require_real(x, function);
  check_broadcast(options.bias, "the bias", x.shape(), function);
  return map_rows(formula.bind(x, or_else(options.bias, 0)), {.axis = options.axis})[0];
}

Tensor nn::log_softmax(const Tensor& x, LastAxisOptions options) {
  constexpr const char* function = "log_softmax";
  static const Formula formula(function, [](Value element) {
    const Value logit = widen(to_inexact(element));
    const Value shifted = logit - spread(row_max(logit));
    return cast(shifted - spread(log(row_sum(exp(shifted)))),
                detail::inexact_type(element.dtype()));
  });
  require_real(x, function);
  return map_rows(formula.bind(x), {.axis = options.axis})[0];
}

Tensor nn::softmax_with_sinks(const Tensor& logits, const Tensor& sinks,
                              const std::optional<Tensor>& mask) {
  constexpr const char* function = "softmax_with_sinks";
  static const Formula formula(function, shares_with_sink);
  detail::require_floating(logits, "logits", function);
  detail::require_floating(sinks, "sinks", function);
  if (mask) detail::require_floating(*mask, "the additive mask", function);
  if (logits.ndim() != 4) {
    fail<ValueError>(function, "the logits are ", logits.shape(),
                     " but must be [batch, heads, queries, keys]");
  }
  detail::require_shape(sinks, {logits.shape(1)}, "sinks", function);
  check_broadcast(mask, "the mask", logits.shape(), function);
  const Tensor of_rows = sinks.reshape({logits.shape(1), 1, 1});
  return map_rows(formula.bind(logits, or_else(mask, 0), of_rows, logits.dtype()),
                  {.per_row = {&of_rows}})[0];
}

}  // namespace plait
