// `cross_entropy` and `nll_loss`.

#include "nn/class_losses.hpp"

#include "nn/checks.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/kit/row_call.hpp"
#include "plait/creation.hpp"
#include "plait/losses.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/reduction.hpp"
#include "transforms/fused.hpp"

namespace plait::detail {
namespace {

Tensor pick_classes(const Tensor& x, const Tensor& classes, const char* function) {
  auto picks = x.ndim() == 1 ? select_on_axis(x, classes, 0, function)
                             : select_along_axis(x, classes, -1, function);
  picks.selection.from_end = false;
  return gather(x, picks);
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
    return Values{loss_of(shift, total, widen(chosen), counts), shift, total};
  });
  const Tensor chosen = pick_classes(in[0], in[1], "cross_entropy");
  return map_rows(loss.bind(in[0], chosen, in[2]), {.per_row = {&chosen, &in[2]}});
}

Tensors loss_gradient(const Tensors& in, const Tensors& out, const Tensors& cotangents,
                      const Flags& /*wanted*/) {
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

/// The cross-entropy of a row against shares that need not sum to 1.
Value loss_against(const Value& logit, const Value& given_share) {
  const Value share = convert(given_share, logit.dtype());
  const Value gap = spread(row_max(logit)) - logit;
  // A class that is ruled out and has no share adds nothing.
  return row_sum(share * where(isinf(gap) & (share == 0), 0, gap)) +
         row_sum(share) * log(row_sum(exp(-gap)));
}

/// The weight of each class, by default 1, in the logits' compute type.
Tensor class_weights(const Tensor& logits, const std::optional<Tensor>& weight) {
  const DType dtype = compute_type(logits.dtype());
  return weight ? weight->astype(dtype, {.copy = false})
                : ones({logits.shape(-1)}, {dtype, logits.device()});
}

Tensor soft_losses(const Tensor& logits, const Tensor& targets,
                   const nn::CrossEntropyOptions& options) {
  static const Formula loss(
      "cross_entropy", [](Value x, Value target, Value weight, Value kept, Value even) {
        return loss_against(widen(x), (convert(target, weight.dtype()) * kept + even) * weight);
      });
  const double smoothing = options.label_smoothing;
  return map_rows(loss.bind(logits, targets, class_weights(logits, options.weight), 1 - smoothing,
                            smoothing / static_cast<double>(logits.shape(-1))))[0];
}

Tensor smoothed_losses(const Tensor& logits, const ClassTargets& targets, const Tensor& weights,
                       double smoothing) {
  static const Formula loss("cross_entropy", [](Value x, Value position, Value target, Value counts,
                                                Value of_target, Value weight, Value even) {
    const Value share = where(position == spread(target), spread(of_target), 0) + weight * even;
    return where(counts, loss_against(where(spread(counts), widen(x), 0), share), 0);
  });
  const Tensor classes = classes_of(logits);
  const Tensor of_targets = targets.picked(weights) * (1 - smoothing);
  return map_rows(
      loss.bind(logits, classes, targets.classes, targets.counts, of_targets, weights,
                smoothing / static_cast<double>(logits.shape(-1))),
      {.per_row = {&targets.classes, &targets.counts, &of_targets}, .positions = &classes})[0];
}

void check_scores(const Tensor& x, const char* name, const std::optional<Tensor>& weight,
                  const char* function) {
  require_floating(x, name, function);
  if (x.ndim() == 0) fail<ValueError>(function, name, " must have an axis of classes");
  require_shape(weight, {x.shape(-1)}, "weight", function);
  if (weight) require_real(*weight, function);
}

}  // namespace

Reduction reduction_named(std::string_view name, const char* function) {
  if (name == "mean") return Reduction::mean;
  if (name == "sum") return Reduction::sum;
  if (name == "none") return Reduction::none;
  fail<ValueError>(function, "unknown reduction \"", name, "\"; there are mean, sum and none");
}

void check_label_smoothing(double smoothing, const char* function) {
  if (!(smoothing >= 0 && smoothing <= 1))
    fail<ValueError>(function, "label_smoothing is ", smoothing, " but must be from 0 to 1");
}

ClassTargets::ClassTargets(const Shape& scores, const Tensor& targets, std::int64_t ignore_index,
                           const char* caller)
    : function(caller) {
  if (sublist(scores, 0, -1) != targets.shape()) {
    fail<ValueError>(function, "the logits are ", scores, " and the targets ", targets.shape(),
                     ", but they must be [..., classes] and [...]");
  }
  const Tensor given = expand_dims(as_indices(targets, function), -1);
  counts = given != ignore_index;
  classes = where(counts, given, 0);
}

Tensor ClassTargets::picked(const Tensor& x) const { return pick_classes(x, classes, function); }

Tensor ClassTargets::reduced(const Tensor& losses, Reduction reduction,
                             const std::optional<Tensor>& row_weights) const {
  if (reduction == Reduction::none) return squeeze(losses, -1);
  if (reduction == Reduction::sum) return sum(losses);
  return sum(losses) / (row_weights ? sum(where(counts, *row_weights, 0)) : count_nonzero(counts));
}

}  // namespace plait::detail

namespace plait::nn {

Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options) {
  using namespace detail;
  constexpr const char* function = "cross_entropy";
  static const Fused row_losses{function, composed_losses,  losses_and_totals, loss_gradient,
                                1,        Fused::Saved::all};
  check_scores(logits, "logits", options.weight, function);
  check_label_smoothing(options.label_smoothing, function);
  const Reduction reduction = reduction_named(options.reduction, function);
  if (targets.dtype().is_floating() && targets.shape() == logits.shape()) {
    Tensor losses = squeeze(soft_losses(logits, targets, options), -1);
    if (reduction == Reduction::none) return losses;
    return reduction == Reduction::sum ? sum(losses) : mean(losses);
  }
  const ClassTargets rows(logits.shape(), targets, options.ignore_index, function);
  std::optional<Tensor> row_weights;
  if (options.weight) row_weights = rows.picked(class_weights(logits, options.weight));
  if (options.label_smoothing > 0) {
    const Tensor weights = class_weights(logits, options.weight);
    return rows.reduced(smoothed_losses(logits, rows, weights, options.label_smoothing), reduction,
                        row_weights);
  }
  const Tensor losses = row_losses({logits, rows.classes, rows.counts})[0];
  return rows.reduced(row_weights ? losses * *row_weights : losses, reduction, row_weights);
}

Tensor nll_loss(const Tensor& x, const Tensor& targets, const NllOptions& options) {
  using namespace detail;
  constexpr const char* function = "nll_loss";
  static const Formula loss(function, [](Value chosen, Value counts, Value weight) {
    return where(counts, -widen(chosen), 0) * weight;
  });
  check_scores(x, "x", options.weight, function);
  const Reduction reduction = reduction_named(options.reduction, function);
  const ClassTargets rows(x.shape(), targets, options.ignore_index, function);
  std::optional<Tensor> row_weights;
  if (options.weight) row_weights = rows.picked(class_weights(x, options.weight));
  return rows.reduced(loss(rows.picked(x), rows.counts, or_else(row_weights, 1)), reduction,
                      row_weights);
}

}  // namespace plait::nn
