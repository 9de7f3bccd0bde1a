#include "plait/scan.hpp"

#include "ops/kit/formula.hpp"
#include "ops/reductions/reduction.hpp"
#include "ops/reductions/scan_by_pairs.hpp"
#include "plait/creation.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "primitives/rows.hpp"

namespace plait {

using detail::Combine;
using detail::fail;
using detail::Flags;
using detail::Formula;
using detail::Node;
using detail::Value;

namespace {

const struct RunningSumRules final : detail::Rules {
  Tensors vjp(const Node& /*node*/, const Tensors& cotangents,
              const Flags& /*wanted*/) const override {
    return {cumulative_sum(cotangents[0], {.axis = -1, .reverse = true})};
  }

  Tensors jvp(const Node& /*node*/, const Tensors& tangents) const override {
    return {cumulative_sum(tangents[0], {.axis = -1})};
  }
} running_sum_rules;

Tensor scan_rows(const Tensor& rows, Combine combine, const char* function);

/// Running extremes as a selection of elements, which gives them a gradient.
Tensor selected_extremes(const Tensor& rows, Combine combine, const char* function) {
  static const Formula if_extreme("cumulative_max", [](Value x, Value extreme, Value position) {
    return where(x == extreme, position, where(isnan(x), position, 0));
  });
  const std::int64_t length = rows.shape(-1);
  const Tensor positions =
      if_extreme(rows.detach(), scan_rows(rows.detach(), combine, function),
                 arange(length, {length >> 31 == 0 ? int32 : int64, rows.device()}));
  return take_along_axis(rows, scan_rows(positions, Combine::maximum, function));
}

/// The inclusive scan along the last axis of a tensor in a compute type.
Tensor scan_rows(const Tensor& rows, Combine combine, const char* function) {
  static const Formula from_parts("cumulative_sum", detail::Op::make_complex);
  const bool is_complex = rows.dtype().is_complex();
  if (is_complex && combine == Combine::add) {
    return from_parts(scan_rows(real(rows), combine, function),
                      scan_rows(imag(rows), combine, function));
  }
  if (combine != Combine::add && (is_complex || detail::is_tracked({&rows}))) {
    // Without a division, the derivatives of products are exact, zeros included.
    if (combine == Combine::multiply) return detail::scan_by_pairs(rows, multiply);
    if (is_complex) fail<TypeError>(function, "not defined for ", rows.dtype());
    return selected_extremes(rows, combine, function);
  }
  const Tensor input = contiguous(rows);
  return dispatch(detail::Scan(function, combine),
                  combine == Combine::add ? running_sum_rules : detail::no_rules, {&input});
}

Tensor scan(const Tensor& x, const ScanOptions& options, Combine combine, const char* function) {
  if (!options.axis && x.ndim() != 1) {
    fail<ValueError>(function, "an axis is needed, since x is ", x.shape(), " and not a vector");
  }
  if (options.include_initial && options.exclusive) {
    fail<ValueError>(function, "include_initial and exclusive cannot both be set");
  }
  const int axis = detail::normalize_axis(options.axis.value_or(0), x.ndim(), function);
  const DType dtype = combine <= Combine::multiply ? detail::sum_type(x.dtype(), options.dtype)
                                                   : options.dtype.value_or(x.dtype());
  Tensor rows = moveaxis(x.astype(dtype, {.copy = false}), axis, -1);
  if (options.reverse) rows = flip(rows, {.axis = -1});
  if (options.include_initial || options.exclusive) {
    const Shape column = detail::joined(detail::sublist(rows.shape(), 0, -1), {1});
    const Scalar initial =
        dtype == bool_ && combine == Combine::maximum ? Scalar(false) : identity_of(combine);
    rows = concat({full(column, initial, {dtype, x.device()}), rows}, {.axis = -1});
    if (options.exclusive) rows = rows[{ellipsis, slice(0, -1)}];
  }
  rows = scan_rows(rows.astype(detail::compute_type(dtype), {.copy = false}), combine, function);
  if (options.reverse) rows = flip(rows, {.axis = -1});
  return moveaxis(rows, -1, axis).astype(dtype, {.copy = false}).contiguous();
}

}  // namespace

Tensor cumulative_sum(const Tensor& x, const ScanOptions& options) {
  return scan(x, options, Combine::add, "cumulative_sum");
}

Tensor cumulative_prod(const Tensor& x, const ScanOptions& options) {
  return scan(x, options, Combine::multiply, "cumulative_prod");
}

Tensor cumulative_max(const Tensor& x, const ScanOptions& options) {
  return scan(x, options, Combine::maximum, "cumulative_max");
}

Tensor cumulative_min(const Tensor& x, const ScanOptions& options) {
  return scan(x, options, Combine::minimum, "cumulative_min");
}

Tensor diff(const Tensor& x, const DiffOptions& options) {
  if (options.n < 0) fail<ValueError>("diff", "n is ", options.n, " but cannot be negative");
  const int axis = detail::normalize_axis(options.axis, x.ndim(), "diff");
  Tensors parts{x};
  if (options.prepend) parts.insert(parts.begin(), *options.prepend);
  if (options.append) parts.push_back(*options.append);
  Tensor result = parts.size() > 1 ? concat(parts, {.axis = axis}) : x;
  const std::int64_t rounds = std::min(options.n, result.shape(axis));
  for (std::int64_t i = 0; i < rounds; ++i) {
    const std::int64_t length = result.shape(axis) - 1;
    const Tensor later = narrow(result, axis, 1, length);
    const Tensor earlier = narrow(result, axis, 0, length);
    result = result.dtype() == bool_ ? later != earlier : later - earlier;
  }
  return rounds > 0 ? result : result.copy();
}

}  // namespace plait
