// The parameter of `gemm.cuh`.
//
// A, B, M and N are those of the MMA instruction, which multiplies A [M, K] by B [N, K] transposed.
// With SWAP_AB, A is the product's right operand, so M counts the result's columns and N its rows.

#pragma once

#include "backends/cuda/gemm/epilogue_params.hpp"
#include "backends/cuda/mma/tensor_params.hpp"
#include "backends/cuda/packed/layout_params.hpp"

namespace plait::kernels {

/// Indexes the arrays that have one entry for A, or M, and one for B, or N.
enum GemmAxis : uint8 { axis_m, axis_n };

/// What a grouped GEMM divides among its batch entries: the result's rows, as in a layer of
/// experts, or K, as in their weights' gradient. An operand that is divided has no batch axis.
enum class Grouping : uint8 { none, by_rows, by_k };

/// The half-open range of rows, or of K, that belongs to one group.
struct alignas(8) GroupRange {
  int begin, end;
};

/// One operand's scales, as [batch, blocks of M or N, K tiles].
struct ScaleTensor {
  const float* data;
  int64 batch_stride, mn_stride, k_stride;
};

/// The K of B in one stage, if A is packed. Narrow tiles take more, and so pass fewer barriers.
constexpr int packed_tile_k(int tile_n) {
  return tile_n > 64 ? chunk_columns : tile_n > 32 ? 2 * chunk_columns : panel_columns;
}

struct GemmOperands {
  GlobalTensor operands[2];
  /// For `tma_epilogue.cuh`: its outputs, and the input that it loads by TMA.
  GlobalTensor outputs[2], tma_input;
  /// With IS_SPARSE, a bit for each element of A. The strides count words, along M and K tiles.
  const uint32* masks;
  int64 mask_m_stride, mask_k_stride;
  /// With PACKED_STAGES, this is A.
  PackedStrips packed;
  /// With HAS_BLOCK_SCALES.
  ScaleTensor scales[2];
  /// In a grouped GEMM, one for each batch entry.
  const GroupRange* groups;
  /// When grouped by rows: each sorted row's original number, at which the epilogue finds it.
  const int* original_rows;
  /// M and N.
  int extents[2];
  int k, batches;
  /// The tiles along M in one group of the tile scheduler's order.
  int raster_group;
  /// With SPLITS, the K of each split but the last, which is whole panels.
  int split_k;
};

template <class Program>
struct GemmParams {
  GemmOperands gemm;
  EpilogueParams<Program> epilogue;
};

}  // namespace plait::kernels
