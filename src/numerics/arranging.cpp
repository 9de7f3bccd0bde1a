// Stacking, partitioning, and making indices.

#include "ops/indexing/selection.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/numeric.hpp"
#include "plait/operators.hpp"
#include "plait/sorting.hpp"

namespace plait {

using detail::fail;

namespace {

Tensor with_rank(const Tensor& x, int least) {
  return x.reshape(detail::joined(Shape(std::max(least - x.ndim(), 0), 1), x.shape()));
}

Tensors with_rank(Tensors arrays, int least) {
  for (Tensor& x : arrays) x = with_rank(x, least);
  return arrays;
}

}  // namespace

Tensor atleast_2d(const Tensor& x) { return with_rank(x, 2); }

Tensor hstack(const Tensors& arrays) {
  return concat(with_rank(arrays, 1), {!arrays.empty() && arrays[0].ndim() > 1 ? 1 : 0});
}

Tensor vstack(const Tensors& arrays) { return concat(with_rank(arrays, 2)); }

Tensor partition(const Tensor& x, const Dims& kth, LastAxisOptions options) {
  const std::int64_t n = x.shape(detail::normalize_axis(options.axis, x.ndim(), "partition"));
  for (const std::int64_t k : kth) {
    if (k < -n || k >= n) fail<ValueError>("partition", "kth is ", k, " for an axis of ", n);
  }
  return sort(x, {.axis = options.axis});
}

Tensors unravel_index(const Tensor& indices, const Shape& shape) {
  constexpr const char* function = "unravel_index";
  detail::check_shape(shape, function);
  Tensor rest = detail::as_indices(indices, function);
  detail::require_all((rest >= 0) & (rest < detail::element_count(shape)),
                      "unravel_index: an index lies outside the shape");
  Tensors coordinates(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    coordinates[axis] = remainder(rest, shape[axis]);
    if (axis > 0) rest = floor_divide(rest, shape[axis]);
  }
  return coordinates;
}

Tensors triu_indices(std::int64_t n, const TriangleIndexOptions& options) {
  const std::int64_t m = options.m.value_or(n);
  detail::check_shape({n, m}, "triu_indices");
  const std::int64_t k = m == 0 ? 0 : std::clamp(options.k, -n, m);
  // Some rows are whole, and each later one has an element less.
  const std::int64_t used = std::min(n, m - k);
  const std::int64_t cut = std::max<std::int64_t>(used - 1 + k, 0);
  const std::int64_t skipped = std::max<std::int64_t>(k - 1, 0);
  const std::int64_t count = used == 0 ? 0 : used * m - (cut - skipped) * (cut + skipped + 1) / 2;
  const TensorOptions there{.device = options.device};
  const Tensor positions = arange(count, there);
  const Tensor ends = cumulative_sum(m - maximum(arange(k, used + k, 1, there), 0));
  const Tensor rows = searchsorted(ends, positions, {.side = "right"});
  return {rows, positions - take(ends, rows) + m};
}

}  // namespace plait
