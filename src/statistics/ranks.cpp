// The statistics that are read from sorted elements.

#include "ops/kit/formula.hpp"
#include "ops/reductions/offsets.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/scan.hpp"
#include "plait/sorting.hpp"
#include "plait/statistics.hpp"
#include "primitives/backend.hpp"
#include "statistics/checks.hpp"

namespace plait {

using detail::fail;
using detail::Formula;
using detail::Value;

namespace {

/// A tensor as a matrix with one row for each result of a reduction.
struct Samples {
  Samples(const Tensor& x, const Axes& axis, bool keepdims, const char* function) {
    detail::require_real(x, function);
    const detail::AxisSet set(axis, x.ndim(), function);
    Dims axes = detail::normalize_axes(axis, x.ndim(), function);
    std::ranges::sort(axes);
    shape = reduced_shape(x.shape(), set, keepdims);
    length = reduced_count(x.shape(), set);
    rows = moveaxis(x, axes, detail::sublist(detail::iota(x.ndim()), x.ndim() - std::ssize(axes)))
               .reshape({detail::element_count(shape), length});
  }

  /// NaN for each row, which must be empty, in `dtype`. It depends on them, for their gradient.
  Tensor missing(DType dtype, const char* function) const {
    if (!dtype.is_floating()) {
      fail<ValueError>(function, "an axis to reduce is empty, and ", dtype, " has no NaN");
    }
    return rows.mean({.axis = 1}).reshape(shape);
  }

  Tensor rows;
  std::int64_t length;
  /// Of the results.
  Shape shape;
};

/// What becomes of a position between two sorted elements.
enum class Snap : std::uint8_t { none, down, up, nearest, nearest_from_one, midway, up_or_midway };

/// A quantile q lies at the position q (n + 1 - alpha - beta) + alpha - 1 of n sorted elements, as
/// Hyndman and Fan define it.
struct Method {
  std::string_view name;
  double alpha;
  double beta;
  Snap snap = Snap::none;

  bool interpolates() const { return snap == Snap::none || snap >= Snap::midway; }
};

constexpr std::array methods{
    Method{"linear", 1, 1},
    Method{"lower", 1, 1, Snap::down},
    Method{"higher", 1, 1, Snap::up},
    Method{"nearest", 1, 1, Snap::nearest},
    Method{"midpoint", 1, 1, Snap::midway},
    Method{"inverted_cdf", 0, 1, Snap::up},
    Method{"averaged_inverted_cdf", 0, 1, Snap::up_or_midway},
    Method{"closest_observation", 0, 1, Snap::nearest_from_one},
    Method{"interpolated_inverted_cdf", 0, 1},
    Method{"hazen", 0.5, 0.5},
    Method{"weibull", 0, 0},
    Method{"median_unbiased", 1.0 / 3, 1.0 / 3},
    Method{"normal_unbiased", 0.375, 0.375},
};

const Method& method_named(std::string_view name, const char* function) {
  const auto* found = std::ranges::find(methods, name, &Method::name);
  if (found != methods.end()) return *found;
  std::string known;
  for (const Method& method : methods) known += detail::text(' ', method.name);
  fail<ValueError>(function, "the method \"", name, "\" is unknown; there are", known);
}

Tensor snapped(const Tensor& position, Snap snap) {
  switch (snap) {
    case Snap::down:
      return floor(position);
    case Snap::up:
      return ceil(position);
    case Snap::nearest:
      return round(position);
    case Snap::nearest_from_one:
      return round(position + 1) - 1;
    case Snap::midway:
      return (floor(position) + ceil(position)) / 2;
    case Snap::up_or_midway:
      return (floor(position) + 1 + ceil(position)) / 2;
    default:
      return position;
  }
}

/// The point at the fraction `weight` from a to b. It is exact at both, and for equal ones.
Value between(const Value& a, const Value& b, const Value& weight) {
  const Value gap = b - a;
  const Value near = where(weight < 0.5, a + gap * weight, b - gap * (1 - weight));
  const Value far = where(weight == 0, a, a * (1 - weight) + b * weight);
  return where(isinf(gap) | isnan(gap), far, near);
}

/// As `between`, for integers, which are rounded no earlier than they must be.
Value between_integers(const Value& a, const Value& b, const Value& weight) {
  const DType dtype = weight.dtype();
  const Value gap = difference(b, a, dtype);
  const Value from_end =
      where(weight < 0.5, convert(a, dtype) + gap * weight, convert(b, dtype) - gap * (1 - weight));
  // With opposite signs, the sum cannot overflow and may be far smaller than either.
  const Value from_middle = convert(a + b, dtype) * 0.5 + gap * (weight - 0.5);
  return where((a < 0) & (b > 0) & (abs(weight - 0.5) < 0.25), from_middle, from_end);
}

/// Positions among sorted elements, as an even integer and a float, since `float32` alone would
/// lose the digits of a far one.
struct Positions {
  Positions(const Tensor& q, std::int64_t length, const Method& method) {
    static const Formula split("quantile", [](Value part, Value last, Value slope, Value start) {
      const Value fixed = cast(part * 0x1p32, uint64);
      const Value product = fixed * last;
      const Value whole = (product >> 33) << 1;
      const Value tail = part - convert(fixed, float32) * 0x1p-32;
      const Value fraction = convert(product - (whole << 32), float32) * 0x1p-32 + tail * last;
      return detail::Values{convert(whole, int64), fraction + (part * slope + start)};
    });
    const double excess = 1 - method.alpha - method.beta;
    if (q.dtype() == float64) {
      base = zeros({}, {int64, q.device()});
      rest = q * (static_cast<double>(length) + excess) + (method.alpha - 1);
    } else {
      const Tensors parts = split.bind(q, length - 1, excess + 1, method.alpha - 1).run_all();
      base = parts[0];
      rest = parts[1];
    }
    rest = clip(snapped(rest, method.snap), -base, length - 1 - base);
  }

  Tensor below() const { return base + floor(rest).astype(int64); }
  Tensor above() const { return base + ceil(rest).astype(int64); }

  Tensor base;
  Tensor rest;
};

/// `q` is from 0 to 1, in the widest float of its device, which is x's or the CPU.
Tensor quantiles(const Tensor& x, const Tensor& q, const QuantileOptions& options,
                 const char* function) {
  static const Formula picked("quantile", [](Value element, Value largest) {
    return where(isnan(largest), largest, element);
  });
  static const Formula blended(
      "quantile", [](Value below, Value above, Value weight, Value largest) {
        const DType dtype = detail::inexact_type(below.dtype());
        if (below.dtype().is_integer()) return cast(between_integers(below, above, weight), dtype);
        const auto wide = [&](const Value& y) { return convert(y, detail::compute_type(dtype)); };
        const Value blend = between(wide(below), wide(above), wide(weight));
        return cast(where(isnan(largest), wide(largest), blend), dtype);
      });
  const Method& method = method_named(options.method, function);
  const Samples samples(x, options.axis, options.keepdims, function);
  const Shape shape = detail::joined(q.shape(), samples.shape);
  detail::check_shape(shape, function);
  if (samples.length == 0) {
    const DType dtype = method.interpolates() ? detail::inexact_type(x.dtype()) : x.dtype();
    return broadcast_to(samples.missing(dtype, function), shape).copy();
  }
  const Positions positions(q.flatten(), samples.length, method);
  const Tensor order = argsort(samples.rows);
  const auto moved = [&](const Tensor& y, DType dtype) {
    return y.astype(dtype, {.copy = false, .device = x.device()});
  };
  const auto ranked = [&](const Tensor& ranks) {
    return take_along_axis(samples.rows, take(order, moved(ranks, int64), {.axis = 1}));
  };
  const Tensor largest = take_along_axis(samples.rows, narrow(order, 1, -1, 1));
  const Tensor results =
      method.interpolates()
          ? blended(ranked(positions.below()), ranked(positions.above()),
                    moved(positions.rest - floor(positions.rest), detail::widest_float(x.device())),
                    largest)
          : picked(ranked(positions.below()), largest);
  return results.T().contiguous().reshape(shape);
}

/// The numbers as fractions of `whole`, in `float64`.
Tensor fractions(const Tensor& x, const NestedList& q, double whole, const char* function) {
  std::vector<double> parts;
  for (const Scalar& number : q.numbers()) {
    if (number.dtype().is_complex())
      fail<TypeError>(function, "q is ", number, " but must be real");
    parts.push_back(number.to<double>() / whole);
    const bool is_in_range = parts.back() >= 0 && parts.back() <= 1;
    if (!is_in_range) fail<ValueError>(function, "q is ", number, " but must be from 0 to ", whole);
  }
  const TensorOptions options{float64, detail::device_for_float64(x.device())};
  return parts.size() == 1 ? full(q.shape(), parts[0], options)
                           : asarray(parts, options).reshape(q.shape());
}

Tensor fractions(const Tensor& q, double whole, const char* function, const char* refusal) {
  detail::require_real(q, function);
  const Tensor parts = q.astype(detail::widest_float(q.device()), {.copy = false}) / whole;
  detail::require_all((parts >= 0) & (parts <= 1), refusal);
  return parts;
}

}  // namespace

Tensor median(const Tensor& x, const ReduceOptions& options) {
  return quantiles(x, fractions(x, 0.5, 1, "median"),
                   {.axis = options.axis, .keepdims = options.keepdims}, "median");
}

Tensor quantile(const Tensor& x, const NestedList& q, const QuantileOptions& options) {
  return quantiles(x, fractions(x, q, 1, "quantile"), options, "quantile");
}

Tensor quantile(const Tensor& x, const Tensor& q, const QuantileOptions& options) {
  return quantiles(x, fractions(q, 1, "quantile", "quantile: q must be from 0 to 1"), options,
                   "quantile");
}

Tensor percentile(const Tensor& x, const NestedList& q, const QuantileOptions& options) {
  return quantiles(x, fractions(x, q, 100, "percentile"), options, "percentile");
}

Tensor percentile(const Tensor& x, const Tensor& q, const QuantileOptions& options) {
  return quantiles(x, fractions(q, 100, "percentile", "percentile: q must be from 0 to 100"),
                   options, "percentile");
}

// In sorted order, the first place where a run is longest holds the smallest commonest element.
ModeResult mode(const Tensor& x, const ModeOptions& options) {
  static const Formula run_start("mode", [](Value element, Value previous, Value position) {
    return where((element == previous) | isnan(previous), 0, position);
  });
  static const Formula run_length("mode",
                                  [](Value element, Value position, Value start, Value omits) {
                                    return where(isnan(element) & omits, 0, position - start + 1);
                                  });
  const Samples samples(x, options.axis, options.keepdims, "mode");
  const bool omits = detail::omits_nan(x, options.nan_policy, "mode", "mode: x holds a NaN");
  if (samples.length == 0) {
    return {samples.missing(x.dtype(), "mode"), zeros(samples.shape, {int64, x.device()})};
  }
  const Tensor sorted = sort(samples.rows);
  const Tensor positions = arange(samples.length, {.device = x.device()});
  const Tensor starts = run_start(sorted, roll(sorted.detach(), {1}, {.axis = 1}), positions);
  const Tensor lengths = run_length(sorted, positions, cumulative_max(starts, {.axis = 1}), omits);
  const Tensor longest = lengths.argmax({.axis = 1, .keepdims = true});
  return {take_along_axis(sorted, longest).reshape(samples.shape),
          take_along_axis(lengths, longest).reshape(samples.shape)};
}

}  // namespace plait
