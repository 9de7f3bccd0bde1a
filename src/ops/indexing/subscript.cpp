// `x[index]` and `x.set(index, values)`, by NumPy's rules.

#include "ops/indexing/selection.hpp"
#include "ops/indexing/write.hpp"
#include "ops/shape/views.hpp"
#include "plait/indexing.hpp"
#include "plait/sorting.hpp"

namespace plait {
namespace {

using detail::fail;
using detail::Layout;
using detail::Selection;

constexpr const char* function = "index";

Layout apply_slice(const Layout& layout, int axis, const Slice& range) {
  if (range.step == 0) fail<ValueError>(function, "a slice's step cannot be 0");
  const std::int64_t size = layout.shape[axis];
  const std::int64_t step = std::clamp(range.step, -size - 1, size + 1);
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const auto bound = [&](std::optional<std::int64_t> given, bool is_low) {
    if (!given) return is_low ? lowest : lowest + size;
    return std::clamp(*given < 0 ? *given + size : *given, lowest, lowest + size);
  };
  const std::int64_t start = bound(range.start, step > 0);
  const std::int64_t distance = (bound(range.stop, step < 0) - start) * (step > 0 ? 1 : -1);
  return layout.sliced(axis, start, distance > 0 ? detail::ceil_div(distance, std::abs(step)) : 0,
                       step);
}

void drop_axis(Layout& layout, int axis, std::int64_t position) {
  const std::int64_t size = layout.shape[axis];
  if (position < -size || position >= size) detail::fail_index(function, position, size);
  layout.offset += (position < 0 ? position + size : position) * layout.strides[axis];
  layout.shape.erase(&layout.shape[axis]);
  layout.strides.erase(&layout.strides[axis]);
}

void insert_axis(Layout& layout, int axis) {
  layout.shape.insert(layout.shape.begin() + axis, 1);
  layout.strides.insert(layout.strides.begin() + axis, 0);
}

/// The item if it is a boolean tensor, or else null.
const Tensor* as_mask(const IndexItem& item) {
  const auto* x = std::get_if<Tensor>(&item.value);
  return x != nullptr && x->dtype() == bool_ ? x : nullptr;
}

/// An index split in two: a view, and then the integer tensors that select from it. A mask stands
/// for the coordinates of its true elements.
class Subscript {
 public:
  Subscript(const Tensor& x, const Index& index) : items_(index.items) {
    int used_axes = 0;
    int ellipses = 0;
    for (const IndexItem& item : items_) {
      if (std::holds_alternative<Ellipsis>(item.value)) {
        ++ellipses;
      } else if (const Tensor* mask = as_mask(item)) {
        used_axes += mask->ndim();
      } else if (!std::holds_alternative<NewAxis>(item.value)) {
        ++used_axes;
      }
    }
    if (ellipses > 1) fail<IndexError>(function, "an index can have only one ellipsis");
    if (used_axes > x.ndim()) {
      fail<IndexError>(function, used_axes, " indices are too many for the shape ", x.shape());
    }
    skipped_axes_ = x.ndim() - used_axes;
    view_ = detail::make_view(x, [&](const Layout& layout) { return apply_basic_items(layout); });
  }

  const Tensor& view() const { return view_; }
  bool is_basic() const { return indexed_axes_.empty(); }

  detail::IndexedSelection selection() const {
    Tensors indices = index_tensors();
    Shape common;
    try {
      for (const Tensor& index : indices) detail::broadcast_with(common, index.shape(), function);
    } catch (const ValueError& mismatch) {
      throw IndexError(mismatch.what());
    }

    const std::int64_t place = indices_are_adjacent() ? indexed_axes_.front() : 0;
    const std::int64_t axes_after = view_.ndim() - std::ssize(indexed_axes_) - place;
    Selection selection;
    for (int axis = 0; axis < view_.ndim(); ++axis) {
      if (axis == place) selection.shape = detail::joined(selection.shape, common);
      const bool is_indexed = std::ranges::count(indexed_axes_, axis) > 0;
      selection.sources.push_back(is_indexed ? Selection::indexed : std::ssize(selection.shape));
      if (!is_indexed) selection.shape.push_back(view_.shape(axis));
    }
    for (Tensor& index : indices) {
      index = index.reshape(detail::joined(index.shape(), Shape(axes_after, 1)));
    }
    return {selection, indices, function};
  }

 private:
  Tensors index_tensors() const {
    Tensors indices;
    for (const IndexItem& item : items_) {
      const auto* x = std::get_if<Tensor>(&item.value);
      if (x == nullptr) continue;
      if (x->dtype() == bool_) {
        std::ranges::copy(nonzero(x->ndim() == 0 ? x->flatten() : *x), std::back_inserter(indices));
      } else if (x->dtype().is_integer()) {
        indices.push_back(detail::as_indices(*x, function));
      } else {
        fail<IndexError>(function, "a tensor in an index must be integer or bool, not ",
                         x->dtype());
      }
    }
    return indices;
  }

  /// A mask indexes as many axes as it has, or a new one if it has none.
  void cover_with_mask(Layout& layout, int& axis, const Tensor& mask) {
    const Shape covered = detail::sublist(layout.shape, axis, axis + mask.ndim());
    const auto fits = [](std::int64_t own, std::int64_t size) { return own == size || own == 0; };
    if (!std::ranges::equal(mask.shape(), covered, fits)) {
      fail<IndexError>(function, "a mask of the shape ", mask.shape(), " does not match ", covered);
    }
    if (mask.ndim() == 0) insert_axis(layout, axis);
    for (int i = 0; i < std::max(mask.ndim(), 1); ++i) indexed_axes_.push_back(axis++);
  }

  Layout apply_basic_items(Layout layout) {
    indexed_axes_ = {};
    int axis = 0;
    for (const IndexItem& item : items_) {
      if (const auto* position = std::get_if<std::int64_t>(&item.value)) {
        drop_axis(layout, axis, *position);
      } else if (const auto* range = std::get_if<Slice>(&item.value)) {
        layout = apply_slice(layout, axis++, *range);
      } else if (std::holds_alternative<Ellipsis>(item.value)) {
        axis += skipped_axes_;
      } else if (std::holds_alternative<NewAxis>(item.value)) {
        insert_axis(layout, axis++);
      } else if (const Tensor* mask = as_mask(item)) {
        cover_with_mask(layout, axis, *mask);
      } else {
        indexed_axes_.push_back(axis++);
      }
    }
    return layout;
  }

  /// The indices' axes take their place if nothing separates them, or else go first. Integers count
  /// as indices here.
  bool indices_are_adjacent() const {
    const auto selects = [](const IndexItem& item) {
      return std::holds_alternative<Tensor>(item.value) ||
             std::holds_alternative<std::int64_t>(item.value);
    };
    const auto first = std::ranges::find_if(items_, selects);
    return std::none_of(std::find_if_not(first, items_.end(), selects), items_.end(), selects);
  }

  const std::vector<IndexItem>& items_;
  int skipped_axes_ = 0;
  Dims indexed_axes_;
  Tensor view_;
};

}  // namespace

Tensor Tensor::operator[](const Index& index) const {
  const Subscript subscript(*this, index);
  return subscript.is_basic() ? subscript.view() : gather(subscript.view(), subscript.selection());
}

const Tensor& Tensor::set(const Index& index, const Operand& values) const {
  // A number under a whole mask needs no coordinates, and so no wait for the device.
  const Tensor* mask = index.items.size() == 1 ? as_mask(index.items[0]) : nullptr;
  if (mask != nullptr && mask->shape() == shape() && values.tensor() == nullptr) {
    return assign(masked_fill(*this, *mask, values));
  }
  const Subscript subscript(*this, index);
  const Tensor& target = subscript.view();
  if (subscript.is_basic()) {
    target.assign(values);
    return *this;
  }
  const detail::IndexedSelection where = subscript.selection();
  const Tensor typed = detail::as_values_for(target, values, where.selection.shape, function);
  if (detail::is_tracked_write(target, typed)) {
    write_selection_tracked(target, where, typed);
  } else {
    scatter_in_place(target, where, typed);
  }
  return *this;
}

}  // namespace plait
