#include <cmath>

#include "ops/indexing/totals.hpp"
#include "ops/kit/formula.hpp"
#include "ops/reductions/offsets.hpp"
#include "ops/reductions/reduction.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/sorting.hpp"
#include "plait/statistics.hpp"
#include "primitives/backend.hpp"
#include "statistics/checks.hpp"

namespace plait {

using detail::fail;
using detail::Formula;
using detail::Value;

namespace {

constexpr const char* function = "histogram";

void check_sample(const Tensor& x, const HistogramOptions& options) {
  detail::require_real(x, function);
  if (options.weights && options.weights->shape() != x.shape()) {
    fail<ValueError>(function, "x is ", x.shape(), " but the weights are ",
                     options.weights->shape());
  }
}

/// The edges of equal bins as `dtype`, rounded as NumPy's are so that elements on them fall alike.
Tensor equal_edges(const Tensor& low, const Tensor& high, std::int64_t bins, DType dtype) {
  static const Formula spaced(function, [](Value from, Value to, Value count, Value result) {
    const Value first = where(from == to, from - 0.5, from);
    const Value last = where(from == to, to + 0.5, to);
    const Value i = from.builder().index();
    return cast(where(i == count, last, i * ((last - first) / count) + first), result.dtype());
  });
  return spaced.bind(low, high, bins, dtype).over({bins + 1}, low.device()).run();
}

/// Bins of equal width.
struct EqualBins {
  /// The bin of each element, or their number if it is in none. Arithmetic gives the bin but for
  /// rounding, which the limits then settle.
  Tensor slots(const Tensor& x) const {
    static const Formula estimate(function, [](Value element, Value zero, Value first, Value last,
                                               Value count, Value wide) {
      const Value fraction = (difference(element, zero, first.dtype()) - first) / (last - first);
      const Value bin = cast(convert(fraction, wide.dtype()) * count, int64);
      return minimum(maximum(bin, 0), count - 1);
    });
    static const Formula settle(function, [](Value element, Value guess, Value left, Value right,
                                             Value first, Value last, Value count) {
      const Value bin = where(element < left, guess - 1, where(element >= right, guess + 1, guess));
      return where((element >= first) & (element <= last), minimum(bin, count - 1), count);
    });
    const std::int64_t bins = edges.size() - 1;
    const Tensor guess =
        estimate(x, origin, offsets[0], offsets[-1], bins, detail::widest_float(x.device()));
    return settle(x, guess, take(limits, guess), take(limits[slice(1)], guess), limits[0],
                  limits[-1], bins);
  }

  Tensor edges;
  /// The least element that each bin can hold, and then the greatest that the last can.
  Tensor limits;
  /// A number near the edges, from which a float holds their `offsets`.
  Tensor origin;
  Tensor offsets;
};

/// For floats, which are compared with the edges themselves.
EqualBins bins_at(const Tensor& edges) {
  return {edges, edges.detach(), zeros({}, {edges.dtype(), edges.device()}), edges};
}

/// The edges of `range`, by default from 0 to 1, on a device that has `float64`.
Tensor edges_of_range(const Tensor& x, std::int64_t bins, const HistogramOptions& options,
                      DType dtype) {
  const auto [low, high] = options.range.value_or(std::pair(0.0, 1.0));
  if (!std::isfinite(low) || !std::isfinite(high) || low > high) {
    fail<ValueError>(function, "the range from ", low, " to ", high, " is reversed or not finite");
  }
  const TensorOptions doubles{float64, detail::device_for_float64(x.device())};
  return equal_edges(full({}, low, doubles), full({}, high, doubles), bins, dtype);
}

/// The `limits` of integers, from an edge in `float64` and the number of bins.
Value whole_limit(const Value& edge, const Value& count, DType dtype) {
  return cast(where(edge.builder().index() == count, floor(edge), -floor(-edge)), dtype);
}

DType limit_type(const Tensor& x) { return x.dtype() == uint64 ? uint64 : int64; }

EqualBins integer_bins_of_range(const Tensor& x, std::int64_t bins,
                                const HistogramOptions& options) {
  static const Formula rounded(function, [](Value edge, Value count, Value to) {
    return whole_limit(edge, count, to.dtype());
  });
  const Tensor edges = edges_of_range(x, bins, options, float64);
  Tensor limits = rounded(edges, bins, limit_type(x));
  const Tensor offsets = edges - limits[0];
  // Below 0 the limits saturate, and would let 0 in.
  if (x.dtype() == uint64 && options.range && options.range->second < 0) limits.set(0, 1);
  limits = limits.to_device(x.device());
  const CastOptions moved{.device = x.device()};
  const DType wide = detail::widest_float(x.device());
  return {edges.astype(wide, moved), limits, limits[0], offsets.astype(wide, moved)};
}

/// From the least integer to the greatest.
EqualBins integer_bins_of_data(const Tensor& x, std::int64_t bins) {
  static const Formula distance(
      function, [](Value high, Value low, Value to) { return difference(high, low, to.dtype()); });
  static const Formula limit(function, [](Value low, Value high, Value edge, Value count) {
    const Value i = convert(edge.builder().index(), uint64);
    const Value span = convert(high, uint64) - convert(low, uint64);
    const Value step = floor_divide(span, count);
    const Value passed = i * step + floor_divide(i * (span - step * count) + count - 1, count);
    // One value lies in the middle of a range of width 1.
    const Value exact =
        low + convert(where(span == 0, (2 * i > count) & (i < count), passed), low.dtype());
    if (edge.dtype() != float64) return exact;
    // Where `float64` has digits to spare, its rounding of the edges decides, as in NumPy.
    const Value is_small =
        maximum(abs(convert(low, float64)), abs(convert(high, float64))) < 0x1p40;
    return where(is_small, whole_limit(edge, count, low.dtype()), exact);
  });
  const DType wide = detail::widest_float(x.device());
  const Tensor low = x.min().astype(limit_type(x));
  const Tensor high = x.max().astype(limit_type(x));
  const Tensor edges = equal_edges(low.astype(wide), high.astype(wide), bins, wide);
  const Tensor width = distance(high, low, wide);
  return {edges, limit(low, high, edges, bins), low,
          equal_edges(zeros_like(width), width, bins, wide)};
}

EqualBins equal_bins(const Tensor& x, std::int64_t bins, const HistogramOptions& options) {
  const bool spans_data = !options.range && x.size() > 0;
  if (!x.dtype().is_floating()) {
    return spans_data ? integer_bins_of_data(x, bins) : integer_bins_of_range(x, bins, options);
  }
  const DType dtype = detail::compute_type(x.dtype());
  return bins_at(spans_data ? equal_edges(x.min().astype(dtype), x.max().astype(dtype), bins, dtype)
                            : edges_of_range(x, bins, options, dtype).to_device(x.device()));
}

/// As `EqualBins::slots`, for any edges.
Tensor searched_slots(const Tensor& x, const Tensor& edges) {
  static const Formula slot(function, [](Value element, Value passed, Value last, Value count) {
    return where((passed > 0) & (element <= last), minimum(passed, count) - 1, count);
  });
  return slot(x, searchsorted(edges, x, {.side = "right"}), edges[-1], edges.size() - 1);
}

DType edge_type(const Tensor& x) { return x.dtype() == float64 ? float64 : float32; }

/// The edges may be measured from any origin.
Tensor heights(const Tensor& x, const std::function<Tensor(const Tensor&)>& slots_of,
               const Tensor& edges, const HistogramOptions& options) {
  static const Formula width(function, [](Value left, Value right, Value to) {
    return difference(right, left, to.dtype());
  });
  const std::int64_t bins = edges.size() - 1;
  const auto weights = options.weights ? std::optional(options.weights->flatten()) : std::nullopt;
  const Tensor counts =
      narrow(detail::tally_by_pieces(x.detach().flatten(), slots_of, bins + 1, weights, function),
             0, 0, bins);
  const DType dtype = weights ? detail::sum_type(weights->dtype(), {}) : int64;
  if (!options.density) return counts.astype(dtype);
  const Tensor widths =
      width(edges[slice(0, -1)], edges[slice(1)], detail::widest_float(x.device()));
  return (counts / widths / counts.sum())
      .astype(dtype.is_inexact() ? dtype : edge_type(x), {.copy = false});
}

}  // namespace

HistogramResult histogram(const Tensor& x, std::int64_t bins, const HistogramOptions& options) {
  check_sample(x, options);
  if (bins < 1) fail<ValueError>(function, "bins is ", bins, " but must be positive");
  detail::check_shape({bins}, function);
  const EqualBins equal = equal_bins(x, bins, options);
  detail::require_all(equal.offsets[slice(0, -1)] < equal.offsets[slice(1)],
                      "histogram: the range is not finite, or too narrow for so many bins");
  const auto slots_of = [&](const Tensor& piece) { return equal.slots(piece); };
  return {heights(x, slots_of, equal.offsets, options),
          equal.edges.astype(edge_type(x), {.copy = false})};
}

HistogramResult histogram(const Tensor& x, const Tensor& bins, const HistogramOptions& options) {
  check_sample(x, options);
  detail::require_real(bins, function);
  if (bins.ndim() != 1 || bins.size() == 0) {
    fail<ValueError>(function, "the edges are ", bins.shape(), " but must be a nonempty vector");
  }
  detail::require_all(bins[slice(0, -1)] <= bins[slice(1)],
                      "histogram: the edges cannot decrease or be NaN");
  const auto slots_of = [&](const Tensor& piece) { return searched_slots(piece, bins); };
  return {heights(x, slots_of, bins, options), bins.copy()};
}

}  // namespace plait
