// How the tensor-core kernels are told about an operand. The host fills it in `tensor_map.cpp`.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

/// A tensor [batch, heads, rows, columns] in global memory, whose rows are whole, aligned chunks of
/// 16 bytes. Kernels read it by TMA if it has a tensor map, and otherwise through its strides.
struct alignas(64) GlobalTensor {
  template <class Element>
  const Element* row(int batch, int head, int number) const {
    return static_cast<const Element*>(data) + batch * batch_stride + head * head_stride +
           number * row_stride;
  }

  /// A `CUtensorMap`, whose box is one panel of a tile.
  uint64 tensor_map[16];
  const void* data;
  int64 batch_stride, head_stride, row_stride;
  int rows, columns;
  int has_tensor_map;
};

}  // namespace plait::kernels
