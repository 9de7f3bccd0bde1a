// The slow path of both passes, on which a warp computes one row of a result again, a pair of a
// query and a key at a time. It serves the rare rows that the tensor cores get wrong:
// - those that are not finite, since a weight of zero does not hide a NaN or an infinity;
// - those for which `needs_exact_shift` holds.
//
// It reads only global memory and has no barriers, so a warp can take it alone. The whole warp must
// call each function. `Config` has Element, Key, Value, Result, HEAD_DIM and VALUE_DIM, and what
// `scores.cuh` lists.

#pragma once

#include "backends/cuda/attention/scores.cuh"
#include "backends/cuda/mma/warpgroup.cuh"

namespace plait::kernels {

// Whether this thread's accumulators in one of its two rows may hold a NaN or an infinity.
// Multiplying them in pairs halves the work, and an overflow only costs time.
template <int Count>
inline bool may_be_non_finite(const float (&acc)[Count], int half) {
  float sum = 0;
#pragma unroll
  for (int i = 2 * half; i < Count; i += 4) sum = fmaf(acc[i], acc[i + 1], sum);
  return !(fabsf(sum) < infinity());
}

// Calls `redo(row)` for each of the warp's rows in its warpgroup's tile that some thread flags.
// What it stores replaces what the warp has stored before.
template <class Redo>
inline void for_each_flagged_row(const bool (&flags)[2], const Redo& redo) {
  if (!__any_sync(~0U, flags[0] || flags[1])) return;
  __syncwarp();
#pragma unroll 1
  for (int i = 0; i < 16; ++i) {
    if (__any_sync(~0U, threadIdx.x % 32 / 4 == i % 8 && (i < 8 ? flags[0] : flags[1])))
      redo(int(threadIdx.x / 32 % 4 * 16 + i));
  }
}

// One row of an operand or a result, of which each lane has every 32nd column.
template <class Config>
class WarpRow {
 public:
  WarpRow() = default;
  template <class Stored>
  WarpRow(const Stored* row, int columns) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) values_[i] = column(i) < columns ? decode(row[column(i)]) : 0;
  }

  // Every lane gets the same bits, whichever of the two rows is `other`.
  float dot(const WarpRow& other) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) sum = fmaf(values_[i], other.values_[i], sum);
    for (int distance = 1; distance < 32; distance *= 2) sum += __shfl_xor_sync(~0U, sum, distance);
    return sum;
  }

  // Multiplies the row by `kept`, and adds `weight` times the other.
  void add(float weight, const WarpRow& other, float kept = 1) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) values_[i] = fmaf(weight, other.values_[i], values_[i] * kept);
  }

  // Whether no further term could change the row, which keeps a diverged model from being slow.
  bool is_all_nan(const AttentionOutput& output) const {
    bool has_number = false;
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
      has_number |= column(i) < output.columns && values_[i] == values_[i];
    return !__any_sync(~0U, has_number);
  }

  // Stores `width` columns from `first` on, times `scale`.
  void store(const AttentionOutput& output, int64 index, float scale, int first, int width) const {
    using Result = typename Config::Result;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      if (column(i) >= first && column(i) < first + width && column(i) < output.columns)
        output.row<Result>(index)[column(i)] = encode<Result>(values_[i] * scale);
    }
  }

 private:
  static constexpr int COUNT =
      (Config::HEAD_DIM > Config::VALUE_DIM ? Config::HEAD_DIM : Config::VALUE_DIM) / 32;
  static int column(int i) { return 32 * i + threadIdx.x % 32; }

  float values_[COUNT] = {};
};

// A query and a key that position lets it see, both counted from the start of their sequence.
template <class Config>
struct CarefulPair {
  using Row = WarpRow<Config>;

  Row of_query(const GlobalTensor& x) const {
    return Row(x.row<typename Config::Element>(sequence.batch, head, sequence.first_query + query),
               x.columns);
  }
  template <class Stored>
  Row of_key(const GlobalTensor& x) const {
    const int page = checked_page<Config>(params, page_entry<Config>(params, sequence.number, key));
    return Row(sequence.template key_row<Stored>(x, page, kv_head(), key), x.columns);
  }
  Row key_row() const { return of_key<typename Config::Key>(params.k); }
  Row value_row() const { return of_key<typename Config::Value>(params.v); }
  int kv_head() const { return head / params.group_size; }

  Score score() const {
    const float scaled = of_query(params.q).dot(key_row()) * score_scale<Config>(params, kv_head());
    return final_score(params, sequence, scaled, head, query, key);
  }

  // The softmax's weight P, in the backward pass.
  float probability(float score) const {
    const SoftmaxStatistics row = params.statistics[params.statistics_layout.row_index(
        sequence.batch, head, sequence.first_query + query)];
    // The tensor cores may have rounded the max below this score. A NaN is in the sum too.
    return __fdividef(exp2_approx(fminf(score - row.max, 0) * LOG2_E), row.sum);
  }

  float score_gradient(const Score& score, float probability) const {
    const Row cotangent = of_query(params.cotangent);
    return score.gradient(probability, cotangent.dot(value_row()),
                          cotangent.dot(of_query(params.result)));
  }

  const AttentionParams& params;
  const Sequence<Config>& sequence;
  int head, query, key;
};

}  // namespace plait::kernels
