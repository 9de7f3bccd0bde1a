// Replacing NaNs, and reductions that leave them out.

#include <limits>

#include "ops/reductions/offsets.hpp"
#include "plait/numeric.hpp"
#include "plait/operators.hpp"
#include "plait/reduction.hpp"

namespace plait {

using detail::AxisSet;
using detail::Combine;
using detail::Formula;
using detail::Value;

namespace {

/// The reduction of inexact x in its compute type, with `filler` for each NaN.
Tensor reduce_filled(const Tensor& x, double filler, Combine combine, const ReduceOptions& options,
                     const char* function) {
  static const Formula filled("nansum", [](Value element, Value other) {
    return where(isnan(element), other, widen(element));
  });
  return filled.bind(x, filler).reduce(combine, AxisSet(options.axis, x.ndim(), function),
                                       options.keepdims);
}

Tensor count_numbers(const Tensor& x, const ReduceOptions& options, const char* function) {
  static const Formula counted("nanmean",
                               [](Value element) { return convert(~isnan(element), int64); });
  return counted.bind(x.detach())
      .reduce(Combine::add, AxisSet(options.axis, x.ndim(), function), options.keepdims);
}

Tensor extreme_number(const Tensor& x, Combine combine, const ReduceOptions& options,
                      const char* function) {
  static const Formula finish("nanmax", [](Value extreme, Value count, Value to) {
    return cast(where(count == 0, std::numeric_limits<double>::quiet_NaN(), extreme), to.dtype());
  });
  const bool is_max = combine == Combine::maximum;
  if (!x.dtype().is_floating() || x.size() == 0) return is_max ? max(x, options) : min(x, options);
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Tensor extreme =
      reduce_filled(x, is_max ? -infinity : infinity, combine, options, function);
  // Only an infinity can be the filler.
  if (detail::can_read_values(x) && !isinf(extreme).any().item<bool>())
    return extreme.astype(x.dtype(), {.copy = false});
  return finish(extreme, count_numbers(x, options, function), x.dtype());
}

}  // namespace

Tensor nan_to_num(const Tensor& x, const NanToNumOptions& options) {
  static const Formula formula("nan_to_num", [](Value element, Value nan, Value high, Value low) {
    const auto finite = [&](const Value& part) {
      constexpr double infinity = std::numeric_limits<double>::infinity();
      return where(part == infinity, high,
                   where(part == -infinity, low, where(isnan(part), nan, part)));
    };
    if (!element.dtype().is_complex()) return finite(element);
    return make_complex(finite(real(element)), finite(imag(element)));
  });
  if (!x.dtype().is_inexact()) return x.copy();
  const double largest = finfo(x.dtype()).max;
  return formula(x, options.nan, options.posinf.value_or(largest),
                 options.neginf.value_or(-largest));
}

Tensor nansum(const Tensor& x, const SumOptions& options) {
  if (!x.dtype().is_inexact()) return sum(x, options);
  if (options.dtype) return sum(where(isnan(x), 0, x), options);
  return reduce_filled(x, 0, Combine::add, {options.axis, options.keepdims}, "nansum")
      .astype(x.dtype(), {.copy = false});
}

Tensor nanmean(const Tensor& x, const ReduceOptions& options) {
  if (!x.dtype().is_inexact()) return mean(x, options);
  return (reduce_filled(x, 0, Combine::add, options, "nanmean") /
          count_numbers(x, options, "nanmean"))
      .astype(x.dtype(), {.copy = false});
}

Tensor nanmax(const Tensor& x, const ReduceOptions& options) {
  return extreme_number(x, Combine::maximum, options, "nanmax");
}

Tensor nanmin(const Tensor& x, const ReduceOptions& options) {
  return extreme_number(x, Combine::minimum, options, "nanmin");
}

}  // namespace plait
