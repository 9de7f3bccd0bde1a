// Values, slopes and integrals of functions that are known at some points.

#include <cmath>

#include "linalg/support.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/kit/require.hpp"
#include "plait/numeric.hpp"
#include "plait/sorting.hpp"
#include "primitives/backend.hpp"

namespace plait::detail {
namespace {

/// The points within one period and in order, with their neighbours from the periods around it.
std::pair<Tensor, Tensor> periodic_points(const Tensor& xp, const Tensor& fp, double period) {
  const Tensor wrapped = remainder(xp, period);
  const Tensor order = argsort(wrapped);
  const auto extended = [&](const Tensor& given, double shift) {
    const Tensor sorted = take(given, order);
    return concat({sorted[slice(-1)] - shift, sorted, sorted[slice(0, 1)] + shift});
  };
  return {extended(wrapped, period), extended(fp, 0)};
}

Value between_points(Value x, Value x0, Value x1, Value f0, Value f1, Value left, Value right) {
  const DType dtype = compute_type(common_type({to_inexact(x0), to_inexact(f0)}));
  const DType place = real_type(dtype);
  // Beyond the ends, both points are the outermost one.
  const Value is_inner = x0 < x1;
  const Value rise = difference(f1, f0, dtype);
  const Value share = where(is_inner | isnan(x), difference(x, x0, place), 0) /
                      where(is_inner, difference(x1, x0, place), 1);
  // A point's own value stands, whatever its neighbour's is.
  const Value is_wild = isnan(rise) | isinf(rise);
  const Value inner =
      convert(f0, dtype) + share * where(is_wild & ((share == 0) | (f0 == f1)), 0, rise);
  const Value from_left = left.dtype() == bool_ ? inner : where(x < x0, left, inner);
  return right.dtype() == bool_ ? from_left : where(x > x1, right, from_left);
}

/// The distances between neighbouring coordinates, along the last axis.
Tensor steps_between(const Tensor& coordinates, DType dtype) {
  static const Formula step("diff", [](Value later, Value earlier, Value to) {
    return difference(later, earlier, to.dtype());
  });
  return step(coordinates[{ellipsis, slice(1)}], coordinates[{ellipsis, slice(0, -1)}], dtype);
}

/// Along the last axis, in the compute type.
Tensor slopes_of(const Tensor& f, const std::variant<double, Tensor>& spacing, int edge_order) {
  static const Formula central("gradient", [](Value later, Value earlier, Value distance) {
    return difference(later, earlier, linalg::working_type(later.dtype())) / distance;
  });
  // The slope of the parabola through three points, at the middle one.
  static const Formula blended("gradient", [](Value d0, Value d1, Value h0, Value h1) {
    return (d0 * h1 + d1 * h0) / (h0 + h1);
  });
  const std::int64_t n = f.shape(-1);
  const auto part = [](const Tensor& x, std::int64_t start, std::int64_t count) {
    return narrow(x, -1, start, count);
  };
  const auto* coordinates = std::get_if<Tensor>(&spacing);
  const DType place = real_type(linalg::working_type(f.dtype()));
  Tensor steps;
  if (coordinates == nullptr) {
    steps = broadcast_to(full({}, std::get<double>(spacing), {place, f.device()}), {n - 1});
  } else if (coordinates->ndim() == 0) {
    steps = broadcast_to(coordinates->astype(place), {n - 1});
  } else if (coordinates->shape() == Shape{n}) {
    steps =
        steps_between(*coordinates, compute_type(promote(place, coordinates->dtype(), "gradient")));
  } else {
    fail<ValueError>("gradient", "the coordinates are ", coordinates->shape(), " for an axis of ",
                     n);
  }
  const auto chords = [&](std::int64_t start, std::int64_t count) {
    return central(part(f, start + 1, count), part(f, start, count), part(steps, start, count));
  };
  const Tensor inner = coordinates == nullptr || coordinates->ndim() == 0
                           ? central(part(f, 2, n - 2), part(f, 0, n - 2), steps[0] * 2)
                           : blended(chords(0, n - 2), chords(1, n - 2), part(steps, 0, n - 2),
                                     part(steps, 1, n - 2));
  const Tensor first = chords(0, 1);
  const Tensor last = chords(n - 2, 1);
  if (edge_order == 1) return concat({first, inner, last}, {-1});
  // A parabola's slopes at the two ends of a chord have the chord's as their mean.
  return concat({2 * first - part(inner, 0, 1), inner, 2 * last - part(inner, n - 3, 1)}, {-1});
}

}  // namespace
}  // namespace plait::detail

namespace plait {

using detail::fail;
using detail::Formula;
using detail::Value;

Tensor interp(const Operand& x, const Tensor& xp, const Tensor& fp, const InterpOptions& options) {
  constexpr const char* function = "interp";
  static const Formula between(function, detail::between_points);
  if (xp.ndim() != 1 || xp.shape() != fp.shape() || xp.size() == 0) {
    fail<ValueError>(function, "xp is ", xp.shape(), " and fp is ", fp.shape(),
                     ", but they must be vectors of one length, with elements");
  }
  // A number is as precise as the points are.
  const Tensor at =
      x.tensor() != nullptr ? *x.tensor() : zeros({}, {xp.dtype(), xp.device()}) + x.scalar();
  detail::require_real(at, function);
  detail::require_real(xp, function);
  if (options.period) {
    const double period = std::abs(*options.period);
    if (period == 0 || !std::isfinite(period))
      fail<ValueError>(function, "the period is ", period, " but must be finite and not 0");
    const auto [places, values] =
        detail::periodic_points(linalg::working(xp), linalg::working(fp), period);
    const Tensor result = interp(remainder(linalg::working(at), period), places, values);
    return linalg::rounded(
        result,
        detail::promote(detail::promote(at.dtype(), xp.dtype(), function), fp.dtype(), function));
  }
  const DType place = detail::promote(at.dtype(), xp.dtype(), function);
  const Tensor places = xp.astype(place, {.copy = false});
  const Tensor wanted = at.astype(place, {.copy = false});
  detail::require_all((places[slice(1)] >= places[slice(0, -1)]).all() & ~isnan(places[0]),
                      "interp: xp decreases or has a NaN");
  const Tensor after = searchsorted(places.detach(), wanted.detach(), {.side = "right"});
  const Tensor below = maximum(after - 1, 0);
  const Tensor above = minimum(after, xp.size() - 1);
  // `false` stands for no value.
  const auto end = [](const std::optional<Scalar>& given) {
    return !given                        ? Scalar(false)
           : given->dtype().is_complex() ? *given
                                         : Scalar(given->to<double>());
  };
  return linalg::rounded(between(wanted, take(places, below), take(places, above), take(fp, below),
                                 take(fp, above), end(options.left), end(options.right)),
                         detail::promote(place, fp.dtype(), function));
}

Tensors gradient(const Tensor& f, const GradientOptions& options) {
  constexpr const char* function = "gradient";
  const Dims axes = detail::normalize_axes(options.axis, f.ndim(), function);
  const auto& spacing = options.spacing;
  if (options.edge_order != 1 && options.edge_order != 2)
    fail<ValueError>(function, "edge_order is ", options.edge_order, " but must be 1 or 2");
  const Tensor* only = spacing.size() == 1 ? std::get_if<Tensor>(spacing.data()) : nullptr;
  const bool is_shared = spacing.size() <= 1 && (only == nullptr || only->ndim() == 0);
  if (!is_shared && spacing.size() != axes.size())
    fail<ValueError>(function, "there are ", spacing.size(), " spacings for ", axes.size(),
                     " axes");
  Tensors slopes;
  for (const std::int64_t axis : axes) {
    if (f.shape()[axis] <= options.edge_order) {
      fail<ValueError>(function, "f is ", f.shape(), ", but axis ", axis, " needs at least ",
                       options.edge_order + 1, " samples");
    }
    const Tensor along = detail::slopes_of(
        moveaxis(f, axis, -1), spacing.empty() ? 1.0 : spacing[slopes.size() % spacing.size()],
        options.edge_order);
    slopes.push_back(linalg::rounded(moveaxis(along, -1, axis), f.dtype()));
  }
  return slopes;
}

Tensor trapezoid(const Tensor& y, const TrapezoidOptions& options) {
  constexpr const char* function = "trapezoid";
  static const Formula area(function, [](Value left, Value right, Value width) {
    return (widen(to_inexact(left)) * 0.5 + widen(to_inexact(right)) * 0.5) * width;
  });
  static const Formula strip(
      function, [](Value height, Value width) { return widen(to_inexact(height)) * width; });
  const int axis = detail::normalize_axis(options.axis, y.ndim(), function);
  const Tensor rows = moveaxis(y, axis, -1);
  DType dtype = y.dtype();
  std::optional<Tensor> widths;
  if (const std::optional<Tensor>& x = options.x) {
    const Tensor along = x->ndim() == y.ndim() ? moveaxis(*x, axis, -1) : *x;
    if ((x->ndim() != 1 && x->ndim() != y.ndim()) || along.shape(-1) != rows.shape(-1))
      fail<ValueError>(function, "x is ", x->shape(), ", which does not fit axis ", axis, " of ",
                       y.shape());
    dtype = detail::promote(dtype, x->dtype(), function);
    widths = detail::steps_between(along, linalg::working_type(dtype));
  }
  const auto summed = [&](const detail::MapCall& terms) {
    return terms.reduce(detail::Combine::add, detail::AxisSet(-1, y.ndim(), function), false);
  };
  if (!widths && rows.shape(-1) > 2) {
    // With even steps, each inner sample counts once, and the two ends half.
    const Tensor samples = rows[{ellipsis, slice(1, -1)}];
    const Tensor inner = options.dx == 1
                             ? samples.sum({.axis = -1, .dtype = linalg::working_type(dtype)})
                             : summed(strip.bind(samples, options.dx));
    return linalg::rounded(inner + area(rows[{ellipsis, 0}], rows[{ellipsis, -1}], options.dx),
                           dtype);
  }
  return linalg::rounded(
      summed(area.bind(rows[{ellipsis, slice(0, -1)}], rows[{ellipsis, slice(1)}],
                       detail::or_else(widths, options.dx))),
      dtype);
}

Tensor logspace(double start, double stop, std::int64_t num, const LogspaceOptions& options) {
  const DType wide = detail::widest_float(options.device.value_or(Device()));
  const Tensor powers = linspace(start, stop, num, {wide, options.device, options.endpoint});
  return pow(options.base, powers).astype(options.dtype.value_or(float32), {.copy = false});
}

}  // namespace plait
