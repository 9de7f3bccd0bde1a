// Softmax and what is built on its normalizer. Each subtracts the row's maximum, which cancels out
// and so needs no gradient.

#include "nn/softmax.hpp"

#include <limits>

#include "nn/checks.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/kit/row_call.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/normalization.hpp"
#include "plait/operators.hpp"
#include "plait/reduction.hpp"
#include "transforms/fused.hpp"

namespace plait {

using detail::fail;
using detail::Formula;
using detail::map_rows;
using detail::or_else;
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

Value loss_of(const Value& shift, const Value& total, const Value& chosen, const Value& counts) {
  return where(counts, shift - chosen + log(total), 0);
}

Tensor classes_of(const Tensor& logits) {
  const std::int64_t width = logits.shape(-1);
  return arange(width, {width >> 31 == 0 ? int32 : int64, logits.device()});
}

// These take the logits, and for each row its target and whether it counts, along an axis of 1.

Tensors composed_losses(const Tensors& in) {
  static const Formula loss(
      "cross_entropy", [](Value x, Value position, Value target, Value counts) {
        const Value logit = where(spread(counts), widen(x), 0);
        const Value shift = row_max(logit);
        return loss_of(shift, row_sum(exp(logit - spread(shift))),
                       row_sum(where(position == spread(target), logit, 0)), counts);
      });
  const Tensor classes = classes_of(in[0]);
  return map_rows(loss.bind(in[0], classes, in[1], in[2]),
                  {.per_row = {&in[1], &in[2]}, .positions = &classes});
}

/// Looking the targets' logits up is less work than comparing every position, and checks them.
Tensors losses_and_totals(const Tensors& in) {
  static const Formula loss("cross_entropy", [](Value x, Value chosen, Value counts) {
    const Value shift = row_max(x);
    const Value total = row_sum(exp(widen(x) - spread(shift)));
    return detail::Values{loss_of(shift, total, widen(chosen), counts), shift, total};
  });
  auto picks = detail::select_along_axis(in[0], in[1], -1, "cross_entropy");
  picks.selection.from_end = false;
  const Tensor chosen = gather(in[0], picks);
  return map_rows(loss.bind(in[0], chosen, in[2]), {.per_row = {&chosen, &in[2]}});
}

Tensors loss_gradient(const Tensors& in, const Tensors& out, const Tensors& cotangents,
                      const detail::Flags& /*wanted*/) {
  // An ignored row may hold anything, so multiplying it by zero would not do. Its target is 0, and
  // the mask makes every position that, so one choice serves targets and ignored rows.
  static const Formula gradient("cross_entropy", [](Value x, Value position, Value target,
                                                    Value counts, Value loss, Value shift,
                                                    Value total, Value given) {
    const Value mask = -convert(counts, position.dtype());
    const Value is_picked = (position & spread(mask)) == spread(convert(target, position.dtype()));
    // The probability of the target is exp(-loss).
    const Value of_target = where(counts, total * expm1(-loss), 0);
    const Value term = where(is_picked, spread(of_target), exp(widen(x) - spread(shift)));
    return cast(term * spread(where(counts, given / total, 0)), x.dtype());
  });
  const Tensor classes = classes_of(in[0]);
  Tensors gradients =
      map_rows(gradient.bind(in[0], classes, in[1], in[2], out[0], out[1], out[2], cotangents[0]),
               {.per_row = {&in[1], &in[2], out.data(), &out[1], &out[2], cotangents.data()},
                .positions = &classes});
  gradients.resize(in.size());
  return gradients;
}

void require_real(const Tensor& x, const char* function) {
  if (x.dtype().is_complex()) fail<TypeError>(function, "not defined for ", x.dtype());
}

void check_addend(const std::optional<Tensor>& addend, const char* name, const Shape& shape,
                  const char* function) {
  if (!addend) return;
  require_real(*addend, function);
  if (!detail::broadcasts_to(addend->shape(), shape)) {
    fail<ValueError>(function, name, " is ", addend->shape(), ", which does not broadcast to ",
                     shape);
  }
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
  check_addend(options.bias, "the bias", x.shape(), function);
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
  check_addend(mask, "the mask", logits.shape(), function);
  const Tensor of_rows = sinks.reshape({logits.shape(1), 1, 1});
  return map_rows(formula.bind(logits, or_else(mask, 0), of_rows, logits.dtype()),
                  {.per_row = {&of_rows}})[0];
}

Tensor nn::cross_entropy(const Tensor& logits, const Tensor& targets,
                         const CrossEntropyOptions& options) {
  constexpr const char* function = "cross_entropy";
  detail::require_floating(logits, "logits", function);
  if (logits.ndim() == 0 || detail::sublist(logits.shape(), 0, -1) != targets.shape()) {
    fail<ValueError>(function, "the logits are ", logits.shape(), " and the targets ",
                     targets.shape(), ", but they must be [..., classes] and [...]");
  }
  if (options.reduction != "mean" && options.reduction != "sum" && options.reduction != "none") {
    fail<ValueError>(function, "unknown reduction \"", options.reduction,
                     "\"; there are mean, sum and none");
  }
  const Tensor given = expand_dims(detail::as_indices(targets, function), -1);
  const Tensor counts = given != options.ignore_index;
  static const detail::Fused row_losses{
      function, composed_losses, losses_and_totals, loss_gradient, 1, true};
  const Tensor losses = row_losses({logits, where(counts, given, 0), counts})[0];
  if (options.reduction == "none") return squeeze(losses, -1);
  return options.reduction == "sum" ? sum(losses) : sum(losses) / count_nonzero(counts);
}

}  // namespace plait
