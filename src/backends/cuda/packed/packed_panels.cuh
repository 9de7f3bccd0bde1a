// How `streaming_gemv.cuh` multiplies one row by a packed weight. `Config` has what `add_layout`
// adds.
//
// The tensor cores multiply the codes as they are, and the sum of each *group* of 16 or 32 columns
// is scaled afterwards. Each of the instruction's eight columns holds another group of x, so the
// four threads that have the same rows each get the right sums of a quarter of the groups.
//
// Raw codes are tiny, so each group of x is first scaled up, by a power of two, as far as it can
// be.

#pragma once

#include "backends/cuda/gemm/streaming_gemv_params.hpp"
#include "backends/cuda/mma/barriers.cuh"
#include "backends/cuda/mma/cp_async.cuh"
#include "backends/cuda/mma/tma.cuh"
#include "backends/cuda/mma/warpgroup_mma.cuh"
#include "backends/cuda/packed/bf16x2.cuh"
#include "backends/cuda/packed/values.cuh"

namespace plait::kernels {

template <class Config>
class PackedPanels {
  using Codes = ChunkCodes<Config>;
  using Values = PackedValues<Config>;
  static constexpr int GROUP = Config::layout().finest_span(32), STEPS = GROUP / 16;
  // The columns whose groups fill the instruction's columns.
  static constexpr int UNIT = 2 * chunk_columns;

  // What undoes a group's scaling, but for SPARE_EXPONENT, and the sum of its x.
  struct alignas(8) GroupOfX {
    float factor, sum;
  };
  // With this, the factor would overflow.
  static constexpr int SPARE_EXPONENT = Values::RAW_EXPONENT > 127 ? Values::RAW_EXPONENT - 127 : 0;

 public:
  static constexpr int COLUMNS = panel_columns, BYTES = Config::layout().panel_bytes();

  // Where a warp's next panel lies. Strips follow each other in memory.
  class Cursor {
   public:
    Cursor(const StreamedMatrix& weight, int expert, int strip, int panel)
        : weight_(weight),
          next_(weight.data + expert * weight.expert_stride + strip * weight.stride +
                int64(panel) * BYTES),
          panel_(panel) {}

    void load_next(uint32 to, uint32 mbarrier, uint64 policy) {
      int bytes = BYTES;
      if (Config::IS_RAGGED && ++panel_ == weight_.panels)
        bytes = weight_.stride - int64(panel_ - 1) * BYTES, panel_ = 0;
      if constexpr (Config::USES_TMA) {
        if (threadIdx.x % 32 == 0) {
          mbarrier_arrive_expect_tx(mbarrier, bytes);
          tma_load_bytes(to, next_, bytes, mbarrier, policy);
        }
      } else {
#pragma unroll
        for (int first = 0; first < BYTES; first += 512) {
          const int own = first + threadIdx.x % 32 * 16;
          if (own < bytes) cp_async(to + own, next_ + own, true, policy);
        }
        cp_async_arrive(mbarrier);
      }
      next_ += bytes;
    }

   private:
    const StreamedMatrix& weight_;
    const uint8* next_;
    int panel_;
  };

  // x takes three bytes for each of `columns`, which are whole panels.
  PackedPanels(uint8* x, int columns)
      : x_(x), groups_(reinterpret_cast<GroupOfX*>(x + 2 * columns)) {}

  // Neighbouring threads of a whole warp call this together, for neighbouring eights of x.
  template <class Element>
  void store_x(int column, const Vector<Element, 8>& x) const {
    Vector<uint32, 4> pairs = rounded(x);
    uint32 magnitudes = 0;
    float sum = 0;
#pragma unroll
    for (const uint32 pair : pairs.lanes) {
      magnitudes = bf16x2::larger_magnitudes(magnitudes, pair);
      sum += low(pair) + high(pair);
    }
    float largest = fmaxf(low(magnitudes), high(magnitudes));
#pragma unroll
    for (int distance = 1; distance < GROUP / 8; distance *= 2) {
      largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, distance));
      sum += __shfl_xor_sync(~0U, sum, distance);
    }
    const int exponent =
        Values::RAW_EXPONENT == 0 ? 0 : max(min(254 - (__float_as_int(largest) >> 23), 127), 0);
#pragma unroll
    for (uint32& pair : pairs.lanes) pair = bf16x2::multiply(pair, bf16x2::power_of_two(exponent));
    *reinterpret_cast<Vector<uint32, 4>*>(x_ + 2 * column) = pairs;
    if (column % GROUP == 0)
      groups_[column / GROUP] = {power_of_two(Values::RAW_EXPONENT - SPARE_EXPONENT - exponent),
                                 sum};
  }

  // Adds the products of a panel that starts at column `first` of `columns`.
  void multiply(const uint8* panel, int first, int columns) {
    if (Config::IS_RAGGED && columns - first <= COLUMNS - chunk_columns) {
      multiply_chunks(panel, first, columns - first);
    } else {
      multiply_chunks(panel, first, COLUMNS);
    }
  }

  // The sum for this thread's first or second row, which then starts again.
  float take_sum(int row) {
    float sum =
        fmaf(products_[row], power_of_two(SPARE_EXPONENT - Values::place(row)), offsets_[row]);
    products_[row] = offsets_[row] = 0;
    sum += __shfl_xor_sync(~0U, sum, 1);
    return sum + __shfl_xor_sync(~0U, sum, 2);
  }

 private:
  static float low(uint32 pair) { return __uint_as_float(pair << 16); }
  static float high(uint32 pair) { return __uint_as_float(pair & 0xFFFF0000); }
  static float power_of_two(int exponent) { return __int_as_float((127 + exponent) << 23); }

  static Vector<uint32, 4> rounded(const Vector<bfloat16, 8>& x) {
    return bitcast<Vector<uint32, 4>>(x);
  }
  template <class Element>
  static Vector<uint32, 4> rounded(const Vector<Element, 8>& x) {
    Vector<uint32, 4> pairs;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      pairs.lanes[i] = pack(bfloat16(), decode(x.lanes[2 * i]), decode(x.lanes[2 * i + 1]));
    return pairs;
  }

  void multiply_chunks(const uint8* panel, int first, int columns) {
    constexpr PackedLayout layout = Config::layout();
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int unit = 0; unit < COLUMNS; unit += UNIT) {
      if (unit >= columns) return;
      uint32 x[4];
      ldmatrix<false>(x, shared_address(x_) + 2 * (first + unit + lane % 8 / STEPS * GROUP +
                                                   lane / 8 % (2 * STEPS) * 8));
      // A thread's 32 columns are one group or two.
      float factors[2 / STEPS][2];
#pragma unroll
      for (int i = 0; i < 2 / STEPS; ++i) {
        const int column = unit + lane % 4 * 32 + i * GROUP;
        const GroupOfX group = groups_[uint32(first + column) / GROUP];
#pragma unroll
        for (int row = 0; row < 2; ++row) {
          const auto [scale, zero, added] = Values::affine(panel, first, column, row);
          factors[i][row] = scale * group.factor;
          if (column < columns) add_offset(row, scale, zero, added, group.sum);
        }
      }
#pragma unroll
      for (int chunk = 0; chunk < UNIT; chunk += chunk_columns) {
        if (unit + chunk >= columns) return;
        Codes own;
        own.load(panel + layout.bytes_for(unit + chunk), lane);
#pragma unroll
        for (int step = 0; step < 4; step += STEPS) {
          float sums[4] = {};
          multiply_group(sums, own, step, x);
          const int column = chunk + 16 * step, which = column % 32 / GROUP;
#pragma unroll
          for (int row = 0; row < 2 && lane % 4 == column / 32; ++row)
            products_[row] = fmaf(sums[2 * row + which], factors[which][row], products_[row]);
        }
      }
    }
  }

  void add_offset(int row, float scale, float zero, float added, float sum) {
    constexpr bool has_zero = Values::OFFSET != 0 || (Values::HAS_MINIMUM && !Values::HAS_ADDED);
    if (has_zero) offsets_[row] = fmaf(scale, -zero * sum, offsets_[row]);
    if (Values::HAS_ADDED) offsets_[row] = fmaf(added, sum, offsets_[row]);
  }

  static void multiply_group(float (&sums)[4], const Codes& own, int step, const uint32 (&x)[4]) {
#pragma unroll
    for (int i = 0; i < STEPS; ++i) {
      uint32 a[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) a[j] = Values::raw(own, 4 * (step + i) + j);
      mma_sync(bfloat16(), sums, a, x[2 * i], x[2 * i + 1]);
    }
  }

  uint8* const x_;
  GroupOfX* const groups_;
  float products_[2] = {}, offsets_[2] = {};
};

}  // namespace plait::kernels
