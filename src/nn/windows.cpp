#include "nn/windows.hpp"

#include <utility>

#include "plait/manipulation.hpp"

namespace plait::detail {

Dims expanded_sizes(const Dims& given, std::size_t axes, std::size_t count, std::int64_t least,
                    const char* name, const char* function) {
  if (given.size() != 1 && given.size() != axes && given.size() != count) {
    const std::string middle = axes == 1 || axes == count ? "" : text(", ", axes);
    fail<ValueError>(function, name, " is ", given, " but must have 1",
                     count == 1 ? " entry" : text(middle, " or ", count, " entries"));
  }
  if (std::ranges::min(given) < least || std::ranges::max(given) > INT32_MAX) {
    fail<ValueError>(function, name, " is ", given, " but must be from ", least, " to ", INT32_MAX);
  }
  Dims entries;
  for (std::size_t i = 0; i < count; ++i) entries.push_back(given[i * given.size() / count]);
  return entries;
}

void check_image(const Shape& shape, int count, const char* function) {
  constexpr std::array names{"length", "height, width", "depth, height, width"};
  const std::int64_t leading = std::ssize(shape) - count;
  if (leading < 1 || leading > 2 || element_count(sublist(shape, leading)) == 0) {
    fail<ValueError>(function, "x is ", shape, " but must be [channels, ", names[count - 1],
                     "] or a batch of those, with pixels");
  }
}

Windows::Windows(const Shape& shape, int count, const Dims& kernel_size,
                 const nn::MaxPoolOptions& options, const char* function) {
  check_image(shape, count, function);
  const std::size_t n = count;
  const Dims kernel = expanded_sizes(kernel_size, n, n, 1, "kernel_size", function);
  const Dims stride = expanded_sizes(options.stride.value_or(kernel), n, n, 1, "stride", function);
  const Dims dilation = expanded_sizes(options.dilation, n, n, 1, "dilation", function);
  const Dims padding = expanded_sizes(options.padding, n, 2 * n, 0, "padding", function);
  for (std::size_t i = 0; i < n; ++i) {
    AxisWindows axis{shape[shape.size() - n + i], kernel[i], stride[i], dilation[i], padding[2 * i],
                     padding[2 * i + 1]};
    const std::int64_t room = axis.padded_size() - axis.span();
    if (options.ceil_mode && room > -axis.stride) {
      const std::int64_t last_start = round_up(room, axis.stride);
      if (last_start < axis.before + axis.size) axis.overhang = last_start - room;
    }
    if (room + axis.overhang < 0) {
      fail<ValueError>(function, "a window that spans ", axis.span(), " does not fit ", shape,
                       " with the padding ", options.padding);
    }
    axes.push_back(axis);
  }
}

Shape Windows::sizes() const {
  Shape shape;
  for (const AxisWindows& axis : axes) shape.push_back(axis.size);
  return shape;
}

Dims Windows::tap_axes() const {
  Dims last;
  for (std::int64_t axis = -std::ssize(axes); axis < 0; ++axis) last.push_back(axis);
  return last;
}

Tensor Windows::padded(const Tensor& x, const Scalar& fill) const {
  std::vector<Scalar> widths(2 * (x.ndim() - axes.size()));
  bool grows = false;
  for (const AxisWindows& axis : axes) {
    widths.insert(widths.end(), {axis.before, axis.after + axis.overhang});
    grows = grows || axis.before + axis.after + axis.overhang > 0;
  }
  if (!grows) return x;
  return pad(x, NestedList({x.ndim(), 2}, widths),
             {.constant_values = NestedList(Shape(), {fill})});
}

Layout Windows::of(Layout layout) const {
  int position = layout.rank() - static_cast<int>(axes.size());
  for (const AxisWindows& axis : axes) {
    layout = windowed(layout, position++, axis.kernel, axis.stride, axis.dilation);
  }
  return layout;
}

std::vector<Index> Windows::blocks() const {
  std::vector<Index> all{Index(ellipsis)};
  for (const AxisWindows& axis : axes) {
    const std::int64_t size = axis.block_size();
    for (const Index& outer : std::exchange(all, {})) {
      for (std::int64_t i = 0; i < axis.kernel; i += size)
        all.emplace_back(outer).items.emplace_back(slice(i, i + size));
    }
  }
  return all;
}

}  // namespace plait::detail
