#include "nn/summed_batch_norm.hpp"

#include "plait/creation.hpp"
#include "plait/index.hpp"
#include "plait/manipulation.hpp"
#include "primitives/backend.hpp"
#include "transforms/fused.hpp"

namespace plait::detail {
namespace {

constexpr const char* summed_norm_name = "batch_norm";
/// The pivot is the mean of one pixel in so many. Its square distance from the true mean is then at
/// most that many variances, so subtracting the two leaves more bits than the result has.
constexpr std::int64_t pivot_spacing = 1024;
/// As in Blue's algorithm, the squares are also summed at a scale at which none overflows.
constexpr double shrinking = 0x1p-80;
/// This keeps the plain sum from overflowing.
constexpr double damping = 0x1p-40;
/// Squares that underflow are negligible beside an eps of this size.
constexpr double least_summed_eps = 1e-20;

/// Half of x's distance from the pivot, which cannot overflow. `shift` is minus half the pivot.
Value half_offset(const Value& x, const Value& shift) { return mul_add(widen(x), 0.5, shift); }

/// The sums [1, channels, 1] of each of a formula's results, for tensors that broadcast to x.
Tensors channel_sums(const Formula& formula, Tensors operands) {
  for (Tensor& operand : operands) operand = transpose(operand, 1, 2);
  const std::vector<Argument> arguments(operands.begin(), operands.end());
  const MapCall call = formula.bind_all(arguments);
  Tensors sums = map_rows(call, {.summed = Flags(call.map.program->outputs.size(), true)});
  for (Tensor& sum : sums) sum = transpose(sum, 1, 2);
  return sums;
}

/// After x, the weight and the bias, a channel's numbers: the normalized element is
/// `half_offset(x, shift) * gain - lift`.
enum SummedNormInput : std::uint8_t { image, gamma, beta, shift_input, gain_input, lift_input };

Tensors summed_norm(const Tensors& in) {
  static const Formula line(summed_norm_name, [](Value weight, Value bias, Value gain, Value lift) {
    const Value wide = convert(weight, float32);
    return Values{wide * gain, convert(bias, float32) - wide * lift};
  });
  static const Formula apply(summed_norm_name, [](Value x, Value shift, Value slope, Value base) {
    return cast(mul_add(half_offset(x, shift), slope, base), x.dtype());
  });
  const Tensors numbers = line.bind(in[gamma].reshape({-1, 1}), in[beta].reshape({-1, 1}),
                                    in[gain_input], in[lift_input])
                              .run_all();
  return {apply(in[image], in[shift_input], numbers[0], numbers[1])};
}

Tensors summed_norm_gradients(const Tensors& in, const Tensors& /*outputs*/,
                              const Tensors& cotangents, const Flags& wanted) {
  static const Formula terms(summed_norm_name,
                             [](Value cotangent, Value x, Value shift, Value gain) {
                               const Value wide = convert(cotangent, float32);
                               return Values{wide, wide * (half_offset(x, shift) * gain)};
                             });
  static const Formula plane(summed_norm_name, [](Value total, Value moment, Value weight,
                                                  Value gain, Value lift, Value count) {
    const Value by_weight = moment - lift * total;
    const Value slope = convert(weight, float32) * (gain / 2);
    const Value tilt = -slope * (by_weight / count);
    return Values{by_weight, slope, tilt, -slope * (total / count) - tilt * lift};
  });
  static const Formula by_x(summed_norm_name, [](Value cotangent, Value x, Value shift, Value gain,
                                                 Value slope, Value tilt, Value base) {
    const Value rest = mul_add(half_offset(x, shift) * gain, tilt, base);
    return cast(mul_add(convert(cotangent, float32), slope, rest), x.dtype());
  });
  const Tensor& x = in[image];
  const std::int64_t count = x.shape(0) * x.shape(2);
  const Tensors sums = channel_sums(terms, {cotangents[0], x, in[shift_input], in[gain_input]});
  const Tensors numbers = plane
                              .bind(sums[0], sums[1], in[gamma].reshape({-1, 1}), in[gain_input],
                                    in[lift_input], static_cast<double>(count))
                              .run_all();
  Tensors gradients(in.size());
  if (wanted[image]) {
    gradients[image] =
        by_x(cotangents[0], x, in[shift_input], in[gain_input], numbers[1], numbers[2], numbers[3]);
  }
  const CastOptions in_place{.copy = false};
  if (wanted[gamma]) gradients[gamma] = numbers[0].flatten().astype(in[gamma].dtype(), in_place);
  if (wanted[beta]) gradients[beta] = sums[0].flatten().astype(in[beta].dtype(), in_place);
  return gradients;
}

}  // namespace

bool suits_channel_sums(const Tensor& x, double eps) {
  return x.dtype().itemsize() == 2 && x.size() > 0 && eps >= least_summed_eps &&
         Backend::of(x.device()).prefers_channels_last(x.dtype(), x.shape(1));
}

Moments moments_by_channel_sums(const Tensor& x) {
  static const Formula shares(summed_norm_name,
                              [](Value element, Value share) { return widen(element) * share; });
  static const Formula terms(summed_norm_name, [](Value element, Value pivot) {
    const Value half = half_offset(element, widen(pivot) * -0.5);
    const Value shrunk = half * shrinking;
    return Values{half * damping, half * half, shrunk * shrunk};
  });
  static const Formula finish(
      summed_norm_name, [](Value total, Value squares, Value shrunk, Value pivot, Value count) {
        const Value overflows = isinf(squares);
        const Value unit = where(overflows, constant_like(total, shrinking), 1);
        const Value centre = total / count * (unit / damping);
        return Values{centre, abs(where(overflows, shrunk, squares) / count - centre * centre),
                      unit / 2, widen(pivot)};
      });
  const Tensor image = x.detach();
  const Tensor sample = image[{ellipsis, slice(0, none, pivot_spacing)}];
  // In x's dtype, the pivot of a constant channel is that constant.
  const Tensor pivot =
      shares.bind(sample, 1 / static_cast<double>(sample.shape(0) * sample.shape(2)))
          .reduce(Combine::add, {{0, 2}, 3, summed_norm_name}, true, x.dtype());
  const std::int64_t count = x.shape(0) * x.shape(2);
  const Tensors sums = channel_sums(terms, {image, pivot});
  return Moments::from(
      finish.bind(sums[0], sums[1], sums[2], pivot, static_cast<double>(count)).run_all());
}

Tensor rescale_by_channel_sums(const Tensor& x, const Moments& moments,
                               const std::optional<Tensor>& weight,
                               const std::optional<Tensor>& bias, double eps,
                               Function composition) {
  static const Formula numbers_of(
      summed_norm_name, [](Value mean, Value variance, Value unit, Value pivot, Value epsilon) {
        const Value inverse = inverse_deviation(variance, unit, epsilon);
        return Values{pivot * -0.5, inverse * unit * 2, mean * inverse};
      });
  const auto or_filled = [&](const std::optional<Tensor>& given, int value) {
    return given ? *given : full({x.shape(1)}, value, {float32, x.device()});
  };
  const Tensors numbers =
      numbers_of.bind(moments.mean, moments.variance, *moments.unit, *moments.pivot, eps).run_all();
  return Fused{summed_norm_name, std::move(composition), summed_norm, summed_norm_gradients}(
      {x, or_filled(weight, 1), or_filled(bias, 0), numbers[0], numbers[1], numbers[2]})[0];
}

}  // namespace plait::detail
