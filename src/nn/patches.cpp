// Moving the pixels of images between their axes.

#include "nn/windows.hpp"
#include "plait/creation.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "plait/resampling.hpp"
#include "transforms/fused.hpp"

namespace plait::detail {
namespace {

/// The windows of images of one shape, and the two linear maps between those and columns.
struct Patches {
  Patches(const Shape& images, const Dims& kernel_size, const nn::FoldOptions& options,
          const char* function)
      : windows(images, 2, kernel_size, {options.stride, options.padding, options.dilation},
                function),
        padded(joined(sublist(images, 0, -2),
                      {windows.axes[0].padded_size(), windows.axes[1].padded_size()})) {
    check_shape(padded, function);
    const Shape taps = windows.of(Layout::row_major(padded)).shape;
    check_shape(taps, function);
    apart = joined(joined(sublist(taps, 0, -4), sublist(taps, -2)), sublist(taps, -4, -2));
    columns = joined(sublist(apart, 0, -5),
                     {element_count(sublist(apart, -5, -2)), element_count(sublist(apart, -2))});
  }

  Tensor unfold(const Tensor& x) const {
    return moveaxis(windows.of(windows.padded(x, 0)), {-2, -1}, {-4, -3})
        .reshape(columns, {.copy = true});
  }

  Tensor fold(const Tensor& x) const {
    const Tensor taps = moveaxis(x.reshape(apart), {-2, -1}, {-4, -3});
    const Tensor total = zeros(padded, {compute_type(x.dtype()), x.device()});
    for (const Index& block : windows.blocks()) windows.of(total)[block] += taps[block];
    const auto inner = [](const AxisWindows& axis) {
      return slice(axis.before, axis.before + axis.size);
    };
    return total[{ellipsis, inner(windows.axes[0]), inner(windows.axes[1])}]
        .astype(x.dtype(), {.copy = false})
        .contiguous();
  }

  Windows windows;
  Shape padded;
  /// [..., channels, kernel height, kernel width, windows down, windows across].
  Shape apart;
  Shape columns;
};

using PatchMap = Tensor (Patches::*)(const Tensor&) const;

/// One of the two maps, with the other as its derivative.
Tensor map_patches(const Patches& patches, PatchMap map, PatchMap transposed, const Tensor& x,
                   const char* function) {
  const auto forward = [=](const Tensors& in) { return Tensors{(patches.*map)(in[0])}; };
  const auto backward = [=](const Tensors& /*in*/, const Tensors& /*out*/,
                            const Tensors& cotangents, const Flags& /*wanted*/) {
    return Tensors{(patches.*transposed)(cotangents[0])};
  };
  return Fused{function, forward, forward, backward}({x})[0];
}

}  // namespace
}  // namespace plait::detail

namespace plait::nn {

using detail::Patches;

Tensor pixel_shuffle(const Tensor& x, std::int64_t upscale_factor) {
  const std::int64_t r = upscale_factor;
  if (x.ndim() < 3 || r < 1 || r > INT32_MAX || x.shape(-3) % (r * r) != 0) {
    detail::fail<ValueError>("pixel_shuffle", "x is ", x.shape(), " but must be [..., channels · ",
                             r, "², height, width], for a positive factor");
  }
  const Shape batch = detail::sublist(x.shape(), 0, -3);
  const std::int64_t channels = x.shape(-3) / (r * r);
  const Tensor apart = x.reshape(detail::joined(batch, {channels, r, r, x.shape(-2), x.shape(-1)}));
  return moveaxis(apart, {-4, -3}, {-3, -1})
      .reshape(detail::joined(batch, {channels, x.shape(-2) * r, x.shape(-1) * r}), {.copy = true});
}

Tensor unfold(const Tensor& x, const Dims& kernel_size, const FoldOptions& options) {
  const Patches patches(x.shape(), kernel_size, options, "unfold");
  return detail::map_patches(patches, &Patches::unfold, &Patches::fold, x, "unfold");
}

Tensor fold(const Tensor& x, const Dims& output_size, const Dims& kernel_size,
            const FoldOptions& options) {
  constexpr const char* function = "fold";
  const Dims size = detail::expanded_sizes(output_size, 2, 2, 1, "output_size", function);
  const Dims kernel = detail::expanded_sizes(kernel_size, 2, 2, 1, "kernel_size", function);
  if (x.ndim() != 2 && x.ndim() != 3) {
    detail::fail<ValueError>(function, "x is ", x.shape(),
                             " but must be [channels · taps, windows] or a batch of those");
  }
  Shape images = detail::joined(detail::sublist(x.shape(), 0, -1), size);
  images[x.ndim() - 2] /= detail::element_count(kernel);
  const Patches patches(images, kernel, options, function);
  if (x.shape() != patches.columns) {
    detail::fail<ValueError>(function, "x is ", x.shape(), ", but images of ", images,
                             " unfold to ", patches.columns);
  }
  return detail::map_patches(patches, &Patches::fold, &Patches::unfold, x, function);
}

}  // namespace plait::nn
