// The online softmax (Milakov and Gimelshein, 2018) over one work tile of `forward.cuh`.

#pragma once

#include "backends/cuda/attention/result_row.cuh"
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
    if (Config::IS_PAGED && sequence.queries <= params.most_decoded_queries) rows = 0;
    split = at.split;
    first_key = begin_key(params);
    if (Config::IS_PAGED) first_key -= first_key % SMALLEST_PAGE;
    const int keys =
        sequence.end_key(params, (first_row + rows - 1) / packed_heads(params)) - first_key;
    const int all_tiles = (max(keys, 0) + tile_keys - 1) / tile_keys;
    const int per_split = (all_tiles + params.splits - 1) / params.splits;
    first_key += split * per_split * tile_keys;
    key_tiles = min(per_split, all_tiles - split * per_split);
  }

  // The first key that any of the rows sees.
  int begin_key(const AttentionParams& params) const {
    return sequence.begin_key(params, first_row / packed_heads(params));
  }
  int kv_head(const AttentionParams& params) const { return first_head / params.group_size; }

  Sequence<Config> sequence;
  int first_head, first_row, split, first_key, key_tiles;
  // A work tile of no rows tells the consumers to stop.
  int rows;
};

// The state of a thread's two rows, which `half` numbers. Four neighbouring threads share a row.
template <class Config>
class OnlineSoftmax {
  using WorkTile = ForwardWorkTile<Config>;
  static constexpr int KEYS = Config::TILE_KEYS, VALUE_DIM = Config::VALUE_DIM;

 public:
  OnlineSoftmax(const AttentionParams& params, const WorkTile& work)
      : params_(params), work_(work), scale_(score_scale<Config>(params, work.kv_head(params))) {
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
                                            : new_max * (scale_ * LOG2_E);
      correction_[half] =
          new_max == row_max_[half] ? 1 : shifted_exp<Config>(row_max_[half], shifts[half], scale_);
      row_max_[half] = new_max;
      row_sum_[half] *= correction_[half];
    }
#pragma unroll
    for (int i = 0; i < KEYS / 2; ++i) {
      scores[i] = shifted_exp<Config>(scores[i], shifts[i / 2 % 2], scale_);
      row_sum_[i / 2 % 2] += scores[i];
    }
    if constexpr (Config::HAS_DROPOUT) drop_out(scores, first_key);
  }

  // Whether the last `update` raised the max of any of the warp's rows.
  bool needs_rescale() const { return __any_sync(~0U, correction_[0] != 1 || correction_[1] != 1); }

  // Makes the output so far relative to the new row max.
  void rescale(float (&acc)[VALUE_DIM / 2]) const {
#pragma unroll
    for (int i = 0; i < VALUE_DIM / 2; ++i) acc[i] *= correction_[i / 2 % 2];
  }

  // Adds the attention sink to the denominator, and stores the normalized output and the
  // statistics.
  void store(const float (&acc)[VALUE_DIM / 2]) const {
    const float scale = value_scale<Config>(params_, work_.kv_head(params_));
    // Both rows are located before either is stored, so that they share most of that work.
    const ResultRow<Config> results[] = {result_row(row(0)), result_row(row(1))};
    const float sinks[] = {results[0].sink(), results[1].sink()};
    typename Config::Result* const data[] = {results[0].data(), results[1].data()};
    SoftmaxStatistics* const stored[] = {results[0].statistics(), results[1].statistics()};
    const int rows = work_.rows;
    bool is_suspect[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float sum = row_sum_[half];
      for (int distance = 1; distance < 4; distance *= 2)
        sum += __shfl_xor_sync(~0U, sum, distance);
      const float keys_max = Config::IS_PRESCALED ? row_max_[half] : row_max_[half] * scale_;
      SoftmaxStatistics statistics{keys_max, sum};
      const float correction = add_sink(statistics, sinks[half]);
      const bool exists = row(half) < rows;
      store_row<Config>(exists ? data[half] : nullptr, params_.outputs[0].columns, acc, half,
                        normalized(correction * scale, statistics.sum));
      if (exists && threadIdx.x % 4 == 0) store_statistics(stored[half], statistics);
      is_suspect[half] =
          exists && (may_be_non_finite(acc, half) || needs_exact_shift<Config>(keys_max));
    }
    for_each_flagged_row(is_suspect, [&](int number) {
      result_row(first_row() + number)
          .redo(work_.first_key, work_.first_key + work_.key_tiles * KEYS, 0, VALUE_DIM);
    });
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

  ResultRow<Config> result_row(int row) const {
    return {params_, work_.sequence, head_of(row), query_of(row), work_.split};
  }

  // Makes the products final scores. A padding mask mostly leaves nothing to do within its span.
  template <bool AppliesMask>
  void prescale(float (&scores)[KEYS / 2], int first_key) const {
#pragma unroll
    for (int i = 0; i < KEYS / 2; ++i) {
      scores[i] =
          final_score<AppliesMask>(params_, work_.sequence, scores[i] * scale_, head(i / 2 % 2),
                                   query(i / 2 % 2), first_key + accumulator_column(i))
              .value;
    }
  }

  void drop_out(float (&weights)[KEYS / 2], int first_key) const {
#pragma unroll
    for (int i = 0; i < KEYS / 2; ++i) {
      weights[i] *= final_score<false>(params_, work_.sequence, 0, head(i / 2 % 2),
                                       query(i / 2 % 2), first_key + accumulator_column(i))
                        .dropout;
    }
  }

  void mask(float (&scores)[KEYS / 2], int first_key) const {
    if (Config::HAS_MASK && (!Config::MASKS_KEYS || __any_sync(~0U, work_.sequence.needs_mask()))) {
      prescale<true>(scores, first_key);
    } else if (Config::IS_PRESCALED) {
      prescale<false>(scores, first_key);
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
  const float scale_;
  int begin_key_[2], end_key_[2];
  // The sums cover only this thread's columns until `store`.
  float row_max_[2] = {-infinity(), -infinity()}, row_sum_[2] = {}, correction_[2];
};

}  // namespace plait::kernels
