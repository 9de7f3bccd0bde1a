// The parameters of the convolution kernels. Spatial axes are depth, height and width.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

struct ConvolutionTensors {
  const void *x, *weight;
  void* output;
  /// Along x's spatial axes.
  int64 sizes[3], padding[3];
};

struct ImplicitGemmProblem {
  /// The operands of the two loops: an offset in x, a coordinate on each of its spatial axes, and
  /// an offset in the output.
  enum Operand : uint8 { x_offset, coordinate, output_offset = coordinate + 3, operands };
  static constexpr int tile_m = 128, stages = 3;

  /// x points to where its first element of padding would be.
  ConvolutionTensors tensors;
  /// The output channels of one group.
  int64 channels;
  int64 output_channel_stride, output_group_stride, x_group_stride;
  /// For split-K: the elements between two splits' outputs, and the steps of K's loop in a split.
  int64 split_stride, steps_in_split;
};

struct ImplicitGemmParams : ImplicitGemmProblem {
  /// M: the batch and the output's spatial axes. If MN-major, the batch is last, in chunks.
  Loop<4, operands> pixels;
  /// K: the filter's spatial axes, and the input channels in chunks of 16 bytes. If MN-major, the
  /// channels are first, and single.
  Loop<4, operands> terms;
};

struct DirectConvolutionProblem {
  /// The operands of the loop: an offset in each tensor, a coordinate on each of x's spatial axes,
  /// and the output's row.
  enum Operand : uint8 {
    x_offset,
    weight_offset,
    output_offset,
    coordinate,
    output_row = coordinate + 3,
    operands
  };

  ConvolutionTensors tensors;
  /// The input channels of one group.
  int64 channels;
  int64 filter_depth, depth_dilation, width_dilation, output_rows, output_columns;
};

template <int Rank>
struct DirectConvolutionParams : DirectConvolutionProblem {
  /// Each of its steps is one thread's outputs.
  Loop<Rank, operands> loop;
};

}  // namespace plait::kernels
