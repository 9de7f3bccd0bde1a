// The functions of `manipulation.hpp` that repeat and shift elements.

#include "core/dtype.hpp"
#include "core/shape.hpp"
#include "plait/autograd.hpp"
#include "plait/creation.hpp"
#include "plait/indexing.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/scan.hpp"
#include "plait/sorting.hpp"

namespace plait {

using detail::fail;
using detail::normalize_axis;

namespace {

/// A new tensor of `shape` with x's elements spread over `spread`, to which x broadcasts.
Tensor expanded(const Tensor& x, const Shape& spread, const Shape& shape) {
  return broadcast_to(x, spread).reshape(shape, {.copy = true});
}

std::int64_t checked_product(std::int64_t size, std::int64_t count, const char* function) {
  detail::check_shape({size, count}, function);
  return size * count;
}

Tensor repeat_each(const Tensor& x, int axis, std::int64_t count) {
  Shape shape = x.shape();
  shape[axis] = checked_product(shape[axis], count, "repeat");
  Shape spread = x.shape();
  spread.insert(spread.begin() + axis + 1, count);
  return expanded(expand_dims(x, axis + 1), spread, shape);
}

}  // namespace

Tensor repeat(const Tensor& x, const Operand& repeats, RepeatOptions options) {
  const Tensor source = options.axis ? x : x.flatten();
  const int axis = normalize_axis(options.axis.value_or(0), source.ndim(), "repeat");
  const Tensor* counts = repeats.tensor();
  const DType dtype = counts != nullptr ? counts->dtype() : repeats.scalar().dtype();
  if (!dtype.is_integer()) fail<TypeError>("repeat", "the repeats must be integers, not ", dtype);
  if (counts == nullptr) return repeat_each(source, axis, repeats.scalar().to<std::int64_t>());

  const Shape one_each{source.shape(axis)};
  if (!detail::broadcasts_to(counts->shape(), one_each)) {
    fail<ValueError>("repeat", "the repeats are ", counts->shape(), " but must broadcast to ",
                     one_each);
  }
  const Tensor lengths = broadcast_to(counts->astype(int64), one_each);
  if ((lengths < 0).any().item<bool>())
    fail<ValueError>("repeat", "the repeats cannot be negative");
  const Tensor places = arange(lengths.sum().item(), {.device = x.device()});
  return take(source, searchsorted(cumulative_sum(lengths), places, {.side = "right"}),
              {.axis = axis});
}

Tensor tile(const Tensor& x, const Dims& repetitions) {
  const std::int64_t rank = std::max<std::int64_t>(x.ndim(), std::ssize(repetitions));
  const auto padded = [&](const Dims& dims) {
    return detail::joined(Dims(rank - dims.size(), 1), dims);
  };
  const Shape sizes = padded(x.shape());
  const Dims counts = padded(repetitions);
  // Axes of size 1 are left out on the way, so that the doubled rank stays within the limit.
  Shape source;
  Shape spread;
  Shape shape;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    shape.push_back(checked_product(sizes[axis], counts[axis], "tile"));
    for (const auto& [own, full] :
         {std::pair<std::int64_t, std::int64_t>(1, counts[axis]), {sizes[axis], sizes[axis]}}) {
      if (full == 1) continue;
      source.push_back(own);
      spread.push_back(full);
    }
  }
  return expanded(x.reshape(source), spread, shape);
}

Tensor roll(const Tensor& x, const Dims& shift, const RollOptions& options) {
  if (!options.axis.list()) return roll(x.flatten(), shift, {.axis = 0}).reshape(x.shape());
  const Dims& axes = *options.axis.list();
  if (shift.size() != 1 && shift.size() != axes.size()) {
    fail<ValueError>("roll", "the shifts ", shift, " and the axes ", axes, " differ in length");
  }
  Tensor result = axes.empty() ? x.copy() : x;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int axis = normalize_axis(axes[i], x.ndim(), "roll");
    const std::int64_t size = std::max<std::int64_t>(x.shape(axis), 1);
    const std::int64_t cut = (size - shift[shift.size() == 1 ? 0 : i] % size) % size;
    const Tensors parts = split(result, {cut}, {axis});
    result = concat({parts[1], parts[0]}, {axis});
  }
  return result;
}

std::vector<Tensor> meshgrid(const std::vector<Tensor>& arrays, MeshgridOptions options) {
  if (options.indexing != "xy" && options.indexing != "ij") {
    fail<ValueError>("meshgrid", "the indexing \"", options.indexing, "\" is neither xy nor ij");
  }
  const bool swaps = options.indexing == "xy" && arrays.size() > 1;
  Tensors lines;
  for (const Tensor& x : arrays) {
    Shape shape(arrays.size(), 1);
    shape[swaps && lines.size() < 2 ? 1 - lines.size() : lines.size()] = x.size();
    lines.push_back(x.reshape(shape));
  }
  Tensors grids = broadcast_arrays(lines);
  for (Tensor& grid : grids) grid = grid.copy();
  return grids;
}

}  // namespace plait
