// How a row of the forward pass ends: its sink, where it is stored, and its slow path.

#pragma once

#include "backends/cuda/attention/careful_rows.cuh"

namespace plait::kernels {

// exp(max - new_max), where both may be -infinity.
inline float rebasing_factor(float max, float new_max) {
  return exp2_approx((max - (new_max == -infinity() ? 0 : new_max)) * LOG2_E);
}

// Adds an attention sink to a row's denominator. The factor returned makes the weights so far
// relative to the new row max.
inline float add_sink(SoftmaxStatistics& row, float sink) {
  const float new_max = fmaxf(row.max, sink);
  const float correction = rebasing_factor(row.max, new_max);
  row = {new_max, fmaf(row.sum, correction, rebasing_factor(sink, new_max))};
  return correction;
}

// A row that sees no key gives zeros, and a sum of 1.
inline float normalized(float x, float row_sum) {
  return row_sum == 0 ? 0 : __fdividef(x, row_sum);
}
inline void store_statistics(SoftmaxStatistics* to, SoftmaxStatistics row) {
  *to = {row.max, row.sum == 0 ? 1 : row.sum};
}

// One query of one head, over one split of the keys.
template <class Config>
struct ResultRow {
  float sink() const {
    return params.sinks != nullptr && split == 0 ? params.sinks[head] : -infinity();
  }
  int64 index_in(const AttentionOutput& layout) const {
    return split * params.split_stride +
           layout.row_index(sequence.batch, head, sequence.first_query + query);
  }
  auto* data() const {
    return params.outputs[0].row<typename Config::Result>(index_in(params.outputs[0]));
  }
  SoftmaxStatistics* statistics() const {
    return params.statistics + index_in(params.statistics_layout);
  }

  // The whole warp computes the row again over the split's keys, and stores `width` columns of it.
  // The statistics go with the first column. See `careful_rows.cuh`.
  void redo(int first_key, int end_key, int first_column, int width) const {
    CarefulPair<Config> pair{params, sequence, head, query};
    const int end = min(sequence.end_key(params, query), end_key);
    WarpRow<Config> acc;
    float row_max = sink();
    float sum = rebasing_factor(row_max, row_max);
    pair.key = max(sequence.begin_key(params, query), first_key);
    // The votes tell the compiler that the warp stays converged, without which the main loop could
    // not use uniform registers.
#pragma unroll 1
    for (; __all_sync(~0U, pair.key < end && sum == sum); ++pair.key) {
      const Score score = pair.score();
      if (__all_sync(~0U, score.value == -infinity())) continue;
      const float new_max = fmaxf(row_max, score.value);
      const float correction = exp2_approx((row_max - new_max) * LOG2_E);
      const float weight = exp2_approx((score.value - new_max) * LOG2_E);
      acc.add(weight * score.dropout, pair.value_row(), correction);
      sum = fma(sum, correction, weight);
      row_max = new_max;
    }
    const AttentionOutput& output = params.outputs[0];
    acc.store(output, index_in(output),
              normalized(value_scale<Config>(params, pair.kv_head()), sum), first_column, width);
    if (threadIdx.x % 32 == 0 && first_column == 0) store_statistics(statistics(), {row_max, sum});
  }

  const AttentionParams& params;
  const Sequence<Config>& sequence;
  int head, query, split;
};

}  // namespace plait::kernels
