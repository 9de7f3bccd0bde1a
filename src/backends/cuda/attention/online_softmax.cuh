// The online softmax (Milakov and Gimelshein, 2018) over one work tile of `forward.cuh`.

#pragma once

#include "backends/cuda/attention/careful_rows.cuh"
#include "backends/cuda/attention/store.cuh"
#include "backends/cuda/attention/tile_scheduler.cuh"

namespace plait::kernels {

// ROWS rows of queries, and the range of keys that one split of them attends to.
template <class Config>
struct ForwardWorkTile {
  static constexpr int ROWS = 64 * Config::WARPGROUPS;

  static int packed_heads(const AttentionParams& params) {
    return Config::PACKS_GQA ? params.packed_heads : 1;
  }

  ForwardWorkTile() = default;
  ForwardWorkTile(const AttentionParams& params, int number) {
    constexpr int tile_keys = Config::TILE_KEYS;
    const TileCoordinate<Config> at(
        params, number, true, {params.query_starts, params.q.rows, packed_heads(params), ROWS});
    sequence = Sequence<Config>(params, at.sequence);
    first_head = at.head_group * packed_heads(params);
    first_row = at.tile * ROWS;
    rows = min(ROWS, sequence.queries * packed_heads(params) - first_row);
    split = at.split;
    first_key = sequence.begin_key(params, first_row / packed_heads(params));
    const int keys =
        sequence.end_key(params, (first_row + rows - 1) / packed_heads(params)) - first_key;
    const int all_tiles = (max(keys, 0) + tile_keys - 1) / tile_keys;
    const int per_split = (all_tiles + params.splits - 1) / params.splits;
    first_key += split * per_split * tile_keys;
    key_tiles = min(per_split, all_tiles - split * per_split);
  }

  Sequence<Config> sequence;
  int first_head, first_row, split, first_key, key_tiles;
  // A work tile of no rows tells the consumers to stop.
  int rows;
};

// The state of a thread's two rows, which `half` numbers. Four neighbouring threads share a row.
template <class Config>
class OnlineSoftmax {
  using WorkTile = ForwardWorkTile<Config>;
  static constexpr int KEYS = Config::TILE_KEYS;

 public:
  OnlineSoftmax(const AttentionParams& params, const WorkTile& work)
      : params_(params), work_(work) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      begin_key_[half] = work.sequence.begin_key(params, query(half));
      end_key_[half] = work.sequence.end_key(params, query(half));
    }
  }

  // Turns a tile of scores into weights relative to the new row max.
  void update(float (&scores)[KEYS / 2], int first_key) {
    mask(scores, first_key);
    float shifts[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float pair[] = {row_max_[half], row_max_[half]};
#pragma unroll
      for (int i = 0; i < KEYS / 4; ++i)
        pair[i % 2] = fmaxf(pair[i % 2], scores[i / 2 * 4 + 2 * half + i % 2]);
      float new_max = fmaxf(pair[0], pair[1]);
      for (int distance = 1; distance < 4; distance *= 2)
        new_max = fmaxf(new_max, __shfl_xor_sync(~0U, new_max, distance));
      shifts[half] = new_max == -infinity() ? 0
                     : Config::IS_PRESCALED ? new_max
                                            : new_max * (params_.scale * LOG2_E);
      correction_[half] = new_max == row_max_[half]
                              ? 1
                              : shifted_exp<Config>(row_max_[half], shifts[half], params_.scale);
      row_max_[half] = new_max;
      row_sum_[half] *= correction_[half];
    }
#pragma unroll
    for (int i = 0; i < KEYS / 2; ++i) {
      scores[i] = shifted_exp<Config>(scores[i], shifts[i / 2 % 2], params_.scale);
      row_sum_[i / 2 % 2] += scores[i];
    }
  }

  // Whether the last `update` raised the max of any of the warp's rows.
  bool needs_rescale() const { return __any_sync(~0U, correction_[0] != 1 || correction_[1] != 1); }

  // Makes the output so far relative to the new row max.
  void rescale(float (&acc)[Config::HEAD_DIM / 2]) const {
#pragma unroll
    for (int i = 0; i < Config::HEAD_DIM / 2; ++i) acc[i] *= correction_[i / 2 % 2];
  }

  // Adds the attention sink to the denominator, and stores the normalized output and the
  // statistics.
  void store(const float (&acc)[Config::HEAD_DIM / 2]) const {
    bool is_suspect[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float sum = row_sum_[half];
      for (int distance = 1; distance < 4; distance *= 2)
        sum += __shfl_xor_sync(~0U, sum, distance);
      const float keys_max = Config::IS_PRESCALED ? row_max_[half] : row_max_[half] * params_.scale;
      const float sink = sink_of(row(half));
      const float row_max = fmaxf(keys_max, sink);
      const float shift = row_max == -infinity() ? 0 : row_max;
      const float correction = exp2_approx((keys_max - shift) * LOG2_E);
      sum = fma(sum, correction, exp2_approx((sink - shift) * LOG2_E));
      const AttentionOutput& output = params_.outputs[0];
      const bool exists = row(half) < work_.rows;
      store_row<Config>(
          exists ? output.row<typename Config::Result>(index_in(output, row(half))) : nullptr,
          output.columns, acc, half, sum == 0 ? 0 : __fdividef(correction, sum));
      if (exists && threadIdx.x % 4 == 0) store_statistics(row(half), row_max, sum);
      is_suspect[half] =
          exists && (may_be_non_finite(acc, half) || needs_exact_shift<Config>(keys_max));
    }
    for_each_flagged_row(is_suspect, [&](int number) { redo(first_row() + number); });
  }

 private:
  static int first_row() { return threadIdx.x / WARPGROUP_THREADS * 64; }
  static int row(int half) { return first_row() + accumulator_row(2 * half); }
  int query_of(int row) const {
    return uint32(work_.first_row + row) / WorkTile::packed_heads(params_);
  }
  int head_of(int row) const {
    return work_.first_head + uint32(work_.first_row + row) % WorkTile::packed_heads(params_);
  }
  int query(int half) const { return query_of(row(half)); }
  int head(int half) const { return head_of(row(half)); }

  float sink_of(int row) const {
    return params_.sinks != nullptr && work_.split == 0 ? params_.sinks[head_of(row)] : -infinity();
  }
  int64 index_in(const AttentionOutput& layout, int row) const {
    return work_.split * params_.split_stride +
           layout.row_index(work_.sequence.batch, head_of(row),
                            work_.sequence.first_query + query_of(row));
  }
  void store_statistics(int row, float row_max, float sum) const {
    params_.statistics[index_in(params_.statistics_layout, row)] = {row_max, sum == 0 ? 1 : sum};
  }

  // See `careful_rows.cuh`.
  void redo(int row) const {
    const Sequence<Config>& sequence = work_.sequence;
    CarefulPair<Config> pair{params_, sequence, head_of(row), query_of(row)};
    const int end =
        min(sequence.end_key(params_, pair.query), work_.first_key + work_.key_tiles * KEYS);
    WarpRow<Config> acc;
    float row_max = sink_of(row);
    float sum = row_max == -infinity() ? 0 : exp2_approx(row_max - row_max);
    pair.key = max(sequence.begin_key(params_, pair.query), work_.first_key);
    // The votes tell the compiler that the warp stays converged, without which the main loop could
    // not use uniform registers.
#pragma unroll 1
    for (; __all_sync(~0U, pair.key < end && sum == sum); ++pair.key) {
      const float score = pair.score();
      if (__all_sync(~0U, score == -infinity())) continue;
      const float new_max = fmaxf(row_max, score);
      const float correction = exp2_approx((row_max - new_max) * LOG2_E);
      const float weight = exp2_approx((score - new_max) * LOG2_E);
      acc.add(weight, pair.of_key(params_.v), correction);
      sum = fma(sum, correction, weight);
      row_max = new_max;
    }
    const AttentionOutput& output = params_.outputs[0];
    acc.store(output, index_in(output, row), sum == 0 ? 0 : __fdividef(1, sum), 0,
              Config::HEAD_DIM);
    if (threadIdx.x % 32 == 0) store_statistics(row, row_max, sum);
  }

  void mask(float (&scores)[KEYS / 2], int first_key) const {
    if constexpr (Config::IS_PRESCALED) {
#pragma unroll
      for (int i = 0; i < KEYS / 2; ++i) {
        scores[i] = prescale(params_, work_.sequence, scores[i], head(i / 2 % 2), query(i / 2 % 2),
                             first_key + accumulator_column(i));
      }
    }
    // Most tiles lie wholly within the visible keys, and skip both loops.
    const int own_key = first_key + accumulator_column(0);
    if (__any_sync(~0U, first_key < max(begin_key_[0], begin_key_[1]))) {
#pragma unroll
      for (int i = 0; i < KEYS / 2; ++i)
        scores[i] = i / 4 * 8 + i % 2 < begin_key_[i / 2 % 2] - own_key ? -infinity() : scores[i];
    }
    if (__any_sync(~0U, first_key + KEYS > min(end_key_[0], end_key_[1]))) {
#pragma unroll
      for (int i = 0; i < KEYS / 2; ++i)
        scores[i] = i / 4 * 8 + i % 2 < end_key_[i / 2 % 2] - own_key ? scores[i] : -infinity();
    }
  }

  const AttentionParams& params_;
  const WorkTile& work_;
  int begin_key_[2], end_key_[2];
  // The sums cover only this thread's columns until `store`.
  float row_max_[2] = {-infinity(), -infinity()}, row_sum_[2] = {}, correction_[2];
};

}  // namespace plait::kernels
