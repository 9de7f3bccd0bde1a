#include "plait/reduction.hpp"

#include <limits>

#include "ops/kit/formula.hpp"
#include "ops/reductions/reduction.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"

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

/// The mean as `dtype`, rounded once.
Tensor mean_as(const Tensor& x, AxisSet axes, bool keepdims, DType dtype) {
  static const Formula term("mean", [](Value element) { return widen(to_inexact(element)); });
  static const Formula divided(
      "mean", [](Value total, Value count, Value to) { return cast(total / count, to.dtype()); });
  return divided(term.bind(x).reduce(Combine::add, axes, keepdims), reduced_count(x.shape(), axes),
                 dtype);
}

/// Applies a formula of the summed squared deviations, their divisor and the result's dtype.
Tensor spread(const Formula& finish, const Tensor& x, const VarianceOptions& options,
              const char* function) {
  static const Formula squared_deviation("var", [](Value element, Value centre) {
    const Value deviation = element - centre;
    return real(deviation * conj(deviation));
  });
  const AxisSet axes(options.axis, x.ndim(), function);
  const DType dtype = detail::inexact_type(x.dtype());
  const Tensor centre = mean_as(x, axes, true, detail::compute_type(dtype));
  const double divisor = static_cast<double>(reduced_count(x.shape(), axes)) - options.correction;
  return finish(squared_deviation.bind(x, centre).reduce(Combine::add, axes, options.keepdims),
                divisor > 0 ? divisor : std::numeric_limits<double>::quiet_NaN(),
                detail::real_type(dtype));
}

Tensor extreme(const Formula& identity, Combine combine, const Tensor& x,
               const ReduceOptions& options) {
  const detail::MapCall call = identity.bind(x);
  return call.reduce(combine, AxisSet(options.axis, x.ndim(), call.map.function()),
                     options.keepdims);
}

Tensor position_of_extreme(const Formula& identity, Combine combine, const Tensor& given,
                           const SearchOptions& options) {
  static const Formula position_if_hit("argmax", [](Value x, Value best, Value position) {
    return where((x == best) | isnan(x), position, iinfo(position.dtype()).max);
  });
  const Tensor x = options.axis ? given.detach() : given.detach().flatten();
  const Tensor best = extreme(identity, combine, x, {options.axis.value_or(0), true});
  const int axis = detail::normalize_axis(options.axis.value_or(0), x.ndim(), "argmax");
  const std::int64_t size = x.shape(axis);
  const Tensor positions = arange(size, {size >> 31 == 0 ? int32 : int64, x.device()})
                               .reshape(detail::joined({size}, Shape(x.ndim() - 1 - axis, 1)));
  const Tensor first = position_if_hit.bind(x, best, positions)
                           .reduce(Combine::minimum, AxisSet(axis, x.ndim(), ""), options.keepdims)
                           .astype(int64, {.copy = false});
  return options.keepdims && !options.axis ? first.reshape(Shape(given.ndim(), 1)) : first;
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
  return mean_as(x, AxisSet(options.axis, x.ndim(), "mean"), options.keepdims,
                 detail::inexact_type(x.dtype()));
}

Tensor var(const Tensor& x, const VarianceOptions& options) {
  static const Formula finish("var", [](Value total, Value divisor, Value to) {
    return cast(total / divisor, to.dtype());
  });
  return spread(finish, x, options, "var");
}

Tensor std(const Tensor& x, const VarianceOptions& options) {
  static const Formula finish("std", [](Value total, Value divisor, Value to) {
    // Where all elements are equal the gradient is 0, not 0 / 0.
    const Value variance = total / divisor;
    return cast(where(variance == 0, 0, sqrt(where(variance == 0, 1, variance))), to.dtype());
  });
  return spread(finish, x, options, "std");
}

Tensor logsumexp(const Tensor& x, const ReduceOptions& options) {
  static constexpr auto finite_or_zero = [](const Value& largest) {
    return where(isinf(largest), 0, largest);
  };
  static const Formula widened("logsumexp",
                               [](Value element) { return widen(to_inexact(element)); });
  static const Formula term("logsumexp", [](Value element, Value largest) {
    return exp(element - finite_or_zero(largest));
  });
  static const Formula finish("logsumexp", [](Value total, Value largest, Value to) {
    return cast(log(total) + finite_or_zero(largest), to.dtype());
  });
  const AxisSet axes(options.axis, x.ndim(), "logsumexp");
  const Shape shape = reduced_shape(x.shape(), axes, options.keepdims);
  const DType dtype = detail::inexact_type(x.dtype());
  const Tensor largest = x.size() > 0
                             ? widened.bind(x.detach()).reduce(Combine::maximum, axes, true)
                             : zeros(reduced_shape(x.shape(), axes, true), {dtype, x.device()});
  return finish(term.bind(x, largest).reduce(Combine::add, axes, options.keepdims),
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
