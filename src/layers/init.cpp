#include "plait/init.hpp"

#include <cmath>
#include <numbers>

#include "nn/checks.hpp"
#include "ops/kit/formula.hpp"
#include "plait/autograd.hpp"
#include "plait/linalg.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/special.hpp"

namespace plait::nn::init {

using detail::fail;

namespace {

using OptionalGenerator = std::optional<random::Generator>;

Tensor filled(const Tensor& x, const Operand& values) {
  const auto scope = no_grad();
  return x.assign(values);
}

/// Draws are made in the compute type, since a narrow float has too few values to transform.
random::DrawOptions draws_for(const Tensor& x, const OptionalGenerator& generator,
                              const char* function) {
  detail::require_floating(x, "x", function);
  return {x.shape(), detail::compute_type(x.dtype()), x.device(), generator};
}

struct Fans {
  Fans(const Tensor& x, const char* function) {
    if (x.ndim() < 2) fail<ValueError>(function, "x is ", x.shape(), " but must be [out, in, ...]");
    const std::int64_t taps = detail::element_count(detail::sublist(x.shape(), 2));
    in = static_cast<double>(std::max<std::int64_t>(x.shape(1) * taps, 1));
    out = static_cast<double>(std::max<std::int64_t>(x.shape(0) * taps, 1));
  }

  double in;
  double out;
};

double xavier_deviation(const Tensor& x, double gain, const char* function) {
  const Fans fans(x, function);
  return gain * std::sqrt(2 / (fans.in + fans.out));
}

double kaiming_deviation(const Tensor& x, const KaimingOptions& options, const char* function) {
  const Fans fans(x, function);
  if (options.mode != "fan_in" && options.mode != "fan_out")
    fail<ValueError>(function, "the mode \"", options.mode, "\" is neither fan_in nor fan_out");
  return calculate_gain(options.nonlinearity, options.a) /
         std::sqrt(options.mode == "fan_in" ? fans.in : fans.out);
}

Tensor uniform_of_deviation(const Tensor& x, double deviation, const OptionalGenerator& generator) {
  const double bound = std::numbers::sqrt3 * deviation;
  return uniform(x, {-bound, bound, generator});
}

}  // namespace

Tensor constant(const Tensor& x, const Scalar& value) { return filled(x, value); }
Tensor zeros(const Tensor& x) { return filled(x, 0); }
Tensor ones(const Tensor& x) { return filled(x, 1); }

Tensor uniform(const Tensor& x, const UniformOptions& options) {
  return filled(x,
                random::uniform(options.a, options.b, draws_for(x, options.generator, "uniform")));
}

Tensor normal(const Tensor& x, const NormalOptions& options) {
  return filled(
      x, random::normal(options.mean, options.std, draws_for(x, options.generator, "normal")));
}

Tensor trunc_normal(const Tensor& x, const TruncNormalOptions& options) {
  constexpr const char* function = "trunc_normal";
  const auto& [mean, deviation, a, b, generator] = options;
  if (!(deviation > 0 && a < b && a < mean + 4 * deviation && b > mean - 4 * deviation)) {
    fail<ValueError>(function, "next to no normal numbers of mean ", mean, " and std ", deviation,
                     " lie from ", a, " to ", b);
  }
  // By the inverse of the distribution function, which is infinite at ±1.
  const double scale = deviation * std::numbers::sqrt2;
  const double limit = 1 - (x.dtype() == float64 ? 0x1p-53 : 0x1p-24);
  const Tensor levels = random::uniform(std::max(std::erf((a - mean) / scale), -limit),
                                        std::min(std::erf((b - mean) / scale), limit),
                                        draws_for(x, generator, function));
  return filled(x, minimum(maximum(special::erfinv(levels) * scale + mean, a), b));
}

double calculate_gain(std::string_view nonlinearity, double param) {
  if (nonlinearity == "linear" || nonlinearity == "sigmoid" || nonlinearity.starts_with("conv"))
    return 1;
  if (nonlinearity == "tanh") return 5.0 / 3;
  if (nonlinearity == "relu") return std::numbers::sqrt2;
  if (nonlinearity == "selu") return 0.75;
  if (nonlinearity == "leaky_relu") return std::sqrt(2 / (1 + param * param));
  fail<ValueError>("calculate_gain", "unknown nonlinearity \"", nonlinearity,
                   "\"; there are linear, sigmoid, tanh, relu, selu and leaky_relu");
}

Tensor xavier_uniform(const Tensor& x, const GainOptions& options) {
  return uniform_of_deviation(x, xavier_deviation(x, options.gain, "xavier_uniform"),
                              options.generator);
}

Tensor xavier_normal(const Tensor& x, const GainOptions& options) {
  return normal(x, {0, xavier_deviation(x, options.gain, "xavier_normal"), options.generator});
}

Tensor kaiming_uniform(const Tensor& x, const KaimingOptions& options) {
  return uniform_of_deviation(x, kaiming_deviation(x, options, "kaiming_uniform"),
                              options.generator);
}

Tensor kaiming_normal(const Tensor& x, const KaimingOptions& options) {
  return normal(x, {0, kaiming_deviation(x, options, "kaiming_normal"), options.generator});
}

Tensor orthogonal(const Tensor& x, const GainOptions& options) {
  constexpr const char* function = "orthogonal";
  const Fans fans(x, function);
  if (x.size() == 0) return x;
  const Tensor drawn = random::normal(draws_for(x, options.generator, function)).flatten(1);
  const bool is_wide = static_cast<double>(x.shape(0)) < fans.in;
  const auto [q, r] = linalg::qr(is_wide ? drawn.T() : drawn);
  // With a positive diagonal in R, Q is uniform among all orthonormal matrices.
  const Tensor columns = where(diag(r) < 0, -q, q) * options.gain;
  return filled(x, (is_wide ? columns.T() : columns).reshape(x.shape()));
}

}  // namespace plait::nn::init
