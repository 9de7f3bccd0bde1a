// Distributions of counts. Inside this file a count is an `int64`, and negative if it is invalid.

#include <bit>
#include <cmath>
#include <numbers>

#include "ops/indexing/selection.hpp"
#include "plait/creation.hpp"
#include "plait/index.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/reduction.hpp"
#include "random/rejection.hpp"

namespace plait::random {

using namespace detail;

namespace {

/// Smaller means are drawn by inversion, and the rest by transformed rejection.
constexpr double large_mean = 10;
/// A count whose mean is small reaches this with a chance below 2^-56.
constexpr int inverted_counts = 48;
/// The worst cases, both at a mean of 10, are 25.5% for Poisson's and 29.1% for the binomial.
constexpr double rejection_rate = 0.3;

/// Inverts a distribution in which P(0) is `chance` and P(k + 1) / P(k) is (a - b k) / (k + 1).
Value invert(const Block& block, Value chance, const Value& a, const std::optional<Value>& b) {
  Values totals{chance};
  for (int k = 0; k + 1 < inverted_counts; ++k) {
    chance = chance * (b ? a - *b * k : a) * (1.0 / (k + 1));
    totals.push_back(totals.back() + chance);
  }
  // The total may round to less than 1, and a uniform above it would pass every count.
  const Value u = unit_uniforms(block, chance.dtype())[0] * totals.back();
  Value count = convert(u >= totals[0], int32);
  for (int k = 1; k + 1 < inverted_counts; ++k) count = count + (u >= totals[k]);
  return count;
}

/// log(k!) less Stirling's approximation, for k from 1 on.
Value stirling_error(const Value& k) {
  const Value r = 1 / k;
  const Value s = r * r;
  Value error = r * (1.0 / 12 - s * (1.0 / 360 - s * (1.0 / 1260 - s * (1.0 / 1680))));
  double factorial = 1;
  for (int i = 1; i < 10; ++i) {
    factorial *= i;
    const double stirling = std::sqrt(2 * std::numbers::pi * i) * std::pow(i / std::numbers::e, i);
    error = where(k == i, std::log(factorial / stirling), error);
  }
  return error;
}

/// -log P(k) for Poisson's distribution, where `excess` is k less the mean. No large terms cancel.
Value poisson_surprise(const Value& k, const Value& excess) {
  const Value positive = maximum(k, 1);
  const Value general = positive * exp_remainder(log1p(-excess / positive)) +
                        0.5 * log(positive * (2 * std::numbers::pi)) + stirling_error(positive);
  return where(k == 0, -excess, general);
}

/// A candidate of Hörmann's transformed rejection (1993), whose hat has the widths a and b. It is
/// an offset from the mean's whole part, which keeps the last digits of a huge count.
struct Candidate {
  Candidate(const Block& block, const Value& mean, const Value& a, const Value& b, double shift) {
    const Values uniforms = open_uniforms(block, mean.dtype());
    const Value u = uniforms[0] - 0.5;
    const Value margin = 0.5 - abs(u);
    const Value fraction = mean - floor(mean);
    offset = floor((2 * a / margin + b) * u + (fraction + shift));
    count = floor(mean) + offset;
    excess = offset - fraction;
    height = uniforms[1] / (a / (margin * margin) + b);
  }

  Value offset;
  Value count;
  /// The count less the mean.
  Value excess;
  /// Uniform below the hat, but for a constant factor.
  Value height;
};

Value joined_count(const Value& mean, const Value& small, const Value& offset) {
  const Value large = convert(floor(mean), int64) + convert(offset, int64);
  return where(mean < large_mean, small, where(isnan(mean + offset), -1, large));
}

Value poisson_by_inversion(const Block& block, Value lam) {
  const Value mean = minimum(typed(lam), large_mean);
  return invert(block, exp(-mean), mean, std::nullopt);
}

/// Hörmann's PTRS. An element whose mean is small or invalid is given another, and ignored later.
Value poisson_trial(const Block& block, Value lam) {
  const Value given = typed(lam);
  const Value mean = where(given >= large_mean, given, large_mean);
  const Value b = 0.931 + 2.53 * sqrt(mean);
  const Candidate k(block, mean, 0.02483 * b - 0.059, b, 0.43);
  // The published hat lies up to 0.6% below some probabilities, as at a mean of 14.04.
  const Value height = k.height * (1.01 * (1.1239 + 1.1328 / (b - 3.4)));
  return where((k.count >= 0) & (log(height) <= -poisson_surprise(k.count, k.excess)), k.offset,
               rejected);
}

/// A binomial distribution, turned to count the rarer of success and failure.
struct Rarer {
  Rarer(const Value& trials, const Value& chance)
      : n(convert(convert(trials, int64), chance.dtype())),
        p(minimum(typed(chance), 1 - typed(chance))),
        mean(n * p) {}

  Value n;
  Value p;
  Value mean;
};

Value binomial_by_inversion(const Block& block, Value trials, Value chance) {
  const Rarer given(trials, chance);
  const Value p = where(given.mean < large_mean, given.p, 0);
  const Value odds = p / (1 - p);
  return invert(block, exp(given.n * log1p(-p)), odds * given.n, odds);
}

/// Hörmann's BTRS. A binomial probability is in proportion to Poisson's for the successes times
/// Poisson's for the failures.
Value binomial_trial(const Block& block, Value trials, Value chance) {
  const Rarer given(trials, chance);
  const Value n = where(given.mean >= large_mean, given.n, 2 * large_mean);
  const Value p = where(given.mean >= large_mean, given.p, 0.5);
  const Value mean = n * p;
  const auto surprise = [&](const Value& count, const Value& excess) {
    return poisson_surprise(count, excess) + poisson_surprise(n - count, -excess);
  };
  const Value deviation = sqrt(mean * (1 - p));
  const Value b = 1.15 + 2.53 * deviation;
  const Candidate k(block, mean, 0.0248 * b - 0.0873 + 0.01 * p, b, 0.5);
  const Value fraction = mean - floor(mean);
  const Value to_mode = floor(fraction + p);
  const Value bound =
      surprise(floor(mean) + to_mode, to_mode - fraction) - surprise(k.count, k.excess);
  const Value height = k.height * ((2.83 + 5.1 / b) * deviation);
  return where((k.count >= 0) & (k.count <= n) & (log(height) <= bound), k.offset, rejected);
}

/// The count by inversion and the offset by rejection. A mean other than NaN spares one of them.
std::array<Parameter, 2> draw_both_ways(const Sampler& inversion, const Sampler& trial,
                                        const std::vector<Parameter>& parameters, double mean,
                                        const Draw& request) {
  std::array<Parameter, 2> drawn{Scalar(0), Scalar(0.0)};
  if (std::isnan(mean) || mean < large_mean) {
    drawn[0] = inversion.draw_each(request, {parameters.begin(), parameters.end()});
  }
  if (std::isnan(mean) || mean >= large_mean) {
    drawn[1] = first_accepted(trial, rejection_rate, parameters, request);
  }
  return drawn;
}

Tensor draw_binomial(const Parameter& n, const Parameter& p, const Draw& request) {
  static const Sampler inversion = Sampler::of<binomial_by_inversion>("binomial");
  static const Sampler trial = Sampler::of<binomial_trial>("binomial");
  static const Formula finish(
      "binomial", [](Value trials, Value chance, Value small, Value offset) {
        const Value k = joined_count(Rarer(trials, chance).mean, small, offset);
        const Value total = convert(trials, int64);
        return where((total < 0) | (k < 0), -1, where(typed(chance) > 0.5, total - k, k));
      });
  double mean = not_a_number;
  if (!n.tensor.defined() && !p.tensor.defined()) {
    mean = n.number.to<double>() * std::min(p.number.to<double>(), 1 - p.number.to<double>());
  }
  const auto [small, offset] = draw_both_ways(inversion, trial, {n, p}, mean, request);
  return finish(n, p, small, offset);
}

/// A number of trials as a count. Throws for a number that is none, or that the dtype cannot hold.
Parameter checked_trials(const Operand& n, const Draw& request) {
  static const Formula as_count("binomial", [](Value x) {
    if (!x.dtype().is_floating()) return convert(x, int64);
    return where((x == floor(x)) & (x < 0x1p63), convert(x, int64), -1);
  });
  if (n.tensor()) return as_count(n);
  const double value = real_number(n.scalar(), request.function);
  const bool fits = value < 0x1p63 || std::holds_alternative<std::int64_t>(n.scalar().value());
  if (value < 0 || value != std::floor(value) || !fits) {
    fail<ValueError>(request.function, "n is ", n.scalar(),
                     ", but must be whole, from 0 to 2^63 - 1");
  }
  check_fits(n.scalar().to<std::int64_t>(), request.dtype, request.function);
  return Scalar(n.scalar().to<std::int64_t>());
}

Tensor to_dtype(const Tensor& counts, DType dtype) {
  static const Formula formula("random",
                               [](Value k, Value to) { return count_or_mark(k, to.dtype()); });
  return formula(counts, dtype);
}

Value bernoulli_draw(const Block& block, Value chance, Value to) {
  const Value p = typed(chance);
  const Value success = unit_uniforms(block, p.dtype())[0] < p;
  if (to.dtype() == bool_) return success;
  return count_or_mark(where(isnan(p), -1, convert(success, int64)), to.dtype());
}

/// `pvals` with NumPy's rule for the last class, and zeros up to a power of two. Some weight of an
/// invalid row is NaN.
Tensor class_weights(const Tensor& pvals, const Draw& request) {
  static const Formula last_weight("multinomial", [](Value given, Value others, Value tolerance) {
    const Value weight = where(abs(given + others - 1) > tolerance, 1 - others, given);
    return nan_unless(weight >= 0, weight);
  });
  const double eps = pvals.dtype().is_floating() ? finfo(pvals.dtype()).eps : 0;
  const Tensor p = checked(pvals.detach(), probabilities, "pvals", request).tensor;
  const Tensor others = p[{ellipsis, slice(0, -1)}];
  const Tensor last =
      last_weight(p[{ellipsis, slice(-1)}], sum(others, {.axis = -1, .keepdims = true}),
                  std::max(2 * eps, 1e-5));
  const auto width = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(p.shape(-1)));
  const Shape padding = joined(sublist(p.shape(), 0, -1), {width - p.shape(-1)});
  return concat({others, last, zeros(padding, {p.dtype(), p.device()})}, {.axis = -1});
}

/// Shares `totals` [..., 1] out among the weights: first among their pairs, then within each.
Tensor share_out(const Tensor& totals, const Tensor& weights, const Draw& request) {
  // Counting the lighter of the two keeps the digits of a tiny probability.
  static const Formula lighter_chance("multinomial", [](Value a, Value b) {
    return where(a + b == 0, 0, minimum(a, b) / (a + b));
  });
  static const Formula split("multinomial", [](Value total, Value lighter, Value a, Value b) {
    const Value heavier = where(lighter < 0, -1, total - lighter);
    return Values{where(a < b, lighter, heavier), where(a < b, heavier, lighter)};
  });
  if (weights.shape(-1) == 1) return where(isnan(weights), -1, totals);
  const Tensor a = weights[{ellipsis, slice(0, none, 2)}];
  const Tensor b = weights[{ellipsis, slice(1, none, 2)}];
  const Tensor pairs = share_out(totals, a + b, request);
  const Tensor lighter =
      draw_binomial(pairs, lighter_chance(a, b), request.with(pairs.shape(), int64));
  return stack(split.bind(pairs, lighter, a, b).run_all(), {.axis = -1}).flatten(-2, -1);
}

}  // namespace

Tensor bernoulli(const Operand& p, const DrawOptions& options) {
  static const Sampler sampler = Sampler::of<bernoulli_draw>("bernoulli");
  const Draw request = resolve(options, {p}, Outcome::counts_or_booleans, "bernoulli");
  const auto scope = no_grad();
  const Parameter chance = checked(p, probabilities, "p", request);
  if (request.dtype != bool_ || !p.tensor())
    return sampler.draw_each(request, {chance, request.dtype});
  // Only an index out of range can report a fault from a device without waiting for it.
  const Tensor outcomes = arange(2, {.device = request.device}) == 1;
  return gather(outcomes, select_on_axis(outcomes, sampler.draw_each(request, {chance, int64}), 0,
                                         "bernoulli: p must be from 0 to 1"));
}

Tensor poisson(const Operand& lam, const DrawOptions& options) {
  static const Sampler inversion = Sampler::of<poisson_by_inversion>("poisson");
  static const Sampler trial = Sampler::of<poisson_trial>("poisson");
  static const Formula finish("poisson", [](Value mean, Value small, Value offset, Value to) {
    return count_or_mark(joined_count(typed(mean), small, offset), to.dtype());
  });
  const Draw request = resolve(options, {lam}, Outcome::counts, "poisson");
  const auto scope = no_grad();
  const Parameter mean = checked(lam, {0, 9e18, "from 0 to 9e18"}, "lam", request);
  const double known = lam.tensor() ? not_a_number : mean.number.to<double>();
  const auto [small, offset] = draw_both_ways(inversion, trial, {mean}, known, request);
  return finish(mean, small, offset, request.dtype);
}

Tensor binomial(const Operand& n, const Operand& p, const DrawOptions& options) {
  const Draw request = resolve(options, {n, p}, Outcome::counts, "binomial");
  const auto scope = no_grad();
  const Parameter trials = checked_trials(n, request);
  return to_dtype(draw_binomial(trials, checked(p, probabilities, "p", request), request),
                  request.dtype);
}

Tensor multinomial(const Operand& n, const Tensor& pvals, const DrawOptions& options) {
  if (pvals.ndim() == 0 || pvals.shape(-1) == 0) {
    fail<ValueError>("multinomial", "pvals is ", pvals.shape(), ", with no class to count");
  }
  const Draw request = resolve(options, {n, {pvals, 1}}, Outcome::counts, "multinomial");
  const auto scope = no_grad();
  const Parameter trials = checked_trials(n, request);
  const Tensor totals =
      n.tensor() ? trials.tensor : full({}, trials.number, {int64, request.device});
  const Tensor counts = share_out(expand_dims(broadcast_to(totals, request.shape), -1),
                                  class_weights(pvals, request), request);
  return to_dtype(narrow(counts, -1, 0, pvals.shape(-1)), request.dtype);
}

}  // namespace plait::random
