#include "nn/channel_norm_gradient.hpp"

#include "transforms/fused.hpp"

namespace plait::detail {
namespace {

/// Lays operands and moments out as the inputs of a `Fused`: x, the moments, and then those of the
/// weight and the bias that are there.
struct NormInputs {
  static constexpr std::size_t weight_place = 5;

  static Moments moments_in(const Tensors& in) { return {in[1], in[2], in[3], in[4]}; }
  NormOperands operands_in(const Tensors& in) const {
    return {in[0], has_weight ? std::optional(in[weight_place]) : std::nullopt,
            has_bias ? std::optional(in.back()) : std::nullopt, eps};
  }

  Tensors gradients(const Tensors& in, const Tensor& cotangent, const Flags& wanted) const;

  bool has_weight;
  bool has_bias;
  double eps;
};

Value gain_of(const Value& weight, const Value& like) {
  return weight.is_weak() ? constant_like(like, 1) : convert(weight, like.dtype());
}

Tensors NormInputs::gradients(const Tensors& in, const Tensor& cotangent,
                              const Flags& wanted) const {
  static const Formula row_sums("norm", [](Value seed, Value x, Value unit, Value pivot, Value mean,
                                           Value variance, Value weight, Value epsilon) {
    const Value wide = convert(seed, unit.dtype());
    const Value total = row_sum(wide);
    const Value moment = row_sum(wide * Frame{unit, pivot}.of_element(widen(x)));
    const Value along = (moment - mean * total) * inverse_deviation(variance, unit, epsilon);
    return Values{total, along, total * gain_of(weight, unit), along * gain_of(weight, unit)};
  });
  static const Formula by_x("norm", [](Value seed, Value x, Value unit, Value pivot, Value mean,
                                       Value variance, Value weight, Value epsilon, Value total,
                                       Value along, Value count) {
    const Value inverse = inverse_deviation(variance, unit, epsilon);
    const Value tilt = -inverse * (inverse * (along / count));
    const Value base = -inverse * (total / count) - tilt * mean;
    const Value rest = mul_add(Frame{unit, pivot}.of_element(widen(x)), spread(tilt), spread(base));
    const Value slope = inverse * gain_of(weight, unit);
    // The unit comes last, since its product with the slope may underflow.
    return cast(mul_add(convert(seed, unit.dtype()), spread(slope), rest) * spread(unit),
                x.dtype());
  });
  const Tensor &x = in[0], &mean = in[1], &variance = in[2], &unit = in[3], &pivot = in[4];
  const Argument weight = has_weight ? Argument(in[weight_place]) : Argument(1);
  const Tensors sums =
      map_rows(row_sums.bind(cotangent, x, unit, pivot, mean, variance, weight, eps),
               {.per_row = {&unit, &pivot, &mean, &variance, weight.tensor}});

  Tensors result(in.size());
  const auto summed_for = [&](std::size_t place, const Tensor& terms) {
    if (wanted[place])
      result[place] =
          sum_to_shape(terms, in[place].shape()).astype(in[place].dtype(), {.copy = false});
  };
  if (has_weight) summed_for(weight_place, sums[1]);
  if (has_bias) summed_for(in.size() - 1, sums[0]);
  if (!wanted[0]) return result;
  const Tensor total = sum_to_shape(sums[2], mean.shape()),
               along = sum_to_shape(sums[3], mean.shape());
  result[0] =
      map_rows(by_x.bind(cotangent, x, unit, pivot, mean, variance, weight, eps, total, along,
                         x.size() / mean.size()),
               {.per_row = {&unit, &pivot, &mean, &variance, weight.tensor, &total, &along}})[0];
  return result;
}

}  // namespace

std::pair<Tensor, Moments> rescale_by_own_moments(const NormOperands& operands, FindMoments find,
                                                  Rescale rescale) {
  const auto& [x, weight, bias, eps] = operands;
  const Moments moments = find(x.detach(), eps);
  const NormInputs layout{weight.has_value(), bias.has_value(), eps};
  Tensors inputs{x, moments.mean, moments.variance, *moments.unit, *moments.pivot};
  if (weight) inputs.push_back(*weight);
  if (bias) inputs.push_back(*bias);
  const Fused step{
      .function = "norm",
      .composition =
          [=](const Tensors& in) {
            return Tensors{rescale(layout.operands_in(in), find(in[0], layout.eps))};
          },
      .forward =
          [=](const Tensors& in) {
            return Tensors{rescale(layout.operands_in(in), NormInputs::moments_in(in))};
          },
      .backward = [=](const Tensors& in, const Tensors& /*outputs*/, const Tensors& cotangents,
                      const Flags& wanted) { return layout.gradients(in, cotangents[0], wanted); }};
  return {step(inputs)[0], moments};
}

}  // namespace plait::detail
