// The functions of `manipulation.hpp` that are defined by strides: windows and diagonals.

#include "ops/kit/map_call.hpp"
#include "ops/shape/views.hpp"
#include "plait/manipulation.hpp"

namespace plait {

using detail::array_of;
using detail::fail;
using detail::Layout;

namespace {

/// Whether every element of `layout`, which is not empty, lies in `bounds`. Its strides may be
/// huge.
bool lies_within(const Layout& layout, Layout::Extent bounds) {
  if (layout.offset < bounds.first || layout.offset > bounds.last) return false;
  std::int64_t room_below = layout.offset - bounds.first;
  std::int64_t room_above = bounds.last - layout.offset;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    std::int64_t reach = 0;
    if (__builtin_mul_overflow(layout.shape[axis] - 1, layout.strides[axis], &reach) ||
        reach > room_above || reach < -room_below) {
      return false;
    }
    (reach < 0 ? room_below : room_above) -= std::abs(reach);
  }
  return true;
}

Layout shifted(Layout layout, std::int64_t distance) {
  layout.offset += distance;
  return layout;
}

/// Records `view` as a region of the stretch of memory that `owner` lies in.
void record_in_memory_of(const Tensor& view, const Tensor& owner) {
  const Layout& layout = array_of(owner).layout();
  if (layout.may_overlap_itself()) {
    fail<ValueError>("as_strided", "there is no gradient by a ", layout.shape,
                     " tensor with the strides ", layout.strides, "; use a copy of it");
  }
  const auto [first, last] = layout.extent();
  const Tensor memory =
      layout.is_contiguous()
          ? owner
          : overwrite(detail::broadcast_zeros({last - first + 1}, owner.dtype(), owner.device()),
                      shifted(layout, -first), owner, "as_strided");
  record_view(view, memory, shifted(array_of(view).layout(), -first));
}

Tensor on_diagonal(const Tensor& vector, std::int64_t k, const char* function) {
  if (k < -INT32_MAX || k > INT32_MAX) fail<ValueError>(function, "k is ", k, ", which is too far");
  const Shape shape(2, vector.size() + std::abs(k));
  detail::check_shape(shape, function);
  return overwrite(detail::broadcast_zeros(shape, vector.dtype(), vector.device()),
                   diagonal_of(Layout::row_major(shape), k), vector, function);
}

}  // namespace

Layout detail::diagonal_of(const Layout& matrices, std::int64_t k) {
  const int rows = matrices.rank() - 2;
  const int columns = rows + 1;
  const std::int64_t row = -std::clamp<std::int64_t>(k, -matrices.shape[rows], 0);
  const std::int64_t column = std::clamp<std::int64_t>(k, 0, matrices.shape[columns]);
  const std::int64_t length =
      std::min(matrices.shape[rows] - row, matrices.shape[columns] - column);
  Layout result = matrices.sliced(rows, row, length).sliced(columns, column, length);
  result.strides[rows] = matrices.strides[rows] + matrices.strides[columns];
  result.shape.pop_back();
  result.strides.pop_back();
  return result;
}

Tensor as_strided(const Tensor& x, const Shape& shape, const Strides& strides,
                  AsStridedOptions options) {
  constexpr const char* function = "as_strided";
  detail::check_shape(shape, function);
  if (shape.size() != strides.size()) {
    fail<ValueError>(function, "the shape ", shape, " and the strides ", strides,
                     " differ in length");
  }
  Layout layout{shape, strides, options.offset.value_or(x.offset())};
  if (layout.count() == 0) {
    return detail::make_view(
        x, [&](const Layout& own) { return shifted(Layout::row_major(shape), own.offset); });
  }
  const auto& base = detail::impl_of(x).base;
  const Tensor owner = base ? detail::TensorAccess::wrap(base) : x;
  const Layout::Extent bounds = owner.size() > 0 ? array_of(owner).extent() : Layout::Extent{0, -1};
  if (!lies_within(layout, bounds)) {
    fail<ValueError>(function, "the shape ", shape, " with the strides ", strides, " from offset ",
                     layout.offset, " leaves the storage, which has the offsets [", bounds.first,
                     ", ", bounds.last + 1, ")");
  }
  // The stride of a single entry is unchecked, and must not overflow later arithmetic.
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (shape[axis] == 1) layout.strides[axis] = 1;
  }
  Tensor view = detail::alias_of(x, layout);
  if (detail::is_tracked({&x})) record_in_memory_of(view, owner);
  return view;
}

Tensor sliding_window(const Tensor& x, const Shape& window_shape,
                      const SlidingWindowOptions& options) {
  constexpr const char* function = "sliding_window";
  const Dims axes = options.axis.list().value_or(detail::iota(x.ndim()));
  const Dims steps = options.step.size() == 1 ? Dims(axes.size(), options.step[0]) : options.step;
  if (window_shape.size() != axes.size() || steps.size() != axes.size()) {
    fail<ValueError>(function, "the window ", window_shape, " and the steps ", options.step,
                     " do not have one entry for each of the axes ", axes);
  }
  return detail::make_view(x, [&](Layout layout) {
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const int axis = detail::normalize_axis(axes[i], x.ndim(), function);
      if (steps[i] < 1) fail<ValueError>(function, "the steps ", steps, " must be positive");
      if (window_shape[i] < 0 || window_shape[i] > layout.shape[axis]) {
        fail<ValueError>(function, "the window ", window_shape, " does not fit the axes ", axes,
                         " of ", x.shape());
      }
      layout = windowed(layout, axis, window_shape[i], steps[i]);
    }
    detail::check_shape(layout.shape, function);
    return layout;
  });
}

Tensor diag(const Tensor& x, DiagonalOptions options) {
  if (x.ndim() == 1) return on_diagonal(x, options.k, "diag");
  if (x.ndim() != 2) {
    fail<ValueError>("diag", "x is ", x.shape(), " but must be a vector or a matrix");
  }
  return detail::make_view(x, [&](const Layout& matrix) { return diagonal_of(matrix, options.k); });
}

Tensor diagflat(const Tensor& x, DiagonalOptions options) {
  return on_diagonal(x.flatten(), options.k, "diagflat");
}

}  // namespace plait
