// Views and overwritten regions, whose derivatives are each other.

#include "ops/shape/views.hpp"

#include "core/block_types.hpp"
#include "dispatch/trace.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/kit/gradient_type.hpp"
#include "ops/kit/map_call.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "primitives/movement.hpp"

namespace plait::detail {
namespace {

/// Adds the gradient of a region to `total` a slice at a time, each of which meets no element
/// twice.
void add_in_slices(const Tensor& total, const Tensor& gradient, const Layout& region,
                   std::span<const std::int64_t> axes) {
  if (axes.empty()) {
    region_of(total, region) += gradient;
    return;
  }
  const auto axis = static_cast<int>(axes[0]);
  for (std::int64_t i = 0; i < region.shape[axis]; ++i)
    add_in_slices(total, narrow(gradient, axis, i, 1), region.sliced(axis, i, 1), axes.subspan(1));
}

/// The short axes, such as a window's, without which a region no longer overlaps itself. Returns
/// nothing if there would be too many slices, or too small ones.
std::optional<Dims> axes_to_slice(Layout region) {
  constexpr std::int64_t most_slices = 32, least_elements = 1024;
  Dims by_size = iota(region.rank());
  std::ranges::stable_sort(by_size, {}, [&](std::int64_t axis) { return region.shape[axis]; });
  const std::int64_t count = region.count();
  Dims axes;
  for (const std::int64_t axis : by_size) {
    if (!region.may_overlap_itself()) break;
    region.shape[axis] = 1;
    axes.push_back(axis);
  }
  const bool pays = region.count() >= std::max(count / most_slices, least_elements);
  return pays ? std::optional(axes) : std::nullopt;
}

/// The gradient of a tensor of `shape`, given that of one of its regions.
Tensor spread(Tensor gradient, Layout region, const Shape& shape) {
  for (int axis = 0; axis < region.rank(); ++axis) {
    if (region.strides[axis] == 0 && region.shape[axis] > 1) region.shape[axis] = 1;
  }
  gradient = sum_to_shape(gradient, region.shape);
  const std::int64_t count = element_count(shape);
  const auto zeros_of = [&](const Shape& size) {
    return broadcast_zeros(size, gradient.dtype(), gradient.device());
  };
  if (region.count() == 0) return zeros_of(shape);

  if (region.may_overlap_itself()) {
    if (const std::optional<Dims> axes = axes_to_slice(region)) {
      const Tensor total = zeros(shape, {compute_type(gradient.dtype()), gradient.device()});
      add_in_slices(total, gradient, region, *axes);
      return total.astype(gradient.dtype(), {.copy = false});
    }
    const Tensor positions = region_of(arange(count, {.device = gradient.device()}), region);
    const IndexedSelection places{{region.shape, {Selection::indexed}}, {positions}, "view"};
    return scatter(zeros_of({count}), places, gradient, Combine::add).reshape(shape);
  }
  if (region.count() < count) return overwrite(zeros_of(shape), region, gradient, "view");

  // The region is the whole tensor rearranged, so undoing that is another view.
  Dims flipped;
  for (int axis = 0; axis < region.rank(); ++axis) {
    if (region.strides[axis] < 0) flipped.push_back(axis);
  }
  if (!flipped.empty()) gradient = flip(gradient, {.axis = flipped});
  if (!region.is_contiguous()) gradient = permute_dims(gradient, region.axes_by_stride());
  return gradient.reshape(shape);
}

const struct ViewRules final : Rules {
  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& /*wanted*/) const override {
    const Layout& region = node.primitive<View>().region;
    Tensor gradient = cotangents[0];
    if (is_narrow_float(gradient.dtype()) && region.may_overlap_itself())
      gradient = gradient.astype(gradient_spec(node, 0).dtype, {.copy = false});
    return {spread(gradient, region, node.input_spec(0).shape)};
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    return {region_of(tangents[0], node.primitive<View>().region)};
  }
} view_rules;

const struct OverwriteRules final : Rules {
  Tensors vjp(const Node& node, const Tensors& cotangents, const Flags& wanted) const override {
    const Layout& region = node.primitive<Overwrite>().region;
    const Tensor& gradient = cotangents[0];
    Tensors result(2);
    if (wanted[0]) {
      const Tensor zeros = broadcast_zeros(region.shape, gradient.dtype(), gradient.device());
      result[0] = overwrite(gradient, region, zeros, "assign");
    }
    if (wanted[1]) result[1] = region_of(gradient, region);
    return result;
  }

  Tensors jvp(const Node& node, const Tensors& tangents) const override {
    const Tensors filled = or_zeros(node, tangents);
    return {overwrite(filled[0], node.primitive<Overwrite>().region, filled[1], "assign")};
  }
} overwrite_rules;

}  // namespace

Tensor alias_of(const Tensor& x, const Layout& layout) {
  if (layout.rank() > max_rank) check_shape(layout.shape, "view");
  const TensorImpl& source = impl_of(x);
  Trace::note_use(x);
  if (is_block_type(source.array.dtype)) [[unlikely]]
    check_whole_blocks(layout, source.array.dtype, "view");
  Tensor view = tensor_of(source.array.with_layout(layout));
  // Under `no_grad`, a view of a tensor that requires a gradient is detached from it.
  if (!has_history(source) || is_grad_enabled()) {
    impl_of(view).base = source.base ? source.base : TensorAccess::handle(x);
    impl_of(view).view_rules = &view_rules;
  }
  return view;
}

void record_view(const Tensor& view, const Tensor& x, const Layout& region) {
  record(View(region), view_rules, {&x}, {&view, 1});
}

Layout narrowed(const Layout& layout, int axis, std::int64_t start, std::int64_t length,
                const char* function) {
  const std::int64_t size = layout.shape[axis];
  const std::int64_t first = start < 0 ? start + size : start;
  if (first < 0 || length < 0 || length > size - first) {
    fail<IndexError>(function, length, " entries from ", start, " do not fit axis ", axis, " of ",
                     layout.shape);
  }
  return layout.sliced(axis, first, length);
}

Layout windowed(Layout layout, int axis, std::int64_t size, std::int64_t step,
                std::int64_t dilation) {
  const std::int64_t count = (layout.shape[axis] - (size - 1) * dilation - 1) / step + 1;
  layout.shape.push_back(size);
  layout.strides.push_back(layout.strides[axis] * (size > 1 ? dilation : 1));
  return layout.sliced(axis, 0, count, step);
}

Tensor region_of(const Tensor& x, const Layout& region) {
  return make_view(contiguous(x), [&](const Layout& whole) {
    return Layout{region.shape, region.strides, region.offset + whole.offset};
  });
}

Tensor overwrite(const Tensor& x, const Layout& region, const Tensor& values,
                 const char* function) {
  return dispatch(Overwrite(function, region), overwrite_rules, {&x, &values});
}

void record_overwrite(const Tensor& x, const Edge& old_history, const Layout& region,
                      const Tensor& values, const Edge& values_history) {
  // Stand-ins carry the histories from before the write, which the write itself has outdated.
  const Tensor before = x.detach();
  const Tensor written = values.detach();
  set_history(before, old_history);
  set_history(written, values_history);
  record(Overwrite("assign", region), overwrite_rules, {&before, &written}, {&x, 1});
}

}  // namespace plait::detail
