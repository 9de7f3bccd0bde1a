// The functions of `sorting.hpp` that find nonzero, distinct and shared elements.

#include "ops/formula.hpp"
#include "plait/creation.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/scan.hpp"
#include "plait/sorting.hpp"

namespace plait {

using detail::Formula;
using detail::Value;

namespace {

/// The row-major positions of the nonzero elements: each is sent to its rank among them.
Tensor flat_nonzero(const Tensor& x) {
  static const Formula flag("nonzero", [](Value element, Value to) {
    return convert(convert(element, bool_), to.dtype());
  });
  static const Formula slot("nonzero",
                            [](Value is_set, Value rank) { return convert(is_set * rank, int64); });
  const TensorOptions indices{int64, x.device()};
  if (x.size() == 0) return empty({0}, indices);
  const DType counter = x.size() >> 31 == 0 ? int32 : int64;
  const Tensor flags = flag(x, counter).flatten();
  const Tensor ranks = cumulative_sum(flags, {.dtype = counter});
  // The zeros all go to an extra first slot.
  const Tensor positions = empty({ranks[-1].item<std::int64_t>() + 1}, indices);
  positions.set(slot(flags, ranks), arange(x.size(), indices));
  return positions[slice(1)].copy();
}

/// A stable order in which equal elements are neighbours.
Tensor grouping_order(const Tensor& flat) {
  if (!flat.dtype().is_complex()) return argsort(flat);
  const Tensor by_imaginary = argsort(imag(flat));
  return by_imaginary[argsort(real(flat)[by_imaginary])];
}

/// The elements of a tensor in runs of equal ones.
struct Runs {
  explicit Runs(const Tensor& x)
      : shape(x.shape()), flat(x.flatten()), order(grouping_order(flat)) {
    const Tensor sorted = flat.detach()[order];
    const Tensor first = ones({std::min<std::int64_t>(x.size(), 1)}, {bool_, x.device()});
    opens = concat({first, sorted[slice(1)] != sorted[slice(0, -1)]});
  }

  Tensor inverse() const {
    const Tensor run_numbers = empty_like(order);
    return run_numbers.set(order, cumulative_sum(opens) - 1).reshape(shape);
  }

  Tensor counts(const Tensor& starts) const {
    return diff(starts, {.append = full({1}, flat.size(), {.device = flat.device()})});
  }

  Shape shape;
  Tensor flat;
  Tensor order;
  /// For each place in the order, whether a run starts there.
  Tensor opens;
};

}  // namespace

Tensor argwhere(const Tensor& x) {
  static const Formula coordinate("argwhere", [](Value position, Value stride, Value size) {
    return remainder(floor_divide(position, stride), size);
  });
  const TensorOptions on_device{.device = x.device()};
  const Strides strides = detail::Layout::row_major(x.shape()).strides;
  return coordinate(expand_dims(flat_nonzero(x), 1), asarray(strides, on_device),
                    asarray(x.shape(), on_device));
}

std::vector<Tensor> nonzero(const Tensor& x) {
  if (x.ndim() == 0) detail::fail<ValueError>("nonzero", "x needs at least one axis");
  return x.ndim() == 1 ? Tensors{flat_nonzero(x)} : unstack(argwhere(x), {.axis = 1});
}

Tensor unique_values(const Tensor& x) {
  const Runs runs(x);
  return runs.flat[runs.order[runs.opens]];
}

UniqueCountsResult unique_counts(const Tensor& x) {
  const Runs runs(x);
  const Tensor starts = flat_nonzero(runs.opens);
  return {runs.flat[runs.order[starts]], runs.counts(starts)};
}

UniqueInverseResult unique_inverse(const Tensor& x) {
  const Runs runs(x);
  return {runs.flat[runs.order[runs.opens]], runs.inverse()};
}

UniqueAllResult unique_all(const Tensor& x) {
  const Runs runs(x);
  const Tensor starts = flat_nonzero(runs.opens);
  const Tensor firsts = runs.order[starts];
  return {runs.flat[firsts], firsts, runs.inverse(), runs.counts(starts)};
}

// Equal elements of both share a run, so an element is in x2 if its run has one from there.
Tensor isin(const Operand& x1, const Operand& x2, IsinOptions options) {
  const auto as_tensor = [](const Operand& x, const Operand& other) {
    if (x.tensor() != nullptr) return x.tensor()->detach();
    const DType dtype =
        detail::promote_with_scalar(detail::Argument(other).dtype, x.scalar().dtype());
    return full({}, x.scalar(), {dtype, other.tensor() ? other.tensor()->device() : Device()});
  };
  const Tensor sought = as_tensor(x1, x2);
  const Tensor run_numbers = Runs(concat({sought, as_tensor(x2, x1)}, {.axis = none})).inverse();
  const Tensor is_found = full_like(run_numbers, options.invert, {.dtype = bool_});
  is_found.set(run_numbers[slice(sought.size())], !options.invert);
  return is_found[run_numbers[slice(0, sought.size())]].reshape(sought.shape());
}

}  // namespace plait
