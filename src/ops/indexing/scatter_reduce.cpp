// The functions of `indexing.hpp` that combine several values into one element.

#include "ops/indexing/selection.hpp"
#include "ops/indexing/totals.hpp"
#include "ops/indexing/write.hpp"
#include "ops/reductions/reduction.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/sorting.hpp"

namespace plait {

using detail::Combine;
using detail::fail;
using detail::Formula;
using detail::IndexedSelection;
using detail::select_on_axis;
using detail::Value;

namespace {

Combine combine_for(std::string_view reduce, DType dtype) {
  const bool is_extreme = reduce == "min" || reduce == "max";
  if ((is_extreme && dtype.is_complex()) || (reduce == "mean" && dtype == bool_)) {
    fail<TypeError>("scatter_reduce", reduce, " is not defined for ", dtype);
  }
  if (is_extreme) return reduce == "min" ? Combine::minimum : Combine::maximum;
  if (reduce == "sum" || reduce == "mean") return Combine::add;
  if (reduce == "prod") return Combine::multiply;
  fail<ValueError>("scatter_reduce", '"', reduce, "\" is not one of sum, mean, prod, min and max");
}

/// For each element of x, how many values it receives.
Tensor arrivals(const Tensor& x, const IndexedSelection& places) {
  return scatter(detail::broadcast_zeros(x.shape(), int64, x.device()), places,
                 broadcast_to(ones({}, {int64, x.device()}), places.selection.shape), Combine::add);
}

/// Products without a division, so that their derivatives are exact to any order, zeros included:
/// the values are sorted by target, and each run is multiplied out by doubling the distance.
Tensor scatter_products(const Tensor& x, const IndexedSelection& places, const Tensor& values,
                        int axis) {
  static const Formula extend("scatter_reduce",
                              [](Value later, Value earlier, Value target, Value earlier_target) {
                                return later * where(target == earlier_target, earlier, 1);
                              });
  if (values.size() == 0) return x.copy();
  const TensorOptions on_device{.device = x.device()};
  const Tensor unsorted = gather(arange(x.size(), on_device).reshape(x.shape()), places).flatten();
  const Tensor order = argsort(unsorted);
  const Tensor targets = take(unsorted, order);
  Tensor products = take(values.flatten(), order);
  const std::int64_t longest_run = values.size() / (x.size() / x.shape(axis));
  for (std::int64_t distance = 1; distance < longest_run; distance *= 2) {
    const Slice later = slice(distance);
    const Slice earlier = slice(0, -distance);
    products = concat({products[slice(0, distance)], extend(products[later], products[earlier],
                                                            targets[later], targets[earlier])});
  }
  const Tensor nowhere = full({x.size()}, -1, on_device);
  const Tensor run_ends = scatter(nowhere, select_on_axis(nowhere, targets, 0, places.function),
                                  arange(values.size(), on_device), Combine::maximum)
                              .reshape(x.shape());
  return where(run_ends >= 0, x * where(run_ends >= 0, take(products, run_ends), 1), x);
}

}  // namespace

Tensor scatter_reduce(const Tensor& x, const Tensor& indices, const Operand& values, int axis,
                      std::string_view reduce, ScatterReduceOptions options) {
  constexpr const char* function = "scatter_reduce";
  static const Formula cleared(function, [](Value own, Value count, Value identity) {
    return where(count > 0, cast(identity, own.dtype()), own);
  });
  static const Formula averaged(function, [](Value total, Value others, Value own, Value to) {
    const Value count = convert(maximum(others + own, 1), total.dtype());
    return cast(total.dtype().is_inexact() ? total / count : floor_divide(total, count),
                to.dtype());
  });
  const Combine combine = combine_for(reduce, x.dtype());
  const bool is_mean = reduce == "mean";
  const IndexedSelection places = detail::select_along_axis(x, indices, axis, function);
  const DType wide = detail::compute_type(is_mean ? detail::sum_type(x.dtype(), {}) : x.dtype());
  const Tensor terms = detail::as_values_for(x, values, places.selection.shape, function)
                           .astype(wide, {.copy = false});
  const Tensor counts = is_mean || !options.include_self ? arrivals(x, places) : Tensor();
  Tensor result = x.astype(wide, {.copy = false});
  if (!options.include_self) result = cleared(result, counts, identity_of(combine));

  if (combine == Combine::minimum || combine == Combine::maximum) {
    result = scatter_extremes(result, places, terms, combine, options.include_self);
  } else if (combine == Combine::multiply &&
             (wide.is_complex() || detail::is_tracked({&result, &terms}))) {
    result = scatter_products(result, places, terms, axis);
  } else if (combine == Combine::add) {
    result = scatter_sums(result, places, terms);
  } else {
    result = scatter(result, places, terms, combine);
  }
  return is_mean ? averaged(result, counts, options.include_self, x.dtype())
                 : result.astype(x.dtype(), {.copy = false});
}

Tensor bincount(const Tensor& x, const BincountOptions& options) {
  constexpr const char* function = "bincount";
  const std::optional<Tensor>& weights = options.weights;
  if (x.ndim() != 1) fail<ValueError>(function, "x is ", x.shape(), " but must be a vector");
  if (weights && weights->shape() != x.shape()) {
    fail<ValueError>(function, "x is ", x.shape(), " but the weights are ", weights->shape());
  }
  if (options.minlength < 0) {
    fail<ValueError>(function, "minlength is ", options.minlength, " but cannot be negative");
  }
  const auto slots_of = [](const Tensor& part) {
    return part.dtype() == bool_ ? part.astype(int64) : detail::as_indices(part, function);
  };
  std::int64_t size = options.minlength;
  if (x.size() > 0) {
    const auto ends = slots_of(stack({x.min(), x.max()})).to_vector<std::int64_t>();
    if (ends[0] < 0) fail<ValueError>(function, "x holds ", ends[0], " but cannot be negative");
    detail::check_shape({ends[1]}, function);
    size = std::max(size, ends[1] + 1);
  }
  detail::check_shape({size}, function);
  return detail::tally_by_pieces(x, slots_of, size, weights, function)
      .astype(weights ? detail::sum_type(weights->dtype(), {}) : int64, {.copy = false});
}

}  // namespace plait
