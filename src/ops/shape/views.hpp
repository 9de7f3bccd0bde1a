#pragma once

#include "dispatch/dispatch.hpp"

namespace plait::detail {

/// A tensor over x's storage that gradients and writes treat as part of x, without its own history.
Tensor alias_of(const Tensor& x, const Layout& layout);
/// Records `view` as the `region` of `x`.
void record_view(const Tensor& view, const Tensor& x, const Layout& region);

/// The view of x with the layout `rearrange(x's layout)`. The function is also applied to a
/// row-major layout of x's shape, which tells the gradient where each element came from.
template <class Rearrange>
Tensor make_view(const Tensor& x, const Rearrange& rearrange) {
  Tensor view = alias_of(x, rearrange(array_of(x).layout()));
  if (is_tracked({&x})) record_view(view, x, rearrange(Layout::row_major(x.shape())));
  return view;
}

/// `length` entries of an axis from `start`, which may count from the end. Throws `IndexError` if
/// they do not exist.
Layout narrowed(const Layout& layout, int axis, std::int64_t start, std::int64_t length,
                const char* function);

/// The windows of `size` entries, `dilation` apart, that start every `step` along an axis, which
/// they must fit. That axis then counts the windows, and a new last one runs through each.
Layout windowed(Layout layout, int axis, std::int64_t size, std::int64_t step,
                std::int64_t dilation = 1);

/// Diagonal k of each matrix, in place of the last two axes.
Layout diagonal_of(const Layout& matrices, std::int64_t k);

/// A region of x: a view if x is contiguous.
Tensor region_of(const Tensor& x, const Layout& region);

/// A copy of x with `values`, of the region's shape and x's dtype, in a region.
Tensor overwrite(const Tensor& x, const Layout& region, const Tensor& values, const char* function);
/// Records that a region of x has been overwritten in place.
void record_overwrite(const Tensor& x, const Edge& old_history, const Layout& region,
                      const Tensor& values, const Edge& values_history);

}  // namespace plait::detail
