// Softmax and what is built on its normalizer. Each subtracts the row's peak, which cancels out and
// so needs no gradient.

#include "nn/softmax.hpp"

#include <limits>

#include "nn/checks.hpp"
#include "ops/formula.hpp"
#include "ops/selection.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/nn.hpp"
#include "plait/operators.hpp"
#include "plait/reduction.hpp"

namespace plait {

using detail::AxisSet;
using detail::Combine;
using detail::fail;
using detail::Formula;
using detail::Value;

namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// The largest element along an axis, in the compute type; -infinity if there is none.
Tensor peak_of(const Tensor& x, AxisSet axis) {
  static const Formula widened("softmax", [](Value element) { return widen(to_inexact(element)); });
  if (x.size() > 0) return widened.bind(x.detach()).reduce(Combine::maximum, axis, true);
  return full(reduced_shape(x.shape(), axis, true), minus_infinity,
              {detail::compute_type(detail::inexact_type(x.dtype())), x.device()});
}

Tensor sum_of_exponentials(const Tensor& x, const Tensor& peak, AxisSet axis) {
  static const Formula term("softmax", [](Value element, Value top) { return exp(element - top); });
  return term.bind(x, peak).reduce(Combine::add, axis, true);
}

Tensor exponentials_over(const Tensor& x, const Tensor& peak, const Tensor& total, DType dtype) {
  static const Formula share("softmax", [](Value element, Value top, Value divisor, Value to) {
    return cast(exp(element - top) / divisor, to.dtype());
  });
  return share(x, peak, total, dtype);
}

AxisSet real_axis(const Tensor& x, int axis, const char* function) {
  if (x.dtype().is_complex()) fail<TypeError>(function, "not defined for ", x.dtype());
  return {axis, x.ndim(), function};
}

}  // namespace

Tensor detail::attention_weights(const Tensor& scores, const std::optional<Tensor>& sinks,
                                 DType dtype) {
  static const Formula safe_peak("attention", [](Value top, Value sink) {
    const Value peak = maximum(top, convert(sink, top.dtype()));
    return where(peak == minus_infinity, 0, peak);
  });
  static const Formula safe_total("attention", [](Value partial, Value peak, Value sink) {
    const Value total = partial + exp(convert(sink, peak.dtype()) - peak);
    return where(total == 0, 1, total);
  });
  const AxisSet keys(-1, scores.ndim(), "attention");
  const Argument sink = or_else(sinks, minus_infinity);
  const Tensor peak = safe_peak(peak_of(scores, keys), sink).detach();
  const Tensor total = safe_total(sum_of_exponentials(scores, peak, keys), peak, sink);
  return exponentials_over(scores, peak, total, dtype);
}

Tensor nn::softmax(const Tensor& x, const SoftmaxOptions& options) {
  static const Formula biased(
      "softmax", [](Value element, Value bias) { return widen(to_inexact(element)) + bias; });
  const Tensor logits =
      options.bias ? biased.bind(x, *options.bias).over(x.shape(), x.device()).run() : x;
  const AxisSet axis = real_axis(logits, options.axis, "softmax");
  const Tensor peak = peak_of(logits, axis);
  return exponentials_over(logits, peak, sum_of_exponentials(logits, peak, axis),
                           detail::inexact_type(x.dtype()));
}

Tensor nn::log_softmax(const Tensor& x, LastAxisOptions options) {
  static const Formula finish("log_softmax", [](Value element, Value peak, Value log_total) {
    return cast(element - peak - log_total, detail::inexact_type(element.dtype()));
  });
  const AxisSet axis = real_axis(x, options.axis, "log_softmax");
  const Tensor peak = peak_of(x, axis);
  return finish(x, peak, log(sum_of_exponentials(x, peak, axis)));
}

Tensor nn::cross_entropy(const Tensor& logits, const Tensor& targets,
                         const CrossEntropyOptions& options) {
  constexpr const char* function = "cross_entropy";
  static const Formula row_loss(function, [](Value counts, Value chosen, Value peak, Value total) {
    return where(counts, peak - chosen + log(total), 0);
  });
  detail::require_floating(logits, "logits", function);
  if (logits.ndim() == 0 || detail::sublist(logits.shape(), 0, -1) != targets.shape()) {
    fail<ValueError>(function, "the logits are ", logits.shape(), " and the targets ",
                     targets.shape(), ", but they must be [..., classes] and [...]");
  }
  if (options.reduction != "mean" && options.reduction != "sum" && options.reduction != "none") {
    fail<ValueError>(function, "unknown reduction \"", options.reduction,
                     "\"; there are mean, sum and none");
  }
  const Tensor classes = expand_dims(detail::as_indices(targets, function), -1);
  const Tensor counts = classes != options.ignore_index;
  auto picks = detail::select_along_axis(logits, where(counts, classes, 0), -1, function);
  picks.selection.from_end = false;

  const AxisSet axis(-1, logits.ndim(), function);
  const Tensor peak = peak_of(logits, axis);
  const Tensor losses =
      row_loss(counts, gather(logits, picks), peak, sum_of_exponentials(logits, peak, axis));
  if (options.reduction == "none") return squeeze(losses, -1);
  return options.reduction == "sum" ? sum(losses) : sum(losses) / count_nonzero(counts);
}

}  // namespace plait
