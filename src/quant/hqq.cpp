// Half-quadratic quantization (Badri and Shaji, 2023). It minimises a norm of the errors with p < 1
// by turns: errors are shrunk, which leaves only the outliers', and the group's numbers are fitted
// by least squares to the elements less those. Unlike the paper, this fits the scale as well as the
// zero, and shrinks in units of the group's range, so the weight's magnitude does not matter.

#include <cmath>

#include "ops/kit/row_call.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/quant.hpp"

namespace plait::detail {
namespace {

constexpr const char* hqq_name = "hqq";
// The paper's p, β and κ.
constexpr double hqq_norm = 0.7;
constexpr double first_penalty = 10;
constexpr double penalty_growth = 1.01;
constexpr int hqq_rounds = 10;

Value hqq_code(const Value& x, const Value& scale, const Value& zero, const Value& top) {
  const Value ideal = mul_add(convert(x, float32), spread(1 / scale), spread(zero));
  return compute(Op::round, {maximum(minimum(ideal, top), 0)});
}

/// The scale and zero of rounding to nearest, whose codes just span the group.
Values spanning_numbers(Value x, Value top) {
  const Value low = -row_max(-convert(x, float32));
  const Value high = row_max(convert(x, float32));
  const Value step = (high / 2 - low / 2) / top * 2;
  // A constant group is one step from its zero, and a group of zeros has any scale.
  const Value scale = maximum(where(high == low, abs(low), step), 0x1p-126);
  return {scale, -low / scale};
}

/// A scale and a zero, judged on a group.
struct HqqCandidate {
  HqqCandidate(const Value& x, const Value& scale, const Value& zero, const Value& top,
               const Value& first_scale)
      : codes(hqq_code(x, scale, zero, top)),
        // In steps of the first scale, which keeps the squares in range.
        elements(convert(x, float32) * spread(1 / first_scale)),
        errors(elements - (codes - spread(zero)) * spread(scale / first_scale)),
        powers(exp(log(maximum(abs(errors), 1e-20)) * hqq_norm)),
        norm(row_sum(powers)),
        squares(row_sum(errors * errors)) {}

  Value codes;
  Value elements;
  Value errors;
  Value powers;
  Value norm;
  Value squares;
};

Values first_losses(Value x, Value scale, Value zero, Value top) {
  const HqqCandidate first(x, scale, zero, top, scale);
  return {first.norm, first.squares};
}

/// Judges the current numbers against the best, and fits the next.
Values hqq_round(Value x, Value scale, Value zero, Value best_scale, Value best_zero,
                 Value best_loss, Value first_scale, Value first_norm, Value first_squares,
                 Value top, Value count, Value threshold) {
  const HqqCandidate now(x, scale, zero, top, first_scale);
  const Value size = abs(now.errors);
  const Value outliers =
      where(size > 0, copysign(maximum(size - threshold * now.powers / size, 0), now.errors), 0);
  // The targets are measured from the current line, so that a large mean cancels nothing.
  const Value misses = now.errors - outliers;
  const Value mean_code = row_sum(now.codes) / count;
  const Value mean_miss = row_sum(misses) / count;
  const Value variance = row_sum(now.codes * now.codes) / count - mean_code * mean_code;
  const Value covariance = row_sum(now.codes * misses) / count - mean_code * mean_miss;
  const Value next_scale =
      scale + where(variance > 0.01 / count, covariance / variance, 0) * first_scale;
  const Value next_zero = mean_code - (mean_code - zero) * (scale / next_scale) -
                          mean_miss * (first_scale / next_scale);

  // The best has the least sum of both losses, among those that lose in neither to the first.
  const Value loss = now.norm / first_norm + now.squares / first_squares;
  const Value wins = (loss < best_loss) & (now.norm <= first_norm) & (now.squares < first_squares);
  return {next_scale, next_zero, where(wins, scale, best_scale), where(wins, zero, best_zero),
          where(wins, loss, best_loss)};
}

}  // namespace
}  // namespace plait::detail

namespace plait::quant {

Groups hqq(const Tensor& w, const HqqOptions& options) {
  using namespace detail;
  const auto [bits, group] = options;
  if (!w.dtype().is_floating()) fail<TypeError>(hqq_name, "w must be floating, not ", w.dtype());
  if (bits < 1 || (bits > 4 && bits != 8))
    fail<ValueError>(hqq_name, "bits is ", bits, " but must be 1, 2, 3, 4 or 8");
  if (w.ndim() == 0 || group < 1 || w.shape(-1) % group != 0)
    fail<ValueError>(hqq_name, "w is ", w.shape(), ", whose last axis is not groups of ", group);
  static const Formula spanning(hqq_name, spanning_numbers);
  static const Formula losses(hqq_name, first_losses);
  static const Formula round(hqq_name, hqq_round);
  static const Formula coded(hqq_name, [](Value x, Value scale, Value zero, Value top) {
    return cast(hqq_code(x, scale, zero, top), uint8);
  });

  const Shape shape = joined(sublist(w.shape(), 0, -1), {w.shape(-1) / group});
  const Tensor x = w.detach().reshape(joined(shape, {group}));
  const double top = (1 << bits) - 1;
  const Tensors first = map_rows(spanning.bind(x, top));
  const Tensors bounds =
      map_rows(losses.bind(x, first[0], first[1], top), {.per_row = inputs_of(first)});
  Tensors state{first[0], first[1], first[0], first[1], full_like(first[0], 2)};
  for (int i = 0; i <= hqq_rounds; ++i) {
    const double threshold =
        std::pow(top, 2 - hqq_norm) / (first_penalty * std::pow(penalty_growth, i));
    const MapCall call =
        round.bind(x, state[0], state[1], state[2], state[3], state[4], first[0], bounds[0],
                   bounds[1], top, static_cast<double>(group), threshold);
    state = map_rows(call, {.per_row = Inputs(call.inputs.begin() + 1, call.inputs.end())});
  }
  const Tensor codes =
      map_rows(coded.bind(x, state[2], state[3], top), {.per_row = {&state[2], &state[3]}})[0];
  return {codes.reshape(w.shape()), state[2].reshape(shape), state[3].reshape(shape)};
}

}  // namespace plait::quant
