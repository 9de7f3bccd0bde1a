// The functions of `manipulation.hpp` that return views.

#include "ops/shape/views.hpp"
#include "plait/index.hpp"
#include "plait/manipulation.hpp"
#include "primitives/backend.hpp"

namespace plait {

using detail::array_of;
using detail::AxisSet;
using detail::fail;
using detail::Layout;
using detail::make_view;
using detail::normalize_axis;

namespace {

/// `shape` with its -1, if any, replaced so that it holds x's elements.
Shape resolve_shape(const Tensor& x, const Shape& shape) {
  Shape resolved = shape;
  auto* unknown = std::ranges::find(resolved, -1);
  if (unknown != resolved.end()) *unknown = 1;
  detail::check_shape(resolved, "reshape");
  const std::int64_t known = detail::element_count(resolved);
  if (unknown != resolved.end() && known > 0) *unknown = x.size() / known;
  if (detail::element_count(resolved) != x.size() || (unknown != resolved.end() && known == 0)) {
    fail<ValueError>("reshape", "cannot turn the shape ", x.shape(), " into ", shape);
  }
  return resolved;
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape, ReshapeOptions options) {
  const Shape target = resolve_shape(x, shape);
  const bool copies = options.copy == true || !array_of(x).reshaped(target);
  if (copies && options.copy == false) {
    fail<ValueError>("reshape", "a view of the shape ", x.shape(), " with the strides ",
                     x.strides(), " cannot become ", target, " without a copy");
  }
  return make_view(copies ? copy(x) : x,
                   [&](const Layout& layout) { return layout.reshaped(target).value(); });
}

Tensor flatten(const Tensor& x, int start_axis, int end_axis) {
  const int rank = std::max(x.ndim(), 1);
  const int first = normalize_axis(start_axis, rank, "flatten");
  const int last = normalize_axis(end_axis, rank, "flatten");
  if (first > last)
    fail<ValueError>("flatten", "axis ", start_axis, " comes after axis ", end_axis);
  Shape shape = detail::sublist(x.shape(), 0, first);
  shape.push_back(detail::element_count(detail::sublist(x.shape(), first, last + 1)));
  return reshape(x, detail::joined(shape, detail::sublist(x.shape(), last + 1)));
}

Tensor expand_dims(const Tensor& x, const Axes& axis) {
  if (!axis.list()) fail<ValueError>("expand_dims", "an axis is needed");
  Shape shape(x.shape().size() + axis.list()->size(), 1);
  detail::check_shape(shape, "expand_dims");
  const AxisSet added(axis, static_cast<int>(shape.size()), "expand_dims");
  for (std::size_t i = 0, next = 0; i < shape.size(); ++i) {
    if (!added.contains(i)) shape[i] = x.shape()[next++];
  }
  return reshape(x, shape);
}

Tensor squeeze(const Tensor& x, const Axes& axis) {
  AxisSet dropped;
  for (const std::int64_t i : detail::normalize_axes(axis, x.ndim(), "squeeze")) {
    if (x.shape()[i] == 1) {
      dropped.insert(i);
    } else if (axis.list()) {
      fail<ValueError>("squeeze", "axis ", i, " of ", x.shape(), " does not have size 1");
    }
  }
  return reshape(x, reduced_shape(x.shape(), dropped, false));
}

Tensor permute_dims(const Tensor& x, const Dims& axes) {
  if (std::ssize(axes) != x.ndim()) {
    fail<ValueError>("permute_dims", axes, " does not name each axis of ", x.shape());
  }
  const Dims order = detail::normalize_axes(axes, x.ndim(), "permute_dims");
  return make_view(x, [&](const Layout& layout) { return layout.permuted(order); });
}

Tensor transpose(const Tensor& x, int axis1, int axis2) {
  Dims order = detail::iota(x.ndim());
  std::swap(order[normalize_axis(axis1, x.ndim(), "transpose")],
            order[normalize_axis(axis2, x.ndim(), "transpose")]);
  return permute_dims(x, order);
}

Tensor transpose(const Tensor& x) {
  Dims order = detail::iota(x.ndim());
  std::ranges::reverse(order);
  return permute_dims(x, order);
}

Tensor matrix_transpose(const Tensor& x) {
  if (x.ndim() < 2) fail<ValueError>("matrix_transpose", x.shape(), " has fewer than two axes");
  return transpose(x, -2, -1);
}

Tensor moveaxis(const Tensor& x, const Axes& source, const Axes& destination) {
  const Dims from = detail::normalize_axes(source, x.ndim(), "moveaxis");
  const Dims to = detail::normalize_axes(destination, x.ndim(), "moveaxis");
  if (from.size() != to.size()) {
    fail<ValueError>("moveaxis", "the source ", from, " and destination ", to, " differ in length");
  }
  Dims order(x.ndim(), -1);
  for (std::size_t i = 0; i < from.size(); ++i) order[to[i]] = from[i];
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (std::ranges::count(from, axis) == 0) *std::ranges::find(order, -1) = axis;
  }
  return permute_dims(x, order);
}

Tensor flip(const Tensor& x, const FlipOptions& options) {
  const Dims axes = detail::normalize_axes(options.axis, x.ndim(), "flip");
  return make_view(x, [&](Layout layout) {
    for (const std::int64_t axis : axes) {
      const std::int64_t size = layout.shape[axis];
      layout = layout.sliced(static_cast<int>(axis), size - 1, size, -1);
    }
    return layout;
  });
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  detail::check_shape(shape, "broadcast_to");
  if (!detail::broadcasts_to(x.shape(), shape)) {
    fail<ValueError>("broadcast_to", "the shape ", x.shape(), " does not broadcast to ", shape);
  }
  return make_view(x, [&](const Layout& layout) { return layout.broadcast(shape); });
}

std::vector<Tensor> broadcast_arrays(const std::vector<Tensor>& arrays) {
  Shape shape;
  for (const Tensor& x : arrays) detail::broadcast_with(shape, x.shape(), "broadcast_arrays");
  std::vector<Tensor> views = arrays;
  for (Tensor& x : views) x = broadcast_to(x, shape);
  return views;
}

Tensor narrow(const Tensor& x, int axis, std::int64_t start, std::int64_t length) {
  axis = normalize_axis(axis, x.ndim(), "narrow");
  return make_view(
      x, [&](const Layout& layout) { return narrowed(layout, axis, start, length, "narrow"); });
}

std::vector<Tensor> split(const Tensor& x, const Dims& indices, AxisOptions options) {
  Index index;
  index.items.assign(normalize_axis(options.axis, x.ndim(), "split") + 1, slice());
  std::vector<Tensor> parts;
  for (std::size_t i = 0; i <= indices.size(); ++i) {
    index.items.back() =
        slice(i > 0 ? indices[i - 1] : 0, i < indices.size() ? std::optional(indices[i]) : none);
    parts.push_back(x[index]);
  }
  return parts;
}

std::vector<Tensor> split(const Tensor& x, std::int64_t sections, AxisOptions options) {
  const std::int64_t size = x.shape(normalize_axis(options.axis, x.ndim(), "split"));
  if (sections < 1 || size % sections != 0) {
    fail<ValueError>("split", "axis ", options.axis, " of ", x.shape(), " does not divide into ",
                     sections, " equal parts");
  }
  Dims cuts;
  for (std::int64_t i = 1; i < sections; ++i) cuts.push_back(i * (size / sections));
  return split(x, cuts, options);
}

std::vector<Tensor> chunk(const Tensor& x, std::int64_t chunks, AxisOptions options) {
  const std::int64_t size = x.shape(normalize_axis(options.axis, x.ndim(), "chunk"));
  if (chunks < 1) fail<ValueError>("chunk", "cannot make ", chunks, " chunks");
  const std::int64_t length = (size - 1) / chunks + 1;
  Dims cuts;
  for (std::int64_t cut = length; size > 0 && cut < size; cut += length) cuts.push_back(cut);
  return split(x, cuts, options);
}

std::vector<Tensor> unstack(const Tensor& x, AxisOptions options) {
  const Tensor entries = moveaxis(x, normalize_axis(options.axis, x.ndim(), "unstack"), 0);
  std::vector<Tensor> parts;
  parts.reserve(entries.shape(0));
  for (std::int64_t i = 0; i < entries.shape(0); ++i) parts.push_back(entries[i]);
  return parts;
}

Tensor bitcast(const Tensor& x, DType dtype) {
  if (dtype == bool_ && x.dtype() != bool_) {
    fail<TypeError>("bitcast", "not every byte is a bool; compare with 0 instead");
  }
  detail::Backend::of(x.device()).require(dtype, "bitcast");
  const std::int64_t from = x.dtype().itemsize();
  const std::int64_t to = dtype.itemsize();
  if (from == to) return detail::tensor_of({array_of(x).layout(), dtype, array_of(x).storage});
  if (x.ndim() == 0 || x.shape(-1) * from % to != 0) {
    fail<ValueError>("bitcast", "the last axis of ", x.dtype(), ' ', x.shape(),
                     " does not hold a whole number of ", dtype);
  }
  const bool is_aligned = x.is_contiguous() && x.offset() * from % to == 0 &&
                          (to < from || !array_of(x).storage->is_foreign());
  const Tensor source = is_aligned ? x : copy(x.detach());
  Shape shape = x.shape();
  shape.back() = shape.back() * from / to;
  Layout layout = Layout::row_major(shape);
  layout.offset = source.offset() * from / to;
  return detail::tensor_of({layout, dtype, array_of(source).storage});
}

}  // namespace plait
