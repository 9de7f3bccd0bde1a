#include "plait/reduction.hpp"

#include <limits>

#include "ops/kit/formula.hpp"
#include "ops/reductions/offsets.hpp"
#include "ops/reductions/order_key.hpp"
#include "ops/reductions/reduction.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "primitives/backend.hpp"
#include "primitives/rows.hpp"

namespace plait {

using detail::AxisSet;
using detail::Combine;
using detail::Formula;
using detail::sum_type;
using detail::Value;

namespace {

Value term_as(Value x, Value to) { return widen(cast(x, to.dtype())); }

/// The product by repeated halving. Its derivatives are exact to any order, zeros included.
Tensor product_of_halves(const Tensor& x, const SumOptions& options, DType dtype) {
  const Dims axes = detail::normalize_axes(options.axis, x.ndim(), "prod");
  const AxisSet set(axes, x.ndim(), "prod");
  const Shape kept = reduced_shape(x.shape(), set, false);
  Tensor factors = moveaxis(x.astype(dtype, {.copy = false}), axes, detail::iota(std::ssize(axes)))
                       .astype(detail::compute_type(dtype), {.copy = false})
                       .reshape(detail::joined({reduced_count(x.shape(), set)}, kept));
  while (factors.shape(0) != 1) {
    const std::int64_t half = factors.shape(0) / 2;
    const Tensor pairs = narrow(factors, 0, 0, half) * narrow(factors, 0, half, half);
    if (half == 0) {
      factors = concat({pairs, ones(detail::joined({1}, kept), {pairs.dtype(), x.device()})});
    } else {
      factors = factors.shape(0) % 2 == 0 ? pairs : concat({pairs, narrow(factors, 0, -1, 1)});
    }
  }
  return factors.astype(dtype).reshape(reduced_shape(x.shape(), set, options.keepdims));
}

/// The mean of integers, from their exact sum. Those of 64 bits are summed in two halves.
Tensor mean_of_integers(const Tensor& x, const ReduceOptions& options, AxisSet axes) {
  constexpr std::int64_t half = std::int64_t{1} << 32;
  static const Formula upper("mean", [](Value element) { return element >> 32; });
  static const Formula lower("mean",
                             [](Value element) { return convert(element, uint64) & (half - 1); });
  static const Formula joined("mean", [](Value high, Value low, Value count, Value wide) {
    const Value top = high + convert(low >> 32, high.dtype());
    const Value rest = convert(low & (half - 1), int64);
    // A negative sum borrows, so that its two parts do not cancel.
    const Value borrows = top < 0;
    const Value total = convert(top + borrows, wide.dtype()) * half +
                        convert(where(borrows, rest - half, rest), wide.dtype());
    return cast(total / count, float32);
  });
  static const Formula divided("mean", [](Value total, Value count, Value wide) {
    return cast(convert(total, wide.dtype()) / count, float32);
  });
  const std::int64_t count = reduced_count(x.shape(), axes);
  const DType wide = detail::widest_float(x.device());
  if (x.dtype().itemsize() < 8)
    return divided(sum(x, {.axis = options.axis, .keepdims = options.keepdims}), count, wide);
  return joined(upper.bind(x).reduce(Combine::add, axes, options.keepdims),
                lower.bind(x).reduce(Combine::add, axes, options.keepdims), count, wide);
}

/// The mean in floats, which overflows only if the result does.
Tensor mean_of_floats(const Tensor& x, AxisSet axes, bool keepdims) {
  constexpr double shrinkage = 0x1p-64;
  static const Formula term("mean",
                            [](Value element, Value to) { return convert(element, to.dtype()); });
  static const Formula shrunk("mean",
                              [](Value element) { return widen(to_inexact(element)) * shrinkage; });
  static const Formula divided(
      "mean", [](Value total, Value count, Value to) { return cast(total / count, to.dtype()); });
  static const Formula either("mean", [](Value total, Value small, Value count, Value to) {
    const Value overflows = isinf(total) | isnan(total);
    return cast(
        where(overflows, small / (convert(count, real(small).dtype()) * shrinkage), total / count),
        to.dtype());
  });
  const DType dtype = detail::inexact_type(x.dtype());
  const DType compute = detail::compute_type(dtype);
  const std::int64_t count = reduced_count(x.shape(), axes);
  const auto total_as = [&](DType wide) {
    return term.bind(x, wide).reduce(Combine::add, axes, keepdims);
  };
  // A GPU's one pass is bound by memory in either type.
  if (compute == float32 && x.device().type() == "cuda")
    return divided(total_as(float64), count, dtype);
  const Tensor total = total_as(compute);
  const bool has_room = !x.dtype().is_inexact() || finfo(dtype).max * shrinkage < 1;
  if (has_room || (detail::can_read_values(x) && isfinite(total).all().item<bool>())) {
    return divided(total, count, dtype);
  }
  return either(total, shrunk.bind(x).reduce(Combine::add, axes, keepdims), count, dtype);
}

/// The sums of the squared deviations from the mean, in `unit` as `offset` takes it. The axes stay.
Tensor squared_deviations(const Tensor& x, AxisSet axes, const detail::Argument& unit) {
  static const Formula shifted("var", detail::offset);
  static const Formula squared("var", [](Value element, Value origin, Value scale, Value centre) {
    const Value deviation = offset(element, origin, scale) - centre;
    return real(deviation * conj(deviation));
  });
  // Measured from one of their own, equal elements deviate by exactly 0.
  const Tensor origin = first_along(x, axes);
  const Tensor centre = shifted.bind(x, origin, unit).reduce(Combine::add, axes, true) /
                        reduced_count(x.shape(), axes);
  return squared.bind(x, origin, unit, centre).reduce(Combine::add, axes, true);
}

/// Applies a formula of the summed squared deviations, their unit, their divisor and the result's
/// dtype.
Tensor spread(const Formula& finish, const Tensor& x, const VarianceOptions& options,
              const char* function) {
  static const Formula is_in_range(
      "var", [](Value total, Value least) { return (total > least) & ~isinf(total); });
  const AxisSet axes(options.axis, x.ndim(), function);
  const DType dtype = detail::real_type(detail::inexact_type(x.dtype()));
  const DType wide = detail::compute_type(dtype);
  const auto count = static_cast<double>(reduced_count(x.shape(), axes));
  const double divisor = count > options.correction ? count - options.correction
                                                    : std::numeric_limits<double>::quiet_NaN();
  const auto finished = [&](const Tensor& total, const detail::Argument& unit) {
    return finish(total, unit, divisor, dtype)
        .reshape(reduced_shape(x.shape(), axes, options.keepdims));
  };
  if (x.dtype().is_inexact() && detail::can_read_values(x)) {
    const Tensor total = squared_deviations(x, axes, wide);
    const double least = count * finfo(wide).smallest_normal / finfo(wide).eps;
    if (is_in_range(total, least).all().item<bool>()) return finished(total, 1);
  }
  const Tensor units = units_along(x, axes, wide);
  return finished(squared_deviations(x, axes, units), units);
}

Tensor extreme(const Formula& identity, Combine combine, const Tensor& x,
               const ReduceOptions& options) {
  const detail::MapCall call = identity.bind(x);
  return call.reduce(combine, AxisSet(options.axis, x.ndim(), call.map.function()),
                     options.keepdims);
}

/// The least of 64-bit numbers that each have an element's rank above its index. That is one pass,
/// but too much arithmetic for a CPU.
Tensor position_by_rank(const Tensor& x, int axis, Combine combine, bool keepdims) {
  static const Formula ranked("argmax", [](Value element, Value flipped) {
    const Value rank = where(isnan(element), 0, order_key(element) ^ flipped);
    return convert(rank, uint64) << 32 | convert(element.builder().index(), uint64);
  });
  static const Formula position("argmax", [](Value least, Value stride, Value size) {
    return convert(remainder(floor_divide(convert(least, uint32), stride), size), int64);
  });
  const std::uint32_t flipped = combine == Combine::maximum ? ~0U : 0;
  const Tensor least =
      ranked.bind(x, flipped).reduce(Combine::minimum, AxisSet(axis, x.ndim(), ""), keepdims);
  return position(least, detail::element_count(detail::sublist(x.shape(), axis + 1)),
                  x.shape(axis));
}

/// The extreme, and then the first position that has it.
Tensor position_by_search(const Formula& identity, const Tensor& x, int axis, Combine combine,
                          bool keepdims) {
  static const Formula position_if_hit("argmax", [](Value x, Value best, Value position) {
    return where(x == best, position, where(isnan(x), position, iinfo(position.dtype()).max));
  });
  const Tensor best = extreme(identity, combine, x, {axis, true});
  const std::int64_t size = x.shape(axis);
  const Tensor positions = arange(size, {size >> 31 == 0 ? int32 : int64, x.device()})
                               .reshape(detail::joined({size}, Shape(x.ndim() - 1 - axis, 1)));
  return position_if_hit.bind(x, best, positions)
      .reduce(Combine::minimum, AxisSet(axis, x.ndim(), ""), keepdims)
      .astype(int64, {.copy = false});
}

/// Returns nothing unless the axis is contiguous or x is small enough to copy, and the device has
/// the kernel.
std::optional<Tensor> position_in_rows(const Tensor& x, int axis, Combine combine, bool keepdims) {
  const detail::FindExtreme find(combine == Combine::maximum ? "argmax" : "argmin", combine);
  if (x.size() == 0 || x.dtype().is_complex() || !detail::has_kernel(x.device(), find))
    return std::nullopt;
  Tensor rows = axis == x.ndim() - 1 ? x : moveaxis(x, axis, -1);
  if (!rows.is_contiguous() && x.size() > 1 << 12) return std::nullopt;
  rows = rows.contiguous();
  const DType dtype = x.dtype();
  if (dtype != int8 && dtype != uint8)
    rows = rows.astype(dtype == bool_ ? uint8 : detail::compute_type(dtype), {.copy = false});
  const Tensor positions = dispatch(find, detail::no_rules, {&rows});
  return keepdims ? expand_dims(positions, axis) : positions;
}

Tensor position_of_extreme(const Formula& identity, Combine combine, const Tensor& given,
                           const SearchOptions& options) {
  const Tensor x = options.axis ? given.detach() : given.detach().flatten();
  const int axis = detail::normalize_axis(options.axis.value_or(0), x.ndim(),
                                          combine == Combine::maximum ? "argmax" : "argmin");
  const bool has_ranks = !detail::array_of(x).runtime().is_host() && x.dtype().itemsize() <= 4 &&
                         x.size() > 0 && x.size() >> 32 == 0;
  std::optional<Tensor> first = position_in_rows(x, axis, combine, options.keepdims);
  if (!first) {
    first = has_ranks ? position_by_rank(x, axis, combine, options.keepdims)
                      : position_by_search(identity, x, axis, combine, options.keepdims);
  }
  return options.keepdims && !options.axis ? first->reshape(Shape(given.ndim(), 1)) : *first;
}

Tensor logical_reduction(Combine combine, const Tensor& x, const ReduceOptions& options,
                         const char* function) {
  static const Formula is_nonzero("any", [](Value element) { return convert(element, bool_); });
  const AxisSet axes(options.axis, x.ndim(), function);
  if (x.size() > 0) return is_nonzero.bind(x).reduce(combine, axes, options.keepdims);
  return full(reduced_shape(x.shape(), axes, options.keepdims), combine == Combine::minimum,
              {.device = x.device()});
}

Value same(Value x) { return x; }

}  // namespace

Tensor sum(const Tensor& x, const SumOptions& options) {
  static const Formula term("sum", term_as);
  const DType dtype = sum_type(x.dtype(), options.dtype);
  if (dtype == bool_) return any(x, {options.axis, options.keepdims});
  return term.bind(x, dtype).reduce(Combine::add, AxisSet(options.axis, x.ndim(), "sum"),
                                    options.keepdims, dtype);
}

Tensor prod(const Tensor& x, const SumOptions& options) {
  static const Formula factor("prod", term_as);
  const DType dtype = sum_type(x.dtype(), options.dtype);
  if (dtype.is_complex() || (dtype.is_floating() && detail::is_tracked({&x}))) {
    return product_of_halves(x, options, dtype);
  }
  return factor.bind(x, dtype).reduce(Combine::multiply, AxisSet(options.axis, x.ndim(), "prod"),
                                      options.keepdims, dtype);
}

Tensor mean(const Tensor& x, const ReduceOptions& options) {
  const AxisSet axes(options.axis, x.ndim(), "mean");
  // More integers than this could overflow their exact sum.
  if (!x.dtype().is_inexact() && reduced_count(x.shape(), axes) <= std::int64_t{1} << 32) {
    return mean_of_integers(x, options, axes);
  }
  return mean_of_floats(x, axes, options.keepdims);
}

Tensor var(const Tensor& x, const VarianceOptions& options) {
  static const Formula finish("var", [](Value total, Value unit, Value divisor, Value to) {
    return cast(total * unit / divisor * unit, to.dtype());
  });
  return spread(finish, x, options, "var");
}

Tensor std(const Tensor& x, const VarianceOptions& options) {
  static const Formula finish("std", [](Value total, Value unit, Value divisor, Value to) {
    // Where all elements are equal the gradient is 0, not 0 / 0.
    const Value variance = total / divisor;
    return cast(where(variance == 0, 0, sqrt(where(variance == 0, 1, variance)) * unit),
                to.dtype());
  });
  return spread(finish, x, options, "std");
}

Tensor logsumexp(const Tensor& x, const ReduceOptions& options) {
  static const Formula widened("logsumexp",
                               [](Value element) { return widen(to_inexact(element)); });
  static const Formula term("logsumexp", [](Value element, Value largest) {
    return exp(element - where(isinf(largest), 0, largest));
  });
  // Infinite maxima share the gradient as finite ones do. `nextafter` makes them finite, and has a
  // slope of 1.
  static const Formula tracked_term("logsumexp", [](Value element, Value largest) {
    const Value finite = compute(detail::Op::nextafter, {widen(element), 0});
    return exp(where(element == largest, finite - stop_gradient(finite), element - largest));
  });
  static const Formula finish("logsumexp", [](Value total, Value largest, Value to) {
    return cast(log(total) + largest, to.dtype());
  });
  const AxisSet axes(options.axis, x.ndim(), "logsumexp");
  const Shape shape = reduced_shape(x.shape(), axes, options.keepdims);
  const DType dtype = detail::inexact_type(x.dtype());
  const Tensor largest = x.size() > 0
                             ? widened.bind(x.detach()).reduce(Combine::maximum, axes, true)
                             : zeros(reduced_shape(x.shape(), axes, true), {dtype, x.device()});
  const bool is_plain = !detail::is_tracked({&x}) || dtype.is_complex() ||
                        (detail::can_read_values(x) && !isinf(largest).any().item<bool>());
  const Formula& terms = is_plain ? term : tracked_term;
  return finish(terms.bind(x, largest).reduce(Combine::add, axes, options.keepdims),
                largest.reshape(shape), dtype);
}

Tensor max(const Tensor& x, const ReduceOptions& options) {
  static const Formula identity("max", same);
  return extreme(identity, Combine::maximum, x, options);
}

Tensor min(const Tensor& x, const ReduceOptions& options) {
  static const Formula identity("min", same);
  return extreme(identity, Combine::minimum, x, options);
}

Tensor argmax(const Tensor& x, const SearchOptions& options) {
  static const Formula identity("argmax", same);
  return position_of_extreme(identity, Combine::maximum, x, options);
}

Tensor argmin(const Tensor& x, const SearchOptions& options) {
  static const Formula identity("argmin", same);
  return position_of_extreme(identity, Combine::minimum, x, options);
}

Tensor all(const Tensor& x, const ReduceOptions& options) {
  return logical_reduction(Combine::minimum, x, options, "all");
}

Tensor any(const Tensor& x, const ReduceOptions& options) {
  return logical_reduction(Combine::maximum, x, options, "any");
}

Tensor count_nonzero(const Tensor& x, const ReduceOptions& options) {
  static const Formula term("count_nonzero",
                            [](Value element) { return convert(convert(element, bool_), int64); });
  return term.bind(x).reduce(Combine::add, AxisSet(options.axis, x.ndim(), "count_nonzero"),
                             options.keepdims);
}

}  // namespace plait
