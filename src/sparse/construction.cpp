// Sparse matrices of users' indices. A GPU reports bad ones later, so they are also made harmless.

#include "dispatch/untraced.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/kit/formula.hpp"
#include "plait/index.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/sorting.hpp"
#include "sparse/matrix.hpp"

namespace plait::sparse {

using detail::fail;
using detail::Formula;
using detail::SparseAccess;
using detail::SparsePattern;
using detail::Value;

namespace {

/// The errors of a compressed format, as literals for `require_all`.
struct Wording {
  const char* function;
  const char* lines;
  const char* bad_start;
  const char* bad_step;
  const char* bad_end;
};

constexpr Wording by_rows{"csr", "rows", "csr: indptr must start at 0",
                          "csr: indptr must never decrease",
                          "csr: indptr must end at the number of values"};
constexpr Wording by_columns{"csc", "columns", "csc: indptr must start at 0",
                             "csc: indptr must never decrease",
                             "csc: indptr must end at the number of values"};

SparsePattern::Sizes checked_sizes(const Shape& shape, const Tensor& values, const char* function) {
  if (shape.size() != 2) fail<ValueError>(function, "the shape ", shape, " must have two sizes");
  for (const std::int64_t size : shape) detail::check_shape({size}, function);
  if (values.ndim() != 1)
    fail<ValueError>(function, "the values are ", values.shape(), " but must be a vector");
  return {shape[0], shape[1]};
}

/// A copy of one coordinate for each of the values, on an axis of the sizes.
Tensor checked_coordinates(const Tensor& given, const char* name, const Tensor& values,
                           SparsePattern::Sizes sizes, int axis, const char* function) {
  static const Formula clipped("sparse", [](Value index, Value first, Value last, Value to) {
    return cast(minimum(maximum(convert(index, int64), first), last), to.dtype());
  });
  if (given.shape() != values.shape()) {
    fail<ValueError>(function, "the values are ", values.shape(), " but ", name, " is ",
                     given.shape());
  }
  detail::require_one_device(values, given, function);
  const DType dtype = SparsePattern::index_type(sizes, values.size());
  // An empty list of numbers becomes a tensor of floats.
  if (given.size() == 0) return empty({0}, {dtype, given.device()});
  if (!given.dtype().is_integer())
    fail<TypeError>(function, name, " must be integers, not ", given.dtype());

  // Reading zeros at the extremes reports them. The result is used, so that compiling keeps it.
  const Tensor zeros = detail::broadcast_zeros({sizes[axis]}, int64, given.device());
  auto extremes = detail::select_on_axis(zeros, stack({given.min(), given.max()}), 0, function);
  extremes.selection.from_end = false;
  return clipped(given, gather(zeros, extremes)[0], sizes[axis] - 1, dtype);
}

Tensor checked_starts(const Tensor& indptr, const Tensor& values, std::int64_t lines,
                      const Wording& wording) {
  static const Formula unless_bad("sparse",
                                  [](Value start, Value is_good, Value line, Value count) {
                                    return where(is_good, start, minimum(line, 1) * count);
                                  });
  if (indptr.shape() != Shape{lines + 1}) {
    fail<ValueError>(wording.function, "indptr is ", indptr.shape(), " but must have ", lines + 1,
                     " elements for ", lines, ' ', wording.lines);
  }
  detail::require_one_device(values, indptr, wording.function);
  const Tensor starts = detail::as_indices(indptr, wording.function);
  const auto required = [](const Tensor& holds, const char* message) {
    detail::require_all(holds, message);
    return holds;
  };
  Tensor is_good = required(starts[0] == 0, wording.bad_start);
  is_good = is_good & required((starts[slice(0, -1)] <= starts[slice(1)]).all(), wording.bad_step);
  is_good = is_good & required(starts[-1] == values.size(), wording.bad_end);
  return unless_bad(starts, is_good, arange(lines + 1, {.device = starts.device()}), values.size());
}

SparseMatrix compressed(const Tensor& values, const Tensor& indices, const Tensor& indptr,
                        SparsePattern::Sizes sizes, const Wording& wording) {
  if (sizes[0] == 0 && values.size() > 0)
    fail<ValueError>(wording.function, "a matrix with no ", wording.lines, " can have no values");
  const Tensor second = checked_coordinates(indices, "indices", values, sizes, 1, wording.function);
  const Tensor starts = checked_starts(indptr, values, sizes[0], wording);
  return SparseAccess::make(SparsePattern::of_lines(sizes, starts, second), values, true);
}

}  // namespace

SparseMatrix coo(const Tensor& values, const Tensor& rows, const Tensor& cols, const Shape& shape) {
  const SparsePattern::Sizes sizes = checked_sizes(shape, values, "coo");
  const Tensor first = checked_coordinates(rows, "rows", values, sizes, 0, "coo");
  const Tensor second = checked_coordinates(cols, "cols", values, sizes, 1, "coo");
  return SparseAccess::make(
      SparsePattern::of_coordinates(sizes, first, second, SparsePattern::Order::any), values,
      false);
}

SparseMatrix csr(const Tensor& values, const Tensor& indices, const Tensor& indptr,
                 const Shape& shape) {
  return compressed(values, indices, indptr, checked_sizes(shape, values, "csr"), by_rows);
}

SparseMatrix csc(const Tensor& values, const Tensor& indices, const Tensor& indptr,
                 const Shape& shape) {
  const auto [rows, columns] = checked_sizes(shape, values, "csc");
  return compressed(values, indices, indptr, {columns, rows}, by_columns).T();
}

SparseMatrix from_dense(const Tensor& x, const FromDenseOptions& options) {
  constexpr const char* function = "from_dense";
  if (x.ndim() != 2) fail<ValueError>(function, "x is ", x.shape(), " but must be a matrix");
  if (options.format == Format::csc) return from_dense(x.T(), {Format::csr, options.threshold}).T();
  const Tensors places = nonzero(detail::exceeds(x, options.threshold, function));
  return SparseAccess::make(
      SparsePattern::of_coordinates({x.shape(0), x.shape(1)}, places[0], places[1],
                                    SparsePattern::Order::canonical),
      x[{places[0], places[1]}], options.format == Format::csr);
}

SparseMatrix from_diagonal(const Tensor& x) {
  if (x.ndim() != 1) fail<ValueError>("from_diagonal", "x is ", x.shape(), " but must be a vector");
  const SparsePattern::Sizes sizes{x.size(), x.size()};
  detail::Pattern pattern;
  detail::run_untraced([&] {
    const Tensor places = arange(x.size(), {SparsePattern::index_type(sizes, 0), x.device()});
    pattern = SparsePattern::of_coordinates(sizes, places, places, SparsePattern::Order::canonical);
  });
  return SparseAccess::make(pattern, x, true);
}

}  // namespace plait::sparse
