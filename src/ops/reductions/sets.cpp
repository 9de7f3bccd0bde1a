// The functions of `sorting.hpp` that find nonzero, distinct and shared elements.

#include "ops/kit/formula.hpp"
#include "plait/creation.hpp"
#include "plait/index.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/scan.hpp"
#include "plait/sorting.hpp"
#include "primitives/rows.hpp"

namespace plait {

namespace {

/// The coordinates of the nonzero elements, [count, axes].
Tensor locate_nonzero(const Tensor& x, const char* function) {
  if (x.size() == 0) return empty({0, x.ndim()}, {int64, x.device()});
  const Tensor flags = contiguous(x.detach().astype(bool_, {.copy = false}));
  const Tensor ends =
      cumulative_sum(dispatch(detail::CountFlags(function), detail::no_rules, {&flags}));
  return dispatch(detail::LocateFlags(function, ends[-1].item<std::int64_t>()), detail::no_rules,
                  {&flags, &ends});
}

Tensor flat_nonzero(const Tensor& vector) { return locate_nonzero(vector, "nonzero").flatten(); }

/// A stable order in which equal elements are neighbours.
Tensor grouping_order(const Tensor& flat) {
  if (!flat.dtype().is_complex()) return argsort(flat);
  const Tensor by_imaginary = argsort(imag(flat));
  return by_imaginary[argsort(real(flat)[by_imaginary])];
}

/// For each element of a vector, whether a run of equal ones starts there.
Tensor run_openings(const Tensor& grouped) {
  const Tensor first = ones({std::min<std::int64_t>(grouped.size(), 1)}, {bool_, grouped.device()});
  return concat({first, grouped[slice(1)] != grouped[slice(0, -1)]});
}

Tensor run_lengths(const Tensor& starts, std::int64_t total) {
  return diff(concat({starts, full({1}, total, {.device = starts.device()})}));
}

/// The elements in `grouping_order`, which sorting finds faster than it does that order.
Tensor grouped(const Tensor& x) {
  const Tensor flat = x.flatten();
  return flat.dtype().is_complex() ? flat[grouping_order(flat)] : sort(flat);
}

/// The elements of a tensor in runs of equal ones.
struct Runs {
  explicit Runs(const Tensor& x)
      : shape(x.shape()),
        flat(x.flatten()),
        order(grouping_order(flat)),
        opens(run_openings(flat.detach()[order])) {}

  Tensor inverse() const {
    const Tensor run_numbers = empty_like(order);
    return run_numbers.set(order, cumulative_sum(opens) - 1).reshape(shape);
  }

  Shape shape;
  Tensor flat;
  Tensor order;
  /// For each place in the order, whether a run starts there.
  Tensor opens;
};

/// Whether each of x1 is in x2, or in that part of the flattened x2 for which `counts` holds. Where
/// no search serves, equal elements of both share a run, and x1's is in x2 if its run has one of
/// x2's.
Tensor found_in(const Operand& x1, const Operand& x2, bool invert,
                const std::optional<Tensor>& counts = {}) {
  const auto as_tensor = [](const Operand& x, const Operand& other) {
    if (x.tensor() != nullptr) return x.tensor()->detach();
    const DType dtype =
        detail::promote_with_scalar(detail::Argument(other).dtype, x.scalar().dtype());
    return full({}, x.scalar(), {dtype, other.tensor() ? other.tensor()->device() : Device()});
  };
  const Tensor sought = as_tensor(x1, x2);
  const Tensor candidates = as_tensor(x2, x1);
  const DType dtype = detail::promote(sought.dtype(), candidates.dtype(), "isin");
  if (!counts && !dtype.is_complex() && candidates.size() > 0) {
    // The last needs no search, since whatever passes the others can only equal it.
    const Tensor sorted = sort(candidates.astype(dtype, {.copy = false}).flatten());
    const Tensor own = sought.astype(dtype, {.copy = false});
    const Tensor nearest = sorted[searchsorted(sorted[slice(0, -1)], own)];
    return invert ? nearest != own : nearest == own;
  }
  const Tensor run_numbers = Runs(concat({sought, candidates}, {.axis = none})).inverse();
  const Tensor offered = run_numbers[slice(sought.size())];
  // The last place belongs to no run.
  const Tensor is_found = full({run_numbers.size() + 1}, invert, {bool_, sought.device()});
  is_found.set(counts ? where(*counts, offered, -1) : offered, !invert);
  return is_found[run_numbers[slice(0, sought.size())]].reshape(sought.shape());
}

}  // namespace

Tensor argwhere(const Tensor& x) { return locate_nonzero(x, "argwhere"); }

std::vector<Tensor> nonzero(const Tensor& x) {
  if (x.ndim() == 0) detail::fail<ValueError>("nonzero", "x needs at least one axis");
  return unstack(locate_nonzero(x, "nonzero"), {.axis = 1});
}

Tensor unique_values(const Tensor& x) {
  const Tensor elements = grouped(x);
  return elements[run_openings(elements)];
}

UniqueCountsResult unique_counts(const Tensor& x) {
  const Tensor elements = grouped(x);
  const Tensor starts = flat_nonzero(run_openings(elements));
  return {elements[starts], run_lengths(starts, x.size())};
}

UniqueInverseResult unique_inverse(const Tensor& x) {
  const Runs runs(x);
  return {runs.flat[runs.order[runs.opens]], runs.inverse()};
}

UniqueAllResult unique_all(const Tensor& x) {
  const Runs runs(x);
  const Tensor starts = flat_nonzero(runs.opens);
  const Tensor firsts = runs.order[starts];
  return {runs.flat[firsts], firsts, runs.inverse(), run_lengths(starts, x.size())};
}

Tensor isin(const Operand& x1, const Operand& x2, IsinOptions options) {
  const auto is_rounded_by = [](const Operand& x, const Operand& other) {
    const DType dtype = detail::Argument(other).dtype;
    if (x.tensor() == nullptr || !x.tensor()->dtype().is_integer()) return false;
    return dtype.is_inexact() || (other.tensor() != nullptr && x.tensor()->dtype() == uint64 &&
                                  dtype.kind() == Kind::signed_integer);
  };
  const bool is_first = is_rounded_by(x1, x2);
  if (!is_first && !is_rounded_by(x2, x1)) return found_in(x1, x2, options.invert);
  if (x2.tensor() == nullptr) return equal(x1, x2) ^ options.invert;
  if (x1.tensor() == nullptr) return equal(x1, x2).any() ^ options.invert;

  // Only a number that the integers' dtype holds can equal one of them.
  const Tensor& other = *(is_first ? x2 : x1).tensor();
  const Tensor& integers = *(is_first ? x1 : x2).tensor();
  const Tensor whole = real(other.detach()).astype(integers.dtype());
  if (!is_first) return (found_in(whole, integers, false) & (whole == other)) ^ options.invert;
  return found_in(integers, whole, options.invert, (whole == other).flatten());
}

}  // namespace plait
