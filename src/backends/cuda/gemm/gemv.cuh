// A batched GEMV with a fused epilogue, for a few rows, where the time goes into reading the
// matrix. Each warp computes the dot products of one column on the CUDA cores.
//
// `Config` has what `fused_epilogue.cuh` lists, with a program of one lane, and:
//   ElementA, ElementB  the types of the rows and of the matrix, which may be the narrower
//   ROWS                the rows in each batch entry
//   VECTOR_K            the elements of K that a thread loads at once
//   IS_SPARSE           whether the matrix is 2:4 sparse
//   IS_ROUTED           whether each row has an expert's matrix of its own; see `gemv_params.hpp`

#pragma once

#include "backends/cuda/codegen/fault.cuh"
#include "backends/cuda/gemm/fused_epilogue.cuh"
#include "backends/cuda/gemm/gemv_params.hpp"

namespace plait::kernels {

template <class Config>
class GemvKernel : public DefaultLaunchBounds {
 public:
  using Params = GemvParams<typename Config::Epilogue>;

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    const GemvOperands& gemv = params.gemv;
    const FusedEpilogue<Config> epilogue(params.epilogue);
    // Problems vary fastest, so that rows with the same expert read its columns at the same time.
    const uint32 problem = block.x % uint32(gemv.problems), slots = gemv.slots;
    const int column = block.x / uint32(gemv.problems) * (THREADS / 32) + threadIdx.x / 32;
    const int lane = threadIdx.x % 32, vectors = gemv.stored_k / VECTOR_K;
    wait_for_earlier_kernels();
    if (column >= gemv.columns) return;
    const int batch =
        Config::IS_ROUTED ? gemv.faults.resolve(gemv.ids[problem], gemv.experts) : problem;
    const ElementA* a = static_cast<const ElementA*>(gemv.a) +
                        problem / slots * gemv.a_batch_stride + problem % slots * gemv.a_row_stride;
    const VectorB* b = reinterpret_cast<const VectorB*>(static_cast<const ElementB*>(gemv.b) +
                                                        batch * gemv.b_batch_stride +
                                                        column * gemv.b_column_stride);
    // The warp's ith thread finishes the ith row.
    const auto offsets =
        epilogue.at(batch, Config::IS_ROUTED ? problem : min(lane, ROWS - 1), column);
    const auto inputs = epilogue.prefetch(offsets);

    // Two sums for each row halve the chain of dependent additions.
    Accumulator acc[ROWS][2] = {};
    for (int first = lane; first < vectors; first += 32 * UNROLL)
      accumulate(acc, gemv, a, b, column, first, vectors);

    Accumulator own = 0;
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      Accumulator sum = acc[row][0] + acc[row][1];
      for (int distance = 1; distance < 32; distance *= 2)
        sum += __shfl_xor_sync(~0U, sum, distance);
      if (lane == row) own = sum;
    }
    if (lane < ROWS) epilogue.evaluate_and_store(inputs, {own}, offsets);
  }

 private:
  using ElementA = typename Config::ElementA;
  using ElementB = typename Config::ElementB;
  using Accumulator = typename Config::Accumulator;
  static constexpr int ROWS = Config::ROWS, VECTOR_K = Config::VECTOR_K;
  using VectorA = Vector<ElementA, VECTOR_K>;
  using VectorB = Vector<ElementB, VECTOR_K>;
  // The loads that a thread has in flight, which hide their latency even from a lone warp. Those
  // of a narrower matrix are shorter.
  static constexpr int UNROLL = sizeof(ElementB) < sizeof(ElementA) ? 8 : 4;

  // The elements of a row that multiply b's vector `number`. A sparse b's `masks` select them.
  static VectorA load_a(const ElementA* row, int number, uint32 masks) {
    if (!Config::IS_SPARSE) return reinterpret_cast<const VectorA*>(row)[number];
    VectorA selected;
#pragma unroll
    for (int k = 0; k < VECTOR_K; ++k) {
      const uint32 kept = number * VECTOR_K + k, mask = masks >> kept / 2 % 8 * 4 & 15;
      selected.lanes[k] =
          row[kept / 2 * 4 + ((kept % 2 == 0 ? __ffs(mask) - 1 : 31 - __clz(mask)) & 3)];
    }
    return selected;
  }

  // An integer sum wraps around.
  static int32 multiply_add(int8 a, int8 b, int32 sum) { return uint32(sum) + a * b; }
  template <class Float, class Narrow>
  static Float multiply_add(Float a, Narrow b, Float sum) {
    return fma(a, Float(b), sum);
  }

  // Adds UNROLL vectors, 32 apart. Past the end it loads the last one again, and drops the sum.
  static void accumulate(Accumulator (&acc)[ROWS][2], const GemvOperands& gemv, const ElementA* a,
                         const VectorB* b, int column, int first, int vectors) {
    VectorB weights[UNROLL];
    uint32 masks[UNROLL];
    const auto number = [&](int i) { return min(first + 32 * i, vectors - 1); };
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) {
      weights[i] = b[number(i)];
      masks[i] = Config::IS_SPARSE
                     ? gemv.masks[column * ((gemv.stored_k + 15) / 16) + number(i) * VECTOR_K / 16]
                     : 0;
    }
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      VectorA x[UNROLL];
#pragma unroll
      for (int i = 0; i < UNROLL; ++i)
        x[i] = load_a(a + row * gemv.a_row_stride, number(i), masks[i]);
#pragma unroll
      for (int i = 0; i < UNROLL; ++i) {
        Accumulator sum = acc[row][i % 2];
#pragma unroll
        for (int k = 0; k < VECTOR_K; ++k)
          sum = multiply_add(decode(x[i].lanes[k]), decode(weights[i].lanes[k]), sum);
        if (first + 32 * i < vectors) acc[row][i % 2] = sum;
      }
    }
  }
};

}  // namespace plait::kernels
