// Turns a position in a strided loop into each operand's offset.

#pragma once

#include "backends/cuda/codegen/params.hpp"

namespace plait::kernels {

inline int32 divide(int32 n, const AxisSize& by) {
  return (__umulhi(n, by.magic) + uint32(n)) >> by.shift;
}
inline int64 divide(int64 n, const AxisSize& by) { return uint64(n) / uint64(by.size); }

template <int Rank, int OperandCount>
template <class Index>
inline void Loop<Rank, OperandCount>::advance(Index (&offsets)[OperandCount],
                                              Index position) const {
#pragma unroll
  for (int axis = Rank - 1; axis >= 0; --axis) {
    const Index outer = axis > 0 ? divide(position, axes[axis]) : 0;
    const Index steps = position - outer * Index(axes[axis].size);
#pragma unroll
    for (int i = 0; i < OperandCount; ++i) offsets[i] += steps * Index(axes[axis].strides[i]);
    position = outer;
  }
}

}  // namespace plait::kernels
