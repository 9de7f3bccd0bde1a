// The losses with a term for each element. A sum of the terms never stores them.

#include "plait/losses.hpp"

#include "nn/checks.hpp"
#include "nn/class_losses.hpp"
#include "ops/kit/formula.hpp"
#include "plait/operators.hpp"

namespace plait::detail {
namespace {

void check_loss(const Tensor& x, const Tensor& target, const char* function) {
  require_floating(x, "x", function);
  check_broadcast(target, "the target", x.shape(), function);
}

Tensor reduced_terms(const MapCall& terms, std::string_view name, const char* function) {
  const Reduction reduction = reduction_named(name, function);
  if (reduction == Reduction::none) return terms.run();
  const Shape& shape = terms.map.shape;
  const Tensor total =
      terms.reduce(Combine::add, AxisSet({}, static_cast<int>(shape.size()), function), false);
  return reduction == Reduction::sum ? total : total / static_cast<double>(element_count(shape));
}

/// share * cost, which is 0 for no share of an infinite cost.
Value share_of(const Value& share, const Value& cost) {
  return share * where(isinf(cost) & (share == 0), 0, cost);
}

}  // namespace
}  // namespace plait::detail

namespace plait::nn {

using detail::check_loss;
using detail::Formula;
using detail::reduced_terms;
using detail::Value;

Tensor mse_loss(const Tensor& x, const Tensor& target, LossOptions options) {
  constexpr const char* function = "mse_loss";
  static const Formula term(function, [](Value found, Value wanted) {
    const Value error = widen(found) - widen(wanted);
    return error * error;
  });
  check_loss(x, target, function);
  return reduced_terms(term.bind(x, target), options.reduction, function);
}

Tensor l1_loss(const Tensor& x, const Tensor& target, LossOptions options) {
  constexpr const char* function = "l1_loss";
  static const Formula term(
      function, [](Value found, Value wanted) { return abs(widen(found) - widen(wanted)); });
  check_loss(x, target, function);
  return reduced_terms(term.bind(x, target), options.reduction, function);
}

Tensor huber_loss(const Tensor& x, const Tensor& target, HuberOptions options) {
  constexpr const char* function = "huber_loss";
  static const Formula term(function, [](Value found, Value wanted, Value delta) {
    const Value error = widen(found) - widen(wanted);
    const Value distance = abs(error);
    const Value is_far = distance > delta;
    // Keeps an infinite error out of the square, whose derivative would be 0 · ∞.
    const Value near = where(is_far, 0, error);
    return where(is_far, delta * mul_add(delta, -0.5, distance), near * near * 0.5);
  });
  check_loss(x, target, function);
  if (!(options.delta > 0))
    detail::fail<ValueError>(function, "delta is ", options.delta, " but must be positive");
  return reduced_terms(term.bind(x, target, options.delta), options.reduction, function);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options) {
  constexpr const char* function = "binary_cross_entropy_with_logits";
  static const Formula term(function, [](Value x, Value wanted, Value weight, Value positive) {
    const Value logit = widen(x);
    const Value share = convert(wanted, logit.dtype());
    // -log(sigmoid(±logit)) is this, plus the logit's size if its sign is the other.
    const Value common = log1p(exp(where(logit < 0, logit, -logit)));
    return (detail::share_of(share * positive, common - where(logit < 0, logit, 0)) +
            detail::share_of(1 - share, common + where(logit < 0, 0, logit))) *
           weight;
  });
  check_loss(logits, target, function);
  detail::check_broadcast(options.weight, "weight", logits.shape(), function);
  detail::check_broadcast(options.pos_weight, "pos_weight", logits.shape(), function);
  return reduced_terms(term.bind(logits, target, detail::or_else(options.weight, 1),
                                 detail::or_else(options.pos_weight, 1)),
                       options.reduction, function);
}

Tensor kl_div(const Tensor& x, const Tensor& target, KlDivOptions options) {
  constexpr const char* function = "kl_div";
  static const Formula of_shares(function, [](Value found, Value wanted) {
    const Value share = convert(wanted, detail::common_type({widen(found), widen(wanted)}));
    return detail::share_of(share, log(where(share == 0, 1, share)) - found);
  });
  static const Formula of_logarithms(function, [](Value found, Value wanted) {
    const Value share = exp(convert(wanted, detail::common_type({widen(found), widen(wanted)})));
    return share * where(share == 0, 0, widen(wanted) - widen(found));
  });
  check_loss(x, target, function);
  const bool by_batch = options.reduction == "batchmean";
  const Tensor loss =
      reduced_terms((options.log_target ? of_logarithms : of_shares).bind(x, target),
                    by_batch ? "sum" : options.reduction, function);
  return by_batch && x.ndim() > 0 ? loss / static_cast<double>(x.shape(0)) : loss;
}

}  // namespace plait::nn
