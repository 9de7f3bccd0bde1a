#pragma once

#include <string_view>
#include <vector>

#include "plait/creation.hpp"

// Negative axes count from the end. An axis out of range throws `IndexError`, and one named twice
// `ValueError`.
#pragma GCC visibility push(default)
namespace plait {

/// The same elements in another shape, as a view where possible; one size may be -1.
Tensor reshape(const Tensor& x, const Shape& shape, ReshapeOptions options = {});
/// The axes from `start_axis` to `end_axis` merged into one, as a view where possible.
Tensor flatten(const Tensor& x, int start_axis = 0, int end_axis = -1);
/// A view with axes of size 1 at these positions of the result.
Tensor expand_dims(const Tensor& x, const Axes& axis);
/// A view without these axes, by default all of size 1. Throws `ValueError` if one is larger.
Tensor squeeze(const Tensor& x, const Axes& axis = {});

/// A view whose axis i is x's axis `axes[i]`.
Tensor permute_dims(const Tensor& x, const Dims& axes);
/// A view with two axes swapped.
Tensor transpose(const Tensor& x, int axis1, int axis2);
/// A view with the order of the axes reversed.
Tensor transpose(const Tensor& x);
/// A view with the last two axes swapped. Throws `ValueError` if there are fewer.
Tensor matrix_transpose(const Tensor& x);
/// A view with some axes moved and the rest in their order.
Tensor moveaxis(const Tensor& x, const Axes& source, const Axes& destination);

/// Options of `flip`.
struct FlipOptions {
  Axes axis{};
};

/// A view with the elements reversed along the axes.
Tensor flip(const Tensor& x, const FlipOptions& options = {});

/// A view that repeats x to fill `shape`.
Tensor broadcast_to(const Tensor& x, const Shape& shape);
/// Views of the tensors in their common shape.
std::vector<Tensor> broadcast_arrays(const std::vector<Tensor>& arrays);

/// Where a view starts in the storage, by default at `x.offset()`.
struct AsStridedOptions {
  std::optional<std::int64_t> offset{};
};

/// A view of x's storage with any shape and strides, which count elements, not bytes. Throws
/// `ValueError` if it would reach outside the tensor that owns the storage (a detached view counts
/// as an owner), or needs a gradient and that tensor repeats elements.
Tensor as_strided(const Tensor& x, const Shape& shape, const Strides& strides,
                  AsStridedOptions options = {});

/// Options of `sliding_window`.
struct SlidingWindowOptions {
  /// One axis for each size of the window, by default all of x's.
  Axes axis{};
  /// The distance between windows: one for all, or one for each axis.
  Dims step{1};
};

/// A view of the windows of x: the axes count positions, and the window's own axes come last, as in
/// NumPy's `sliding_window_view`. Throws `ValueError` if a window does not fit or a step is not
/// positive.
Tensor sliding_window(const Tensor& x, const Shape& window_shape,
                      const SlidingWindowOptions& options = {});

/// The axis of a function that works along one, by default the first.
struct AxisOptions {
  int axis = 0;
};

/// A view of `length` entries along `axis` from `start`. Throws `IndexError` if they do not exist.
Tensor narrow(const Tensor& x, int axis, std::int64_t start, std::int64_t length);
/// Views of `sections` equal parts. Throws `ValueError` if they do not divide the axis.
std::vector<Tensor> split(const Tensor& x, std::int64_t sections, AxisOptions options = {});
/// Views of the parts between the positions `indices`, as in NumPy.
std::vector<Tensor> split(const Tensor& x, const Dims& indices, AxisOptions options = {});
/// As above. Without this overload, `split(x, {2})` would mean two sections.
inline std::vector<Tensor> split(const Tensor& x, std::initializer_list<std::int64_t> indices,
                                 AxisOptions options = {}) {
  return split(x, Dims(indices), options);
}
/// Views of at most `chunks` parts of one size, the last perhaps smaller, as in PyTorch.
std::vector<Tensor> chunk(const Tensor& x, std::int64_t chunks, AxisOptions options = {});
/// A view of each entry along the axis.
std::vector<Tensor> unstack(const Tensor& x, AxisOptions options = {});

/// The axis to join along, or `std::nullopt` to flatten first.
struct ConcatOptions {
  std::optional<int> axis = 0;
};

/// The tensors joined along an axis, in their common dtype. Throws `ValueError` if there are none.
Tensor concat(const std::vector<Tensor>& arrays, ConcatOptions options = {});
/// The tensors, of one shape, joined along a new axis. Throws `ValueError` if there are none.
Tensor stack(const std::vector<Tensor>& arrays, AxisOptions options = {});

/// The axis to repeat along, or by default the flattened tensor.
struct RepeatOptions {
  std::optional<int> axis{};
};

/// Each entry repeated, by one count or by a tensor of them, which waits for the device. Throws
/// `ValueError` for a negative count and `TypeError` for one that is no integer.
Tensor repeat(const Tensor& x, const Operand& repeats, RepeatOptions options = {});
/// x repeated as a whole along each axis. Throws `ValueError` for a negative count.
Tensor tile(const Tensor& x, const Dims& repetitions);

/// The axes to roll along, or by default the flattened tensor.
struct RollOptions {
  Axes axis{};
};

/// The entries moved later by one shift, or one for each axis, wrapping around.
Tensor roll(const Tensor& x, const Dims& shift, const RollOptions& options = {});

/// Options of `pad`.
struct PadOptions {
  /// `"constant"`, `"edge"`, `"reflect"`, `"symmetric"` or `"wrap"`.
  std::string_view mode = "constant";
  /// In any of the forms of the widths; 0 by default. Later axes fill the corners.
  std::optional<NestedList> constant_values{};
};

/// A copy of x with entries added before and after each axis, as in NumPy. The widths are one
/// number, one pair (before, after), or a pair for each axis; the mode is constant, edge, reflect,
/// symmetric or wrap. Throws `ValueError` for a negative width, an unknown mode, or an empty axis
/// that has nothing to repeat, and `TypeError` for a width that is no integer.
Tensor pad(const Tensor& x, const NestedList& pad_width, const PadOptions& options = {});

/// `"ij"` gives the grids an axis for each vector in order, and `"xy"` swaps the first two.
struct MeshgridOptions {
  std::string_view indexing = "xy";
};

/// Each vector spread over the grid of them all. Throws `ValueError` for an unknown indexing.
std::vector<Tensor> meshgrid(const std::vector<Tensor>& arrays, MeshgridOptions options = {});

/// x itself if it is contiguous, or else a copy that is.
Tensor contiguous(const Tensor& x);
/// A contiguous copy.
Tensor copy(const Tensor& x);
/// The same bytes as another dtype, without a gradient. If the sizes differ the last axis is
/// rescaled. Throws `ValueError` if it does not divide, and `TypeError` to `bool`.
Tensor bitcast(const Tensor& x, DType dtype);

/// The diagonal that bounds a triangle: above the main one if positive.
struct TriangleOptions {
  std::int64_t k = 0;
};

/// The matrices of x with zeros above diagonal `k`. Throws `ValueError` for fewer than two axes.
Tensor tril(const Tensor& x, TriangleOptions options = {});
/// The matrices of x with zeros below diagonal `k`. Throws `ValueError` for fewer than two axes.
Tensor triu(const Tensor& x, TriangleOptions options = {});

/// A diagonal: above the main one if positive.
struct DiagonalOptions {
  std::int64_t k = 0;
};

/// Of a matrix, a view of diagonal `k`; of a vector, a square matrix with it on that diagonal.
/// Throws `ValueError` for other ranks.
Tensor diag(const Tensor& x, DiagonalOptions options = {});
/// A square matrix with the flattened x on diagonal `k`, and zeros elsewhere.
Tensor diagflat(const Tensor& x, DiagonalOptions options = {});

}  // namespace plait
#pragma GCC visibility pop
