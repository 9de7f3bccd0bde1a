// Chooses among four ways to convolve: a plain product, an implicit GEMM, a direct kernel, and a
// reduction over strided windows.

#include "primitives/convolution.hpp"
#include "backends/cuda/conv/params.hpp"
#include "backends/cuda/mma/tensor_map.hpp"
#include "backends/cuda/mma/wgmma_source.hpp"
#include "ir/builder.hpp"
#include "primitives/matmul.hpp"

namespace plait::detail::cuda {
namespace {

/// With more output channels in a group, an implicit GEMM is faster.
constexpr std::int64_t few_channels = 4;
/// The direct kernel is unrolled over the taps of two axes.
constexpr std::int64_t most_unrolled_taps = 128;

using enum Convolution::Axis;

Dims channels_last() { return {group, batch, space, space + 1, space + 2, channel}; }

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

  /// Whether x's window needs no padding and is the operand of a plain product, as it is with one
  /// tap, or in the gradient of such a weight.
  bool is_matmul() const {
    const auto reach = convolution_.reach(weight_);
    for (int axis = 0; axis < 3; ++axis) {
      if (convolution_.padding[axis] != 0 || reach[axis] > x_.shape[space + axis]) return false;
    }
    return x_.shape[group] == 1 &&
           (is_mn_major() ? places() == 1 && output_.is_contiguous()
                          : taps() == 1 && output_.permuted(channels_last()).is_contiguous());
  }

  void run_as_matmul() const {
    Layout window = x_.layout();
    for (int axis = 0; axis < 3; ++axis) {
      window = is_mn_major() ? window.sliced(space + axis, 0, weight_.shape[space + axis],
                                             convolution_.dilation[axis])
                             : window.sliced(space + axis, 0, output_.shape[space + axis],
                                             convolution_.stride[axis]);
    }
    const Array x = contiguous(x_.with_layout(window.permuted(x_order())));
    const std::int64_t n = output_.shape[channel];
    const std::int64_t m = output_.count() / n;
    const std::int64_t k = weight_.count() / n;
    const Array weight =
        is_mn_major() ? contiguous(weight_.with_layout(weight_.permuted(weight_order()))) : weight_;
    const Strides by_weight =
        is_mn_major() ? Strides{n, 1} : Strides{weight_.strides[channel], weight_.strides[1]};
    backend_.matmul(
        Matmul(function_, output_.dtype, false),
        x.with_layout({{m, k}, is_mn_major() ? Strides{1, m} : Strides{k, 1}, x.offset}),
        weight.with_layout({{k, n}, by_weight, weight.offset}),
        output_.with_layout({{m, n}, {n, 1}, output_.offset}));
  }

  void run_as_implicit_gemm() const {
    using Problem = kernels::ImplicitGemmProblem;
    const Array x = in_order(x_, x_order());
    const Array weight = in_order(weight_, weight_order());
    const int chunk = 16 / x.dtype.itemsize();
    const std::int64_t rows = places() * (is_mn_major() ? x.shape.back() : x_.shape[batch]);
    const std::int64_t steps =
        taps() * (is_mn_major() ? x_.shape[channel] : x.shape.back() / chunk);
    const std::int64_t steps_in_tile = is_mn_major() ? 8 * chunk : 8;
    const std::int64_t channels = output_.shape[channel];
    const int tile_n = channels <= 64 || accumulator_ == float64 ? 64 : 128;
    const std::int64_t blocks =
        x.shape[0] * ceil_div(rows, Problem::tile_m) * ceil_div(channels, tile_n);
    // Split-K occupies the GPU when there are few tiles and a long K, as in a weight's gradient.
    const std::int64_t wanted_splits =
        std::min(2 * backend_.multiprocessors() / blocks, steps / steps_in_tile / 8);
    const std::int64_t per_split =
        round_up(ceil_div(steps, std::max<std::int64_t>(wanted_splits, 1)), steps_in_tile);
    const std::int64_t splits = ceil_div(steps, per_split);
    const bool is_direct = splits == 1 && !is_mn_major();
    const Array parts = is_direct ? output_ : allocate_parts(splits, rows / places());
    const Array target = is_direct ? output_ : parts.with_layout(parts.entry(0));
    const auto [pixels, terms] = gemm_loops(x, target);

    std::int64_t corner = 0;
    for (int axis = 0; axis < 3; ++axis) corner -= convolution_.padding[axis] * x.strides[2 + axis];
    const Problem problem{
        .tensors = tensors(x.data() + corner * x.dtype.itemsize(), weight, target),
        .channels = channels,
        .output_channel_stride = target.strides[channel],
        .output_group_stride = target.strides[group],
        .x_group_stride = x.strides[0],
        .split_stride = is_direct ? 0 : parts.strides[0],
        .steps_in_split = per_split};
    const bool is_flat = x_.shape[space] == 1 && weight_.shape[space] == 1 &&
                         output_.shape[space] == 1 && convolution_.padding[0] == 0;
    KernelSpec kernel("backends/cuda/conv/implicit_gemm.cuh", "ImplicitGemmKernel");
    kernel.with(
        {.rank = is_flat ? 2 : 3,
         .is_wide = is_wide({&pixels, &terms},
                            std::max(weight.strides[0], target.strides[channel] * tile_n))});
    kernel.with("Element", x.dtype).with("Accumulator", accumulator_).with("Result", target.dtype);
    kernel.with("TILE_N", tile_n).with("IS_MN_MAJOR", is_mn_major());
    kernel.with("STORES_CHANNELS_LAST",
                is_direct && is_in_chunks(output_.with_layout(output_.permuted(channels_last()))));
    add_wgmma(kernel, backend_.is_hopper(), x.dtype);
    backend_.launch(kernel,
                    {.blocks_x = blocks,
                     .blocks_y = splits,
                     .shared_bytes = Problem::stages * (Problem::tile_m + tile_n) * 128 + 1024},
                    Arguments(problem, pixels, terms), function_);
    if (!is_direct) add_up(parts);
  }

 private:
  Array contiguous(const Array& array) const {
    const Array whole =
        array.is_contiguous() ? array : backend_.copy_as(array, array.dtype, function_);
    return whole.with_layout({whole.shape, Layout::row_major(whole.shape).strides, whole.offset});
  }

  std::int64_t places() const { return element_count(sublist(output_.shape, space)); }
  std::int64_t taps() const { return element_count(sublist(weight_.shape, space)); }

  /// Whether this is a weight's gradient from a cotangent that is stored channels-last.
  bool is_mn_major() const {
    return x_.dtype.itemsize() == 2 && taps() > places() && weight_.strides[1] == 1;
  }

  /// The operands' axes as the GEMM reads them.
  Dims x_order() const {
    return is_mn_major() ? Dims{group, channel, space, space + 1, space + 2, batch}
                         : channels_last();
  }
  Dims weight_order() const {
    return is_mn_major() ? Dims{0, channel, space, space + 1, space + 2, 1}
                         : Dims{0, 1, space, space + 1, space + 2, channel};
  }

  /// A contiguous array with the axes in `order`, the last padded with zeros to whole chunks.
  Array in_order(const Array& array, const Dims& order) const {
    return contiguous(in_chunks(backend_, array.with_layout(array.permuted(order)), function_));
  }

  /// Room for each split's sums, as [splits, the output's shape]. They lie as the kernel's rows do,
  /// whose batch may be padded.
  Array allocate_parts(std::int64_t splits, std::int64_t padded_batch) const {
    const Shape sizes = sublist(output_.shape, space);
    const Shape own{output_.shape[group], output_.shape[channel]};
    if (!is_mn_major())
      return Array::allocate(backend_, joined({splits}, output_.shape), accumulator_, function_);
    const Array parts =
        Array::allocate(backend_, joined(joined(joined({splits}, own), sizes), {padded_batch}),
                        accumulator_, function_);
    return parts.with_layout(
        parts.permuted({0, 6, 1, 2, 3, 4, 5}).sliced(1, 0, output_.shape[batch]));
  }

  void add_up(const Array& parts) const {
    Array sums = parts.with_layout(parts.entry(0));
    if (parts.shape[0] > 1) {
      // They are summed in the order of memory, and only then rearranged.
      const Layout flat = Layout::row_major({parts.shape[0], parts.strides[0]});
      const bool is_final =
          sums.is_contiguous() && output_.is_contiguous() && parts.strides[0] == output_.count();
      const Array total =
          is_final ? output_
                   : Array::allocate(backend_, {parts.strides[0]}, output_.dtype, function_);
      Reduce::combine_partials(backend_, Combine::add, parts.with_layout(flat), total, function_);
      if (is_final) return;
      sums = total.with_layout(sums.layout());
    }
    backend_.copy(sums, output_, function_);
  }

  /// The loops `pixels` and `terms` of `ImplicitGemmParams`, for x in its order.
  std::pair<Loop, Loop> gemm_loops(const Array& x, const Array& target) const {
    using enum kernels::ImplicitGemmProblem::Operand;
    const int chunk = 16 / x.dtype.itemsize();
    // One loop starts with x's outer axis, and the other ends with its chunks.
    const auto over = [&](const Shape& sizes, const Convolution::Triple& steps, bool is_chunked) {
      const int first = is_chunked ? 0 : 1;
      Loop loop(is_chunked ? joined(sizes, {x.shape.back() / chunk}) : joined({x.shape[1]}, sizes),
                operands);
      loop.stride(is_chunked ? 3 : 0, x_offset) = is_chunked ? chunk : x.strides[1];
      for (int axis = 0; axis < 3; ++axis) {
        loop.stride(first + axis, x_offset) = steps[axis] * x.strides[2 + axis];
        loop.stride(first + axis, coordinate + axis) = steps[axis];
      }
      return loop;
    };
    Loop pixels = over(sublist(output_.shape, space), convolution_.stride, is_mn_major());
    pixels.stride(is_mn_major() ? 3 : 0, output_offset) =
        is_mn_major() ? chunk : target.strides[batch];
    for (int axis = 0; axis < 3; ++axis)
      pixels.stride(axis + (is_mn_major() ? 0 : 1), output_offset) = target.strides[space + axis];
    return {pixels, over(sublist(weight_.shape, space), convolution_.dilation, !is_mn_major())};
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

bool CudaBackend::prefers_channels_last(DType dtype, std::int64_t channels) const {
  return dtype.itemsize() == 2 && channels > few_channels;
}

void CudaBackend::convolve(const Convolution& convolution, const Array& x, const Array& weight,
                           const Array& output) {
  const Convolver convolver(*this, convolution, x, weight, output);
  if (output.shape[channel] > few_channels)
    return convolver.is_matmul() ? convolver.run_as_matmul() : convolver.run_as_implicit_gemm();
  const std::int64_t taps = weight.shape[space + 1] * weight.shape[space + 2];
  const std::int64_t k = element_count(sublist(weight.shape, channel));
  if (taps > most_unrolled_taps || k > output.count()) return convolver.run_as_reduction();
  convolver.run_directly();
}

}  // namespace plait::detail::cuda
