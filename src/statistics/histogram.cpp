#include <cmath>

#include "ops/kit/formula.hpp"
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

/// The edges of equal bins, rounded as NumPy's are so that elements on them fall alike. For
/// integers they have the widest float.
Tensor equal_edges(const Tensor& x, std::int64_t bins, const HistogramOptions& options) {
  static const Formula spaced(function, [](Value low, Value high, Value count, Value to) {
    const Value first = where(low == high, low - 0.5, low);
    const Value last = where(low == high, high + 0.5, high);
    const Value i = low.builder().index();
    return cast(where(i == count, last, i * ((last - first) / count) + first), to.dtype());
  });
  const DType wide = detail::widest_float(x.device());
  const DType dtype = x.dtype().is_floating() ? detail::compute_type(x.dtype()) : wide;
  const auto between = [&](const Tensor& low, const Tensor& high) {
    return spaced.bind(low, high, bins, dtype).over({bins + 1}, low.device()).run();
  };
  if (!options.range && x.size() > 0) return between(x.min().astype(dtype), x.max().astype(dtype));
  const auto [low, high] = options.range.value_or(std::pair(0.0, 1.0));
  if (!std::isfinite(low) || !std::isfinite(high) || low > high) {
    fail<ValueError>(function, "the range from ", low, " to ", high, " is reversed or not finite");
  }
  const TensorOptions doubles{float64, detail::device_for_float64(x.device())};
  return between(full({}, low, doubles), full({}, high, doubles)).to_device(x.device());
}

/// The bin of each element, or their number if it is in none. Arithmetic gives the bin but for
/// rounding, which the edges themselves then settle.
Tensor equal_slots(const Tensor& x, const Tensor& edges) {
  static const Formula estimate(
      function, [](Value element, Value first, Value last, Value count, Value wide) {
        const Value fraction = (convert(element, first.dtype()) - first) / (last - first);
        return minimum(maximum(cast(convert(fraction, wide.dtype()) * count, int64), 0), count - 1);
      });
  static const Formula settle(function, [](Value element, Value guess, Value left, Value right,
                                           Value first, Value last, Value count) {
    const Value y = convert(element, first.dtype());
    const Value bin = where(y < left, guess - 1, where(y >= right, guess + 1, guess));
    return where((y >= first) & (y <= last), minimum(bin, count - 1), count);
  });
  const std::int64_t bins = edges.size() - 1;
  const Tensor guess = estimate(x, edges[0], edges[-1], bins, detail::widest_float(x.device()));
  return settle(x, guess, take(edges, guess), take(edges[slice(1)], guess), edges[0], edges[-1],
                bins);
}

/// As `equal_slots`, for any edges.
Tensor searched_slots(const Tensor& x, const Tensor& edges) {
  static const Formula slot(function, [](Value element, Value passed, Value last, Value count) {
    return where((passed > 0) & (element <= last), minimum(passed, count) - 1, count);
  });
  // Promotion would round integers to a float's precision.
  const bool is_mixed = x.dtype().is_floating() != edges.dtype().is_floating();
  const Tensor sorted = is_mixed ? edges.astype(detail::widest_float(x.device())) : edges;
  return slot(x, searchsorted(sorted, x, {.side = "right"}), sorted[-1], edges.size() - 1);
}

DType edge_type(const Tensor& x) { return x.dtype() == float64 ? float64 : float32; }

Tensor heights(const Tensor& x, const Tensor& slots, const Tensor& edges,
               const HistogramOptions& options) {
  const std::int64_t bins = edges.size() - 1;
  const auto weights = options.weights ? std::optional(options.weights->flatten()) : std::nullopt;
  const Tensor counts =
      narrow(detail::tally(slots.flatten(), bins + 1, weights, function), 0, 0, bins);
  const DType dtype = weights ? detail::sum_type(weights->dtype(), {}) : int64;
  if (!options.density) return counts.astype(dtype);
  const Tensor wide = edges.astype(detail::widest_float(x.device()), {.copy = false});
  return (counts / (wide[slice(1)] - wide[slice(0, -1)]) / counts.sum())
      .astype(dtype.is_inexact() ? dtype : edge_type(x), {.copy = false});
}

}  // namespace

HistogramResult histogram(const Tensor& x, std::int64_t bins, const HistogramOptions& options) {
  check_sample(x, options);
  if (bins < 1) fail<ValueError>(function, "bins is ", bins, " but must be positive");
  detail::check_shape({bins}, function);
  const Tensor edges = equal_edges(x, bins, options);
  detail::require_all(edges[slice(0, -1)] < edges[slice(1)],
                      "histogram: the range is not finite, or too narrow for so many bins");
  return {heights(x, equal_slots(x.detach(), edges.detach()), edges, options),
          edges.astype(edge_type(x), {.copy = false})};
}

HistogramResult histogram(const Tensor& x, const Tensor& bins, const HistogramOptions& options) {
  check_sample(x, options);
  detail::require_real(bins, function);
  if (bins.ndim() != 1 || bins.size() == 0) {
    fail<ValueError>(function, "the edges are ", bins.shape(), " but must be a nonempty vector");
  }
  detail::require_all(bins[slice(0, -1)] <= bins[slice(1)],
                      "histogram: the edges cannot decrease or be NaN");
  return {heights(x, searched_slots(x, bins), bins, options), bins.copy()};
}

}  // namespace plait
