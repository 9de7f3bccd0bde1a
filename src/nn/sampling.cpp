// Sampling without sorting the vocabulary. Probabilities become integer masses, whose sums are
// exact in any order. Top-k and top-p each find the lowest logit that they keep by radix selection
// over histograms, and the draw inverts the running total of the masses that are left.

#include "plait/sampling.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "nn/checks.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/kit/parameter.hpp"
#include "ops/reductions/order_key.hpp"
#include "plait/index.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/reduction.hpp"
#include "plait/scan.hpp"
#include "plait/sorting.hpp"

namespace plait::nn {

using namespace detail;

namespace {

constexpr const char* sample_name = "sample";

/// What a setting may be. `complaint` is the message for a tensor, whose values are not known here.
struct SettingRule {
  const char* name;
  double low;
  double high;
  bool is_whole;
  const char* range;
  const char* complaint;
};

constexpr double largest_setting = std::numeric_limits<float>::max();
// clang-format off
constexpr SettingRule temperature_rule{"temperature", 0, largest_setting, false,
    "finite and not negative", "sample: a temperature is negative or not finite"};
constexpr SettingRule top_k_rule{"top_k", 1, largest_setting, true,
    "a whole number of at least 1", "sample: a top_k is below 1"};
constexpr SettingRule top_p_rule{"top_p", 0, 1, false,
    "from 0 to 1", "sample: a top_p is not from 0 to 1"};
constexpr SettingRule min_p_rule{"min_p", 0, 1, false,
    "from 0 to 1", "sample: a min_p is not from 0 to 1"};
// clang-format on

/// The setting as a number, or as a tensor that broadcasts to the logits.
Parameter checked_setting(const RowSetting& setting, const SettingRule& rule,
                          const Tensor& logits) {
  static const Formula is_within(sample_name, [](Value given, Value low, Value high) {
    const Value value = widen(to_inexact(given));
    return (value >= low) & (value <= high);
  });
  if (!setting.tensor) {
    const double value = setting.number;
    if (value >= rule.low && value <= rule.high && (!rule.is_whole || value == std::floor(value)))
      return Scalar(value);
    fail<ValueError>(sample_name, rule.name, " is ", value, " but must be ", rule.range);
  }
  const Tensor values = setting.tensor->detach();
  if (!values.dtype().is_integer() && (rule.is_whole || !values.dtype().is_floating())) {
    fail<TypeError>(sample_name, rule.name, " cannot be ", values.dtype());
  }
  if (!broadcasts_to(values.shape(), sublist(logits.shape(), 0, -1))) {
    fail<ValueError>(sample_name, rule.name, " is ", values.shape(), " and the logits are ",
                     logits.shape(), ", but it must be a number or one for each row");
  }
  if (values.device() != logits.device()) {
    fail<ValueError>(sample_name, rule.name, " is on ", values.device(), " and the logits on ",
                     logits.device(), "; move it with to_device");
  }
  require_all(is_within(values, rule.low, rule.high), rule.complaint);
  return expand_dims(values, -1);
}

Tensor along_rows(const MapCall& call, Combine combine, const Tensor& like) {
  return call.reduce(combine, AxisSet(-1, like.ndim(), sample_name), true);
}

/// An unsigned integer that is lower for a larger logit.
Value rank_key(const Value& logit) { return order_key(-logit); }

/// The masses of the fewest likeliest tokens that weigh `wanted(total, setting)`, which must be
/// from 1 to the row's total weight. Each round settles one digit of the last such token's key.
Tensor keep_by_weight(const Tensor& masses, const Tensor& logits, const Tensor& weights,
                      const Formula& wanted, const Parameter& setting) {
  static const Formula vote(sample_name, [](Value logit, Value weight, Value known, Value shift,
                                            Value bits, Value last_bin) {
    const Value upper = rank_key(logit) >> shift;
    const Value counts = ((upper >> bits) == known) & (weight != 0);
    // The others add 0 to bins all over, since a GPU's additions to one bin take turns.
    return Values{where(counts, convert(upper, int64), logit.builder().index()) & last_bin,
                  where(counts, convert(weight, int64), 0)};
  });
  static const Formula digit_if_enough(
      sample_name, [](Value total, Value goal, Value known, Value bits, Value last_bin, Value to) {
        const Value digit = where(total >= goal, total.builder().index(), last_bin) & last_bin;
        return convert(known, to.dtype()) << bits | convert(digit, to.dtype());
      });
  static const Formula shortfall(
      sample_name, [](Value total, Value goal) { return where(total < goal, goal - total, goal); });
  static const Formula kept(sample_name, [](Value mass, Value logit, Value last_key) {
    return where(rank_key(logit) <= last_key, mass, 0);
  });
  // A histogram has about as many bins as a row has tokens, so it costs about one pass.
  const int all_bits = key_bits(logits.dtype());
  const int most_bits = std::clamp<int>(std::bit_width<std::uint64_t>(logits.shape(-1)), 4, 16);
  const int bits = static_cast<int>(ceil_div(all_bits, ceil_div(all_bits, most_bits)));
  const std::int64_t last_bin = (std::int64_t{1} << bits) - 1;
  const DType key = all_bits > 32 ? uint64 : uint32;
  const Tensor empty_bins = broadcast_zeros(joined(sublist(logits.shape(), 0, -1), {last_bin + 1}),
                                            int64, logits.device());

  Parameter known = Scalar(0);
  Tensor goal;
  for (int shift = (all_bits - 1) / bits * bits; shift >= 0; shift -= bits) {
    const Tensors votes = vote.bind(logits, weights, known, shift, bits, last_bin).run_all();
    const IndexedSelection bins = select_along_axis(empty_bins, votes[0], -1, sample_name);
    const Tensor totals =
        cumulative_sum(scatter(empty_bins, bins, votes[1], Combine::add), {.axis = -1});
    if (!goal.defined()) goal = wanted(narrow(totals, -1, last_bin, 1), setting);
    known = along_rows(digit_if_enough.bind(totals, goal, known, bits, last_bin, key),
                       Combine::minimum, totals);
    if (shift > 0) goal = along_rows(shortfall.bind(totals, goal), Combine::minimum, totals);
  }
  return kept(masses, logits, known);
}

Tensor keep_top_k(const Tensor& masses, const Tensor& logits, const Parameter& k) {
  static const Formula count(
      sample_name, [](Value total, Value most) { return minimum(total, cast(most, int64)); });
  // For a small k, `topk` looks closely at only a few blocks of the row.
  if (!k.tensor.defined() && 256 * k.number.to<double>() <= logits.shape(-1)) {
    const Tensor largest = topk(logits, k.number.to<std::int64_t>()).values;
    return where(logits >= largest[{ellipsis, slice(-1)}], masses, 0);
  }
  return keep_by_weight(masses, logits, masses > 0, count, k);
}

Tensor keep_top_p(const Tensor& masses, const Tensor& logits, const Parameter& p) {
  static const Formula share(sample_name, [](Value total, Value given) {
    const Value fraction = convert(given, float32);
    const Value mass = cast(convert(total, float32) * fraction, int64);
    return where(fraction < 1, minimum(maximum(mass, 1), total), total);
  });
  return keep_by_weight(masses, logits, masses, share, p);
}

/// Each token's probability over the likeliest one's, times `scale`.
Tensor masses_of(const Tensor& logits, const Parameter& temperature, double scale) {
  static const Formula mass(sample_name, [](Value logit, Value peak, Value divisor, Value unit) {
    const Value gap = widen(logit) - peak;
    return cast(where(logit == peak, 1, exp(gap / convert(divisor, gap.dtype()))) * unit, int64);
  });
  const Tensor peak = max(logits, {.axis = -1, .keepdims = true});
  require_all(peak > -std::numeric_limits<double>::infinity(),
              "sample: a row of logits has a NaN, or nothing but -infinity");
  return mass(logits, peak, temperature, scale);
}

/// The token on which a random point falls, with the masses laid end to end. In a greedy row only
/// the largest logits have mass, and the point is 0.
Tensor draw_by_mass(const Tensor& masses, const Parameter& temperature,
                    const std::optional<random::Generator>& generator) {
  constexpr std::int64_t fractions = std::int64_t{1} << 62;
  static const Formula point_within(sample_name, [](Value fraction, Value total, Value divisor) {
    const Value point = multiply_high(convert(fraction, uint64) << 2, convert(total, uint64));
    return where(convert(divisor, float32) == 0, 0, convert(point, int64));
  });
  static const Formula is_passed(
      sample_name, [](Value end, Value point) { return convert(end <= point, int64); });
  const std::int64_t last = masses.shape(-1) - 1;
  const Tensor ends = cumulative_sum(masses, {.axis = -1});
  const Tensor totals = narrow(ends, -1, last, 1);
  const Tensor points = point_within(
      random::integers(0, fractions, {totals.shape(), int64, masses.device(), generator}), totals,
      temperature);
  const Tensor inner_ends = narrow(ends, -1, 0, last);
  return squeeze(along_rows(is_passed.bind(inner_ends, points), Combine::add, ends), -1);
}

}  // namespace

Tensor sample(const Tensor& logits, const SampleOptions& options) {
  static const Formula keep_min_p(sample_name, [](Value mass, Value least, Value unit) {
    return where(convert(mass, float32) >= convert(least, float32) * unit, mass, 0);
  });
  require_floating(logits, "logits", sample_name);
  if (logits.ndim() == 0 || logits.shape(-1) == 0) {
    fail<ValueError>(sample_name, "the logits are ", logits.shape(), ", with no token to draw");
  }
  const auto checked_if_set = [&](const std::optional<RowSetting>& setting,
                                  const SettingRule& rule) {
    return setting ? std::optional(checked_setting(*setting, rule, logits)) : std::nullopt;
  };
  const auto is_number = [](const RowSetting& setting, double number) {
    return !setting.tensor && setting.number == number;
  };
  const Parameter temperature = checked_setting(options.temperature, temperature_rule, logits);
  const auto top_k = checked_if_set(options.top_k, top_k_rule);
  const auto top_p = checked_if_set(options.top_p, top_p_rule);
  const auto min_p = checked_if_set(options.min_p, min_p_rule);
  if (is_number(options.temperature, 0)) return argmax(logits, {.axis = -1});

  const Tensor given = logits.detach();
  // A row's masses then sum to less than 2^62.
  const double scale =
      std::ldexp(1, 62 - static_cast<int>(std::bit_width<std::uint64_t>(given.shape(-1))));
  Tensor masses = masses_of(given, temperature, scale);
  if (top_k) masses = keep_top_k(masses, given, *top_k);
  if (top_p && !is_number(*options.top_p, 1)) masses = keep_top_p(masses, given, *top_p);
  if (min_p) masses = keep_min_p(masses, *min_p, scale);
  return draw_by_mass(masses, temperature, options.generator);
}

}  // namespace plait::nn
