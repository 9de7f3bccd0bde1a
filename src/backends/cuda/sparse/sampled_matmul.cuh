// SDDMM, the sampled dense-dense product: a dot product for each entry of a sparse pattern.
//
// Config has:
//   Element, Index  the types of the numbers and of the indices.
//   GROUP_SIZE      the neighbouring threads that share an entry: a power of two, up to 32.

#pragma once

#include "backends/cuda/codegen/complex.cuh"
#include "backends/cuda/codegen/prelude.cuh"
#include "backends/cuda/sparse/sparse_params.hpp"

namespace plait::kernels {

template <class Config>
struct SampledMatmulKernel : DefaultLaunchBounds {
  using Element = typename Config::Element;
  using Index = typename Config::Index;
  static constexpr int GROUP_SIZE = Config::GROUP_SIZE;
  using Params = SampledMatmulParams<Element, Index>;

  template <class T>
  static T from_lane_apart(T x, int distance) {
    return __shfl_xor_sync(~0U, x, distance);
  }

  template <class Part>
  static Complex<Part> from_lane_apart(Complex<Part> x, int distance) {
    return {from_lane_apart(x.real, distance), from_lane_apart(x.imag, distance)};
  }

  static void run(const Params& params, BlockIndex block, uint8* /*shared*/) {
    wait_for_earlier_kernels();
    const int64 thread = int64(block.x) * THREADS + threadIdx.x;
    const int64 entry = min(thread / GROUP_SIZE, params.entries - 1);
    const Element* left = params.a + params.rows_of_a[entry] * params.width;
    const Element* right = params.b + params.rows_of_b[entry] * params.width;
    Element total{};
#pragma unroll 4
    for (int64 i = thread % GROUP_SIZE; i < params.width; i += GROUP_SIZE)
      total = total + left[i] * right[i];
#pragma unroll
    for (int distance = GROUP_SIZE / 2; distance > 0; distance /= 2)
      total = total + from_lane_apart(total, distance);
    if (thread == entry * GROUP_SIZE) params.dots[entry] = total;
  }
};

}  // namespace plait::kernels
