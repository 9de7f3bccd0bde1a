#include "ops/indexing/repeats.hpp"

#include "ops/kit/formula.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/sorting.hpp"

namespace plait::detail {
namespace {

/// For each position, the offset of its element. Along an axis that only carries whole rows there
/// is no need to tell positions apart, and the size is 1.
Tensor element_keys(const Shape& shape, const IndexedSelection& places, Device device) {
  static const Formula stepped("scatter", [](Value keys, Value index, Value size, Value stride) {
    return keys + where(index < 0, index + size, index) * stride;
  });
  const Selection& selection = places.selection;
  const Strides strides = Layout::row_major(shape).strides;
  const auto step = [&](const Tensor& keys, const Tensor& index, std::size_t axis) {
    return stepped(keys, index, shape[axis], strides[axis]);
  };
  Tensor keys = zeros(Shape(selection.shape.size(), 1), {int64, device});
  auto index = places.indices.begin();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (selection.sources[axis] == Selection::indexed) keys = step(keys, *index++, axis);
  }
  Shape keyed = selection.shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t source = selection.sources[axis];
    if (source == Selection::indexed || shape[axis] == 1) continue;
    if (keys.shape()[source] == 1) {
      keyed[source] = 1;
      continue;
    }
    const Shape along = joined({keyed[source]}, Shape(keyed.size() - source - 1, 1));
    keys = step(keys, arange(along[0], {.device = device}).reshape(along), axis);
  }
  return broadcast_to(keys, keyed);
}

/// Each row combined with those before it that have its key, by Hillis and Steele's scan.
Tensor running_totals(Tensor rows, const Tensor& keys, Combine combine) {
  static const Formula added("scatter", [](Value x, Value other, Value key, Value other_key) {
    return where(key == other_key, other + x, x);
  });
  static const Formula multiplied("scatter", [](Value x, Value other, Value key, Value other_key) {
    return where(key == other_key, other * x, x);
  });
  const std::int64_t count = keys.shape(0);
  for (std::int64_t distance = 1; distance < count; distance *= 2) {
    const auto later = [&](const Tensor& x) { return narrow(x, 0, distance, count - distance); };
    const auto earlier = [&](const Tensor& x) { return narrow(x, 0, 0, count - distance); };
    const Tensor next = empty_like(rows);
    narrow(next, 0, 0, distance).assign(narrow(rows, 0, 0, distance));
    (combine == Combine::add ? added : multiplied)
        .bind(later(rows), earlier(rows), later(keys), earlier(keys))
        .run_into(std::array{later(next)});
    rows = next;
  }
  return rows;
}

}  // namespace

Tensor with_repeats_combined(const Shape& shape, const IndexedSelection& places,
                             const Tensor& values, Combine combine) {
  static const Formula kept("scatter", [](Value total, Value is_last, Value identity) {
    return where(is_last, total, identity);
  });
  const auto scope = no_grad();
  const Tensor keys = element_keys(shape, places, values.device());
  Dims axes = iota(keys.ndim());
  std::ranges::stable_partition(axes, [&](std::int64_t axis) { return keys.shape()[axis] > 1; });
  const Tensor arranged = permute_dims(values, axes);
  const std::int64_t count = keys.size();
  const Tensor order = argsort(keys.flatten());
  const auto take_rows = [&](const Tensor& x, const Tensor& which) {
    const Tensor rows = x.reshape({count, -1});
    return gather(rows, select_on_axis(rows, which, 0, places.function));
  };

  const Tensor sorted = take_rows(keys, order);
  const Tensor is_last = concat({narrow(sorted, 0, 0, count - 1) != narrow(sorted, 0, 1, count - 1),
                                 ones({1, 1}, {bool_, values.device()})});
  // Adding -0 changes neither zero.
  const Tensor totals = kept(running_totals(take_rows(arranged, order), sorted, combine), is_last,
                             combine == Combine::add ? -0.0 : 1.0);
  return moveaxis(take_rows(totals, argsort(order)).reshape(arranged.shape()), iota(keys.ndim()),
                  axes);
}

}  // namespace plait::detail
