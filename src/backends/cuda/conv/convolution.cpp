// Chooses among three ways to convolve: an implicit GEMM, a direct kernel, and a reduction over
// strided windows.

#include "primitives/convolution.hpp"
#include "backends/cuda/conv/params.hpp"
#include "backends/cuda/mma/tensor_map.hpp"
#include "backends/cuda/mma/wgmma_source.hpp"
#include "ir/builder.hpp"

namespace plait::detail::cuda {
namespace {

/// With more output channels in a group, an implicit GEMM is faster.
constexpr std::int64_t few_channels = 4;
/// The direct kernel is unrolled over the taps of two axes.
constexpr std::int64_t most_unrolled_taps = 128;

using enum Convolution::Axis;

/// The outputs of one thread of the direct kernel. Registers limit them, and the rows are divided
/// evenly so that few are wasted.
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
        accumulator_(compute_type(x.dtype)) {}

  void run_directly() const {
    using enum kernels::DirectConvolutionProblem::Operand;
    const Array x = contiguous(x_);
    const Array weight = contiguous(weight_);
    const std::int64_t output_rows = output_.shape[space + 1];
    const int rows = rows_in_thread(output_rows, weight.shape[space + 1] * convolution_.stride[1]);
    Loop loop(output_.shape, operands);
    loop.follow(output_offset, output_);
    loop.stride(batch, x_offset) = x.strides[batch];
    loop.stride(group, x_offset) = x.strides[group];
    loop.stride(group, weight_offset) = weight.strides[0];
    loop.stride(channel, weight_offset) = weight.strides[1];
    for (int axis = 0; axis < 3; ++axis)
      loop.stride(space + axis, coordinate + axis) = convolution_.stride[axis];
    loop.stride(space + 1, output_row) = 1;
    loop.resize(space + 1, ceil_div(output_rows, rows));
    for (int operand = 0; operand < operands; ++operand) loop.stride(space + 1, operand) *= rows;
    loop.merge_axes();

    const kernels::DirectConvolutionProblem problem{.tensors = tensors(x.data(), weight, output_),
                                                    .channels = x.shape[channel],
                                                    .filter_depth = weight.shape[space],
                                                    .depth_dilation = convolution_.dilation[0],
                                                    .width_dilation = convolution_.dilation[2],
                                                    .output_rows = output_rows,
                                                    .output_columns = output_.shape.back()};
    KernelSpec kernel("backends/cuda/conv/direct.cuh", "DirectConvolutionKernel");
    kernel.with({.rank = loop.rank(), .is_wide = is_wide({&loop}, x.strides[group])});
    kernel.with("Element", x.dtype).with("Accumulator", accumulator_).with("Result", output_.dtype);
    kernel.with("FILTER_ROWS", weight.shape[space + 1])
        .with("FILTER_COLUMNS", weight.shape[space + 2]);
    kernel.with("ROWS", rows).with("ROW_STRIDE", convolution_.stride[1]);
    kernel.with("ROW_DILATION", convolution_.dilation[1]);
    backend_.launch(kernel, {ceil_div(loop.count(), threads_in_block)}, Arguments(problem, loop),
                    function_);
  }

  /// This suits long sums into few channels, as in the gradient of a depthwise weight.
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

  void run_as_implicit_gemm() const {
    using Problem = kernels::ImplicitGemmProblem;
    const Array x = with_channels_last(x_, {group, batch, space, space + 1, space + 2, channel});
    const Array weight = with_channels_last(weight_, {0, 1, space, space + 1, space + 2, channel});
    const auto [pixels, chunks] = gemm_loops(x, weight);
    const std::int64_t channels = output_.shape[channel];
    const int tile_n = channels <= 64 || accumulator_ == float64 ? 64 : 128;
    const std::int64_t blocks =
        x.shape[0] * ceil_div(pixels.count(), Problem::tile_m) * ceil_div(channels, tile_n);
    // Split-K occupies the GPU when there are few tiles and a long K, as in a weight's gradient.
    const std::int64_t wanted_splits =
        std::min(2 * backend_.multiprocessors() / blocks, chunks.count() / 64);
    const std::int64_t per_split =
        round_up(ceil_div(chunks.count(), std::max<std::int64_t>(wanted_splits, 1)), 8);
    const std::int64_t splits = ceil_div(chunks.count(), per_split);
    const Array target =
        splits == 1 ? output_
                    : Array::allocate(backend_, {splits, output_.count()}, accumulator_, function_);

    std::int64_t corner = 0;
    for (int axis = 0; axis < 3; ++axis) corner -= convolution_.padding[axis] * x.strides[2 + axis];
    const Problem problem{
        .tensors = tensors(x.data() + corner * x.dtype.itemsize(), weight, target),
        .channels = channels,
        .output_channel_stride = output_.strides[channel],
        .x_group_stride = x.strides[0],
        .split_stride = output_.count(),
        .chunks_per_split = per_split};
    const bool is_flat = x_.shape[space] == 1 && weight_.shape[space] == 1 &&
                         output_.shape[space] == 1 && convolution_.padding[0] == 0;
    KernelSpec kernel("backends/cuda/conv/implicit_gemm.cuh", "ImplicitGemmKernel");
    kernel.with({.rank = is_flat ? 2 : 3,
                 .is_wide = is_wide({&pixels, &chunks},
                                    std::max(weight.strides[0], output_.strides[batch]))});
    kernel.with("Element", x.dtype).with("Accumulator", accumulator_).with("Result", target.dtype);
    kernel.with("TILE_N", tile_n);
    add_wgmma(kernel, backend_.is_hopper(), x.dtype);
    backend_.launch(kernel,
                    {.blocks_x = blocks,
                     .blocks_y = splits,
                     .shared_bytes = Problem::stages * (Problem::tile_m + tile_n) * 128 + 1024},
                    Arguments(problem, pixels, chunks), function_);
    if (splits > 1) Reduce::combine_partials(backend_, Combine::add, target, output_, function_);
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

  /// The loops `pixels` and `chunks` of `ImplicitGemmParams`.
  std::pair<Loop, Loop> gemm_loops(const Array& x, const Array& weight) const {
    using enum kernels::ImplicitGemmProblem::Operand;
    const int chunk = 16 / x.dtype.itemsize();
    Loop pixels(joined({output_.shape[batch]}, sublist(output_.shape, space)), operands);
    Loop chunks(joined(sublist(weight.shape, 2, 5), {weight.shape.back() / chunk}), operands);
    pixels.stride(0, x_offset) = x.strides[1];
    pixels.stride(0, output_offset) = output_.strides[batch];
    chunks.stride(3, x_offset) = chunk;
    for (int axis = 0; axis < 3; ++axis) {
      pixels.stride(1 + axis, x_offset) = convolution_.stride[axis] * x.strides[2 + axis];
      pixels.stride(1 + axis, coordinate + axis) = convolution_.stride[axis];
      pixels.stride(1 + axis, output_offset) = output_.strides[space + axis];
      chunks.stride(axis, x_offset) = convolution_.dilation[axis] * x.strides[2 + axis];
      chunks.stride(axis, coordinate + axis) = convolution_.dilation[axis];
    }
    return {pixels, chunks};
  }

  kernels::ConvolutionTensors tensors(const void* x, const Array& weight,
                                      const Array& output) const {
    const auto& padding = convolution_.padding;
    return {.x = x,
            .weight = weight.data(),
            .output = output.data(),
            .sizes = {x_.shape[space], x_.shape[space + 1], x_.shape[space + 2]},
            .padding = {padding[0], padding[1], padding[2]}};
  }

  CudaBackend& backend_;
  const Convolution& convolution_;
  const Array& x_;
  const Array& weight_;
  const Array& output_;
  const char* function_;
  DType accumulator_;
};

}  // namespace

void CudaBackend::convolve(const Convolution& convolution, const Array& x, const Array& weight,
                           const Array& output) {
  const Convolver convolver(*this, convolution, x, weight, output);
  if (output.shape[channel] > few_channels) return convolver.run_as_implicit_gemm();
  const std::int64_t taps = weight.shape[space + 1] * weight.shape[space + 2];
  const std::int64_t k = element_count(sublist(weight.shape, channel));
  if (taps > most_unrolled_taps || k > output.count()) return convolver.run_as_reduction();
  convolver.run_directly();
}

}  // namespace plait::detail::cuda
