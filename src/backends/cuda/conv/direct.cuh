// Direct convolution with register tiling, for depthwise convolutions and others with so few output
// channels in a group that a GEMM's tiles would be nearly empty. Each thread computes a column of
// ROWS outputs, which share most of their inputs. All tensors are contiguous and channels-first.
//
// `Config` has:
//   Element, Accumulator, Result  the operands' type, its compute type, and the stored type
//   Index, RANK                   the type of offsets, and the rank of the loop
//   ROWS                          a thread's outputs
//   FILTER_ROWS, FILTER_COLUMNS   the filter's height and width, over which the code is unrolled
//   ROW_STRIDE, ROW_DILATION      along the height

#pragma once

#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/conv/params.hpp"

namespace plait::kernels {

template <class Config>
class DirectConvolutionKernel : public DefaultLaunchBounds {
 public:
  using Params = DirectConvolutionParams<Config::RANK>;

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    using Result = typename Config::Result;
    const ConvolutionTensors& tensors = params.tensors;
    wait_for_earlier_kernels();
    const Index position = Index(block.x) * THREADS + threadIdx.x;
    if (position >= params.loop.count) return;
    Index at[Params::operands] = {};
    params.loop.advance(at, position);
    const auto first_tap = [&](int axis) {
      return at[Params::coordinate + axis] - int(tensors.padding[axis]);
    };
    Accumulator acc[ROWS] = {};
    const Element* filter = static_cast<const Element*>(tensors.weight) + at[Params::weight_offset];
    const Index plane_size = tensors.sizes[1] * tensors.sizes[2];
#pragma unroll 1
    for (int channel = 0; channel < int(params.channels); ++channel) {
#pragma unroll 1
      for (int i = 0; i < int(params.filter_depth); ++i, filter += FILTER_ROWS * FILTER_COLUMNS) {
        const int depth = first_tap(0) + i * int(params.depth_dilation);
        if (uint32(depth) >= uint32(tensors.sizes[0])) continue;
        const Index plane =
            at[Params::x_offset] + (channel * Index(tensors.sizes[0]) + depth) * plane_size;
        add_plane(acc, params, static_cast<const Element*>(tensors.x) + plane, filter, first_tap(1),
                  first_tap(2));
      }
    }
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      if (at[Params::output_row] + row >= Index(params.output_rows)) break;
      static_cast<Result*>(
          tensors.output)[at[Params::output_offset] + row * Index(params.output_columns)] =
          encode<Result>(acc[row]);
    }
  }

 private:
  using Element = typename Config::Element;
  using Accumulator = typename Config::Accumulator;
  using Index = typename Config::Index;
  static constexpr int ROWS = Config::ROWS, FILTER_ROWS = Config::FILTER_ROWS,
                       FILTER_COLUMNS = Config::FILTER_COLUMNS;

  // Adds one plane of x times one plane of the filter, whose first tap is at (top, left).
  static void add_plane(Accumulator (&acc)[ROWS], const Params& params, const Element* plane,
                        const Element* filter, int top, int left) {
    constexpr int stride = Config::ROW_STRIDE, dilation = Config::ROW_DILATION;
    constexpr int span = (ROWS - 1) * stride + (FILTER_ROWS - 1) * dilation + 1;
    // With a large stride or dilation, it takes fewer loads to give each output its own inputs.
    constexpr bool shares_rows = span <= ROWS * FILTER_ROWS;
    constexpr int count = shares_rows ? span : ROWS * FILTER_ROWS;
    const int height = params.tensors.sizes[1], width = params.tensors.sizes[2];
#pragma unroll
    for (int j = 0; j < FILTER_COLUMNS; ++j) {
      const int column = left + j * int(params.width_dilation);
      const uint32 valid_rows = uint32(column) < width ? height : 0;
      const Element* corner = plane + (Index(top) * width + column);
      Element values[count];
#pragma unroll
      for (int k = 0; k < count; ++k) {
        const int below = shares_rows ? k : k / FILTER_ROWS * stride + k % FILTER_ROWS * dilation;
        values[k] = uint32(top + below) < valid_rows ? corner[Index(below) * width] : Element();
      }
#pragma unroll
      for (int i = 0; i < FILTER_ROWS; ++i) {
        const Accumulator weight = decode(filter[i * FILTER_COLUMNS + j]);
#pragma unroll
        for (int row = 0; row < ROWS; ++row) {
          const int k = shares_rows ? row * stride + i * dilation : row * FILTER_ROWS + i;
          acc[row] = fma(weight, decode(values[k]), acc[row]);
        }
      }
    }
  }
};

}  // namespace plait::kernels
