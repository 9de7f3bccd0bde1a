// How `streaming_gemv.cuh` multiplies one row by a dense weight of x's 16-bit type, whose rows are
// aligned chunks of 16 bytes.

#pragma once

#include "backends/cuda/gemm/streaming_gemv_params.hpp"
#include "backends/cuda/mma/cp_async.cuh"
#include "backends/cuda/mma/warpgroup_mma.cuh"

namespace plait::kernels {

template <class Config>
class DensePanels {
  using Element = typename Config::ElementX;
  static constexpr int ROWS = 16;
  using Tile = SmemTile<Element, ROWS>;

 public:
  static constexpr int COLUMNS = Config::PANEL_COLUMNS, BYTES = ROWS * COLUMNS * 2;

  // Where a warp's next panel lies.
  class Cursor {
   public:
    Cursor(const StreamedMatrix& weight, int expert, int strip, int panel)
        : weight_(weight),
          matrix_(weight.data + expert * weight.expert_stride),
          row_(strip * ROWS + threadIdx.x % 32 / CHUNKS),
          panel_(panel) {}

    // What lies outside the matrix becomes zeros.
    void load_next(uint32 to, uint32 mbarrier, uint64 policy) {
      const int chunk = threadIdx.x % CHUNKS, column = panel_ * COLUMNS + chunk * CHUNK<Element>;
      const uint8* from = matrix_ + row_ * weight_.stride + 2 * column;
#pragma unroll
      for (int i = 0; i < ROWS; i += 32 / CHUNKS) {
        const bool exists = column < weight_.in && row_ + i < weight_.out;
        cp_async(Tile{to}.at(threadIdx.x % 32 / CHUNKS + i, chunk),
                 exists ? from + i * weight_.stride : matrix_, exists, policy);
      }
      cp_async_arrive(mbarrier);
      if (++panel_ == weight_.panels) panel_ = 0, row_ += ROWS;
    }

   private:
    static constexpr int CHUNKS = COLUMNS / CHUNK<Element>;

    const StreamedMatrix& weight_;
    const uint8* const matrix_;
    int row_, panel_;
  };

  DensePanels(uint8* x, int /*columns*/) : x_(x) {}

  void store_x(int column, const Vector<Element, 8>& x) const {
    *reinterpret_cast<Vector<uint32, 4>*>(x_ + 2 * column) = bitcast<Vector<uint32, 4>>(x);
  }

  // All eight columns of the instruction hold x.
  void multiply(const uint8* panel, int first, int /*columns*/) {
    float sums[2][4] = {};
#pragma unroll
    for (int k = 0; k < COLUMNS; k += 32) {
      uint32 x[4];
      ldmatrix<false>(x, shared_address(x_) + 2 * (first + k) + threadIdx.x % 32 / 8 * 16);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        uint32 a[4];
        load_fragment<false>(a, Tile{shared_address(panel)}, 0, k + 16 * i);
        mma_sync(Element(), sums[i], a, x[2 * i], x[2 * i + 1]);
      }
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) sums_[row] += sums[0][2 * row] + sums[1][2 * row];
  }

  // The sum for this thread's first or second row, which then starts again.
  float take_sum(int row) {
    const float sum = sums_[row];
    sums_[row] = 0;
    return sum;
  }

 private:
  uint8* const x_;
  float sums_[2] = {};
};

}  // namespace plait::kernels
