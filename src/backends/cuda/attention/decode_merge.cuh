// Merges the partial results of a head's parts in `decode.cuh`, straight from the shared memory of
// the cluster's blocks (distributed shared memory).

#pragma once

#include "backends/cuda/attention/decode_work.cuh"

namespace plait::kernels {

// One row over one part's keys, not yet divided by its sum. The padding spreads rows over the
// banks.
template <class Config>
struct PartialRow {
  float values[Config::VALUE_DIM];
  SoftmaxStatistics statistics;
  float padding[2];
};

template <class Config>
class DecodeMerge {
  using At = DecodeCoordinate<Config>;
  static constexpr int PARTS = At::PARTS, VALUE_DIM = Config::VALUE_DIM;
  static_assert(PARTS <= 32, "a lane reads each part's statistics");
  // Up to four warps share a row, each with a band of its columns.
  static constexpr int COUNT = (VALUE_DIM + 127) / 128, WIDTH = 32 * COUNT;
  static constexpr int BANDS = (VALUE_DIM + WIDTH - 1) / WIDTH;

 public:
  // Each slice has its `PartialRow`s at the start of its shared memory.
  DecodeMerge(const DecodeWork<Config>& work, uint8* shared) : work_(work), shared_(shared) {}

  // All warps of the cluster call this, between two barriers.
  void run() const {
    constexpr int warps = Config::CLUSTER_SIZE * Config::SLICES * Config::ROW_WARPS;
#pragma unroll 1
    for (uint32 i = work_.at.warp * Config::CLUSTER_SIZE + work_.at.rank; i < work_.rows * BANDS;
         i += warps) {
      merge(i / BANDS, i % BANDS * WIDTH);
    }
  }

 private:
  // What another part has where this block's first slice has `x`.
  template <class T>
  static T of_part(const T& x, uint32 part) {
    const auto* there = reinterpret_cast<const uint8*>(&x);
    if constexpr (Config::CLUSTER_SIZE > 1)
      asm("mapa.u64 %0, %0, %1;" : "+l"(there) : "r"(part / Config::SLICES));
    return *reinterpret_cast<const T*>(there + part % Config::SLICES * At::SLICE_BYTES);
  }

  void merge(int row, int first_column) const {
    const int column = first_column + threadIdx.x % 32;
    const auto& partial = reinterpret_cast<PartialRow<Config>*>(shared_)[row];
    const SoftmaxStatistics own = of_part(partial.statistics, threadIdx.x % PARTS);
    float values[PARTS][COUNT];
#pragma unroll
    for (int i = 0; i < PARTS * COUNT; ++i) {
      values[i / COUNT][i % COUNT] =
          of_part(partial.values[min(column + i % COUNT * 32, VALUE_DIM - 1)], i / COUNT);
    }
    const ResultRow<Config> result = work_.result_row(row);
    auto* const stored = result.data() + column;
    float row_max = own.max;
#pragma unroll
    for (int distance = 1; distance < PARTS; distance *= 2)
      row_max = fmaxf(row_max, __shfl_xor_sync(~0U, row_max, distance));
    const float own_weight = rebasing_factor(own.max, row_max);
    float sum = own.sum * own_weight, totals[COUNT] = {};
#pragma unroll
    for (int distance = 1; distance < PARTS; distance *= 2)
      sum += __shfl_xor_sync(~0U, sum, distance);
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      const float weight = __shfl_sync(~0U, own_weight, part);
#pragma unroll
      for (int i = 0; i < COUNT; ++i) totals[i] = fmaf(weight, values[part][i], totals[i]);
    }

    bool is_suspect = false;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      if (column + 32 * i >= work_.params.outputs[0].columns) continue;
      stored[32 * i] = encode<typename Config::Result>(normalized(totals[i], sum));
      is_suspect |= !(fabsf(totals[i]) < infinity());
    }
    if (column == 0) store_statistics(result.statistics(), {row_max, sum});
    if (__any_sync(~0U, is_suspect))
      result.redo(work_.first_key, work_.end_key, first_column, WIDTH);
  }

  const DecodeWork<Config>& work_;
  uint8* shared_;
};

}  // namespace plait::kernels
