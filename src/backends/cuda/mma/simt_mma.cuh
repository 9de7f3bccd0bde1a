// A warpgroup's matrix product on the CUDA cores (SIMT), for the types and operations that tensor
// cores lack. Operands and accumulators have the layouts of `warpgroup_mma.cuh`.

#pragma once

#include "backends/cuda/mma/smem_tile.cuh"
#include "backends/cuda/mma/warpgroup.cuh"

namespace plait::kernels {

// Multiplies one K-major panel of each operand, by `acc = multiply_add(acc, a, b)`.
template <class Element, int Count, int RowsA, int RowsB, class MultiplyAdd>
inline void simt_mma(Element (&acc)[Count], SmemTile<Element, RowsA> a, SmemTile<Element, RowsB> b,
                     const MultiplyAdd& multiply_add) {
  using Chunk = Vector<Element, CHUNK<Element>>;
#pragma unroll 1
  for (int chunk = 0; chunk < 8; ++chunk) {
    const Chunk rows[] = {*shared_pointer<Chunk>(a.at(accumulator_row(0), chunk)),
                          *shared_pointer<Chunk>(a.at(accumulator_row(2), chunk))};
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const Chunk column = *shared_pointer<Chunk>(b.at(accumulator_column(i), chunk));
#pragma unroll
      for (int k = 0; k < CHUNK<Element>; ++k)
        acc[i] = multiply_add(acc[i], rows[i / 2 % 2].lanes[k], column.lanes[k]);
    }
  }
}

}  // namespace plait::kernels
