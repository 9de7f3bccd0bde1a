// Chooses among three ways to convolve: a gathered matrix product, a direct kernel, and a
// reduction.

#include "embedded/convolution.hpp"

#include "backends/cuda/mma/tensor_map.hpp"
#include "embedded/direct_convolution.hpp"
#include "ir/builder.hpp"
#include "primitives/convolution.hpp"

namespace plait::detail::cuda {
namespace {

/// With more output channels in a group, a product pays.
constexpr std::int64_t few_channels = 4;
/// The direct kernel is unrolled over the taps of two axes.
constexpr std::int64_t most_unrolled_taps = 128;

using enum Convolution::Axis;

/// The direct kernel's results in a thread: as many as its registers hold, with the fewest to
/// spare.
int rows_in_thread(std::int64_t rows, std::int64_t inputs_of_row) {
  const std::int64_t most = inputs_of_row <= 5 ? 16 : 8;
  return static_cast<int>(ceil_div(rows, ceil_div(rows, most)));
}

class Convolver {
 public:
  Convolver(CudaBackend& backend, const Convolution& convolution, const Array& x,
            const Array& weight, const Array& output)
      : backend_(backend),
        convolution_(convolution),
        x_(x),
        weight_(weight),
        output_(output),
        function_(convolution.function()),
        sum_(compute_type(x.dtype)) {}

  void run_directly() const {
    enum Operand : std::uint8_t { in_x, in_weight, in_output, place, row = place + 3, operands };
    const Array x = contiguous(x_);
    const Array weight = contiguous(weight_);
    const std::int64_t output_rows = output_.shape[space + 1];
    const int rows = rows_in_thread(output_rows, weight.shape[space + 1] * convolution_.stride[1]);
    Loop loop(output_.shape, operands);
    loop.follow(in_output, output_);
    loop.stride(batch, in_x) = x.strides[batch];
    loop.stride(group, in_x) = x.strides[group];
    loop.stride(group, in_weight) = weight.strides[0];
    loop.stride(channel, in_weight) = weight.strides[1];
    for (int axis = 0; axis < 3; ++axis)
      loop.stride(space + axis, place + axis) = convolution_.stride[axis];
    loop.stride(space + 1, row) = 1;
    loop.resize(space + 1, ceil_div(output_rows, rows));
    for (int operand = 0; operand < operands; ++operand) loop.stride(space + 1, operand) *= rows;
    loop.merge_axes();

    Arguments arguments = operands_of(x.data(), weight, output_);
    for (const std::int64_t word : {x.shape[channel], weight.shape[space], convolution_.dilation[0],
                                    convolution_.dilation[2], output_rows, output_.shape.back()}) {
      arguments.add(word);
    }
    arguments.add_loop(loop);
    Kernel kernel(embedded::direct_convolution);
    kernel.with({.rank = loop.rank(), .is_wide = is_wide({&loop}, x.strides[group])});
    kernel.with("Element", x.dtype)
        .with("Sum", sum_)
        .with("Result", output_.dtype)
        .with("ROWS", rows);
    kernel.with("TAP_ROWS", weight.shape[space + 1]).with("TAP_COLUMNS", weight.shape[space + 2]);
    kernel.with("ROW_STRIDE", convolution_.stride[1])
        .with("ROW_DILATION", convolution_.dilation[1]);
    backend_.launch(kernel, {ceil_div(loop.count(), threads_in_block)}, arguments, function_);
  }

  /// For long sums into few channels, as in the gradient of a depthwise weight.
  void run_as_reduction() const {
    const Array padded = convolution_.padded(backend_, x_, weight_, x_.dtype);
    const Shape taps = sublist(weight_.shape, channel);
    Layout windows{joined(output_.shape, taps), Strides(output_.rank() + taps.size(), 0)};
    Layout weights = windows;
    windows.strides[batch] = padded.strides[batch];
    windows.strides[group] = padded.strides[group];
    weights.strides[group] = weight_.strides[0];
    weights.strides[channel] = weight_.strides[1];
    weights.offset = weight_.offset;
    AxisSet summed;
    for (int i = 0; i < 4; ++i) {
      const int axis = output_.rank() + i;
      summed.insert(axis);
      weights.strides[axis] = weight_.strides[channel + i];
      windows.strides[axis] =
          padded.strides[channel + i] * (i > 0 ? convolution_.dilation[i - 1] : 1);
      if (i > 0)
        windows.strides[channel + i] = padded.strides[channel + i] * convolution_.stride[i - 1];
    }
    Builder builder(function_);
    const Value first = builder.input(x_.dtype);
    const Program* term = Program::intern(builder.finish({widen(first) * builder.input(x_.dtype)}));
    const std::array inputs{padded.with_layout(windows), weight_.with_layout(weights)};
    backend_.reduce(
        Reduce(Map(function_, *term, windows.shape), Combine::add, summed, false, output_.dtype),
        std::array{&inputs[0], &inputs[1]}, output_);
  }

  void run_as_product() const {
    const Array x = with_channels_last(x_, {group, batch, space, space + 1, space + 2, channel});
    const Array weight = with_channels_last(weight_, {0, 1, space, space + 1, space + 2, channel});
    const auto [pixels, chunks] = product_loops(x, weight);
    const std::int64_t channels = output_.shape[channel];
    const int tile_channels = channels <= 64 || sum_ == float64 ? 64 : 128;
    const std::int64_t blocks =
        x.shape[0] * ceil_div(pixels.count(), 128) * ceil_div(channels, tile_channels);
    // Few results with long sums, as in the gradient of a weight, are summed in parts.
    const std::int64_t wanted_parts =
        std::min(2 * backend_.multiprocessors() / blocks, chunks.count() / 64);
    const std::int64_t part =
        round_up(ceil_div(chunks.count(), std::max<std::int64_t>(wanted_parts, 1)), 8);
    const std::int64_t parts = ceil_div(chunks.count(), part);
    const Array target =
        parts == 1 ? output_ : Array::allocate(backend_, {parts, output_.count()}, sum_, function_);

    std::int64_t corner = 0;
    for (int axis = 0; axis < 3; ++axis) corner -= convolution_.padding[axis] * x.strides[2 + axis];
    Arguments arguments = operands_of(x.data() + corner * x.dtype.itemsize(), weight, target);
    for (const std::int64_t word :
         {x.shape[0], channels, output_.strides[channel], x.strides[0], output_.count(), part}) {
      arguments.add(word);
    }
    arguments.add_loop(pixels);
    arguments.add_loop(chunks);
    const bool is_flat = x_.shape[space] == 1 && weight_.shape[space] == 1 &&
                         output_.shape[space] == 1 && convolution_.padding[0] == 0;
    Kernel kernel(embedded::convolution);
    kernel.with({.rank = is_flat ? 2 : 3,
                 .is_wide = is_wide({&pixels, &chunks},
                                    std::max(weight.strides[0], output_.strides[batch]))});
    kernel.with("Sum", sum_).with("Result", target.dtype).with("CHANNELS", tile_channels);
    backend_.launch(kernel.with_tiles(x.dtype, backend_.is_hopper()),
                    {.blocks_x = blocks,
                     .blocks_y = parts,
                     .shared_bytes = 3 * (128 + tile_channels) * 128 + 1024},
                    arguments, function_);
    if (parts > 1) Reduce::combine_partials(backend_, Combine::add, target, output_, function_);
  }

 private:
  Array contiguous(const Array& array) const {
    const Array whole =
        array.is_contiguous() ? array : backend_.copy_as(array, array.dtype, function_);
    return whole.with_layout({whole.shape, Layout::row_major(whole.shape).strides, whole.offset});
  }

  /// A contiguous array with the axes in `order`, the last padded with zeros to whole chunks.
  Array with_channels_last(const Array& array, const Dims& order) const {
    return contiguous(in_chunks(backend_, array.with_layout(array.permuted(order)), function_));
  }

  /// `pixels` and `chunks` in `convolution.cuh`.
  std::pair<Loop, Loop> product_loops(const Array& x, const Array& weight) const {
    enum Operand : std::uint8_t { offset, place, in_output = place + 3, operands };
    const int chunk = 16 / x.dtype.itemsize();
    Loop pixels(joined({output_.shape[batch]}, sublist(output_.shape, space)), operands);
    Loop chunks(joined(sublist(weight.shape, 2, 5), {weight.shape.back() / chunk}), operands);
    pixels.stride(0, offset) = x.strides[1];
    pixels.stride(0, in_output) = output_.strides[batch];
    chunks.stride(3, offset) = chunk;
    for (int axis = 0; axis < 3; ++axis) {
      pixels.stride(1 + axis, offset) = convolution_.stride[axis] * x.strides[2 + axis];
      pixels.stride(1 + axis, place + axis) = convolution_.stride[axis];
      pixels.stride(1 + axis, in_output) = output_.strides[space + axis];
      chunks.stride(axis, offset) = convolution_.dilation[axis] * x.strides[2 + axis];
      chunks.stride(axis, place + axis) = convolution_.dilation[axis];
    }
    return {pixels, chunks};
  }

  /// What both kernels' arguments start with.
  Arguments operands_of(const void* x, const Array& weight, const Array& output) const {
    Arguments arguments;
    arguments.add_pointer(x);
    arguments.add_pointer(weight.data());
    arguments.add_pointer(output.data());
    for (int axis = 0; axis < 3; ++axis) arguments.add(x_.shape[space + axis]);
    for (const std::int64_t padding : convolution_.padding) arguments.add(padding);
    return arguments;
  }

  CudaBackend& backend_;
  const Convolution& convolution_;
  const Array& x_;
  const Array& weight_;
  const Array& output_;
  const char* function_;
  DType sum_;
};

}  // namespace

void CudaBackend::convolve(const Convolution& convolution, const Array& x, const Array& weight,
                           const Array& output) {
  const Convolver convolver(*this, convolution, x, weight, output);
  if (output.shape[channel] > few_channels) return convolver.run_as_product();
  const std::int64_t taps = weight.shape[space + 1] * weight.shape[space + 2];
  const std::int64_t terms = element_count(sublist(weight.shape, channel));
  if (taps > most_unrolled_taps || terms > output.count()) return convolver.run_as_reduction();
  convolver.run_directly();
}

}  // namespace plait::detail::cuda
