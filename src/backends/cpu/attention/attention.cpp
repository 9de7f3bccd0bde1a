// FlashAttention (Dao and others, 2022) with FlashAttention-2's loop order: a task keeps one tile
// of queries and streams tiles of keys through an online softmax. When there are few queries, the
// keys are split between tasks as in Flash-Decoding, and the task that ends last merges the splits.
//
// Tiles and splits depend only on the shapes and lengths, and splits are merged in their order, so
// results do not depend on the thread count.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <utility>

#include "backends/cpu/attention/attention_tiles.hpp"
#include "backends/cpu/runtime/backend.hpp"

namespace plait::detail::cpu {
namespace {

/// Each thread keeps scratch memory in proportion to the head size.
constexpr std::int64_t largest_head_size = 1024;
/// Keys are split until no task has more than this share of the work. A split has enough keys to
/// repay the cost of starting and merging it, unless that leaves only a few tasks.
constexpr std::int64_t enough_tasks = 64;
constexpr std::int64_t few_tasks = 16;
constexpr std::int64_t least_split_keys = 4 * tile_keys;

/// Accumulates softmax(Q Kᵀ) V for one tile of queries, a tile of keys at a time.
class OutputAccumulator {
 public:
  OutputAccumulator(const AttentionProblem& problem, QueryTile& tile, bool with_sinks,
                    Workspace& workspace)
      : problem_(problem),
        kernels_(problem.kernels),
        tile_(tile),
        size_(problem.v.size()),
        by_rows_(tile.is_few()),
        key_loops_(in_place_loops(problem.k, problem.operands.k.dtype)),
        value_loops_(in_place_loops(problem.v, problem.operands.v.dtype)),
        keys_(workspace.rows(problem.k.size())),
        values_(workspace.rows(size_)),
        scores_(workspace.columns()),
        kept_scores_(workspace.columns()),
        output_(workspace.rows(size_)),
        transposed_output_(workspace.columns()) {
    // The softmax starts with one term: the sink, or one that vanishes beside any other.
    std::ranges::fill(softmax_.row_max, -std::numeric_limits<float>::infinity());
    std::ranges::fill(softmax_.row_sum, 1.0F);
    for (std::int64_t i = 0; with_sinks && i < tile.count(); ++i)
      softmax_.row_max[i] = problem.operands.sinks->data<float>()[tile.head(i)];
  }

  /// Adds all of the keys. Afterwards the output has a row for each query, not yet normalized.
  void add(KeyRange keys) {
    // The rows of the current tile, and those of the next, which are prefetched.
    std::array<TileRows, 2> k;
    std::array<TileRows, 2> v;
    const auto locate = [&](std::size_t which, std::int64_t first) {
      tile_.locate(problem_.k, keys.tile(first), k[which]);
      tile_.locate(problem_.v, keys.tile(first), v[which]);
    };
    locate(0, keys.begin);
    // Nothing has prefetched the first tile, and a few queries would wait for it row by row.
    for (RowList rows : {problem_.k.list(k[0]), problem_.v.list(v[0])}) {
      while (by_rows_ && rows.count > 0) rows.prefetch_first();
    }
    std::size_t now = 0;
    for (std::int64_t key = keys.begin; key < keys.end; key += tile_keys, now = 1 - now) {
      locate(1 - now, key + tile_keys);
      if (!tile_.move_to(keys.tile(key))) continue;
      const ScoreTile scores{scores_.data, k[now].count, tile_.count()};
      score(k[now], scores, problem_.k.list(k[1 - now]));
      weigh(v[now], scores, problem_.v.list(v[1 - now]));
    }
    if (!has_output_) {
      std::fill_n(output_.data, tile_.count() * output_.step, 0.0F);
    } else if (!by_rows_) {
      kernels_.transpose(transposed_output_, size_, tile_.count(), output_);
    }
  }

  /// How many floats `save` writes for each query.
  static std::int64_t saved_size(const AttentionProblem& problem) { return problem.v.size() + 2; }

  void save(float* split) const {
    for (std::int64_t i = 0; i < tile_.count(); ++i, split += saved_size(problem_)) {
      std::copy_n(output_.row(i), size_, split);
      split[size_] = softmax_.row_max[i];
      split[size_ + 1] = softmax_.row_sum[i];
    }
  }

  /// Replaces this split's output with that of all the splits, which were saved `step` apart.
  void merge(const float* splits, std::int64_t count, std::int64_t step) {
    for (std::int64_t i = 0; i < tile_.count(); ++i, splits += saved_size(problem_)) {
      float row_max = splits[size_];
      for (std::int64_t j = 1; j < count; ++j)
        row_max = std::max(row_max, splits[j * step + size_]);
      float row_sum = 0;
      float* output = output_.row(i);
      std::fill_n(output, size_, 0.0F);
      for (const float* split = splits; split < splits + count * step; split += step) {
        const float weight = split[size_] == row_max ? 1 : std::exp(split[size_] - row_max);
        row_sum += weight * split[size_ + 1];
        for (std::int64_t j = 0; j < size_; ++j) output[j] += weight * split[j];
      }
      softmax_.row_max[i] = row_max;
      softmax_.row_sum[i] = row_sum;
    }
  }

  void finish(const HeadRows& results, const HeadRows& statistics) {
    const std::int64_t count = tile_.count();
    const float value_scale = tile_.value_scale();
    std::array<float, tile_queries> factors{};
    for (std::int64_t i = 0; i < count; ++i) {
      const float row_max = softmax_.row_max[i];
      const float row_sum = softmax_.row_sum[i];
      const bool is_empty = row_max == -std::numeric_limits<float>::infinity() && row_sum >= 0;
      if (is_empty) std::fill_n(output_.row(i), size_, 0.0F);
      factors[i] = is_empty ? 0 : value_scale / row_sum;
      const std::array pair{row_max, is_empty ? 1 : row_sum};
      statistics.store(pair.data(), tile_.query_row(statistics, i));
    }
    kernels_.scale_rows(output_, count, size_, factors.data());
    for (std::int64_t i = 0; i < count; ++i)
      results.store(output_.row(i), tile_.query_row(results, i));
  }

 private:
  /// The loops that read x where it is stored, if they suit it and the tile.
  std::optional<DecodingKernels> in_place_loops(const HeadRows& x, DType dtype) const {
    if (!tile_.suits_decoding(x) || !x.is_contiguous()) return std::nullopt;
    return decoding_kernels(dtype);
  }

  void score(const TileRows& k, ScoreTile scores, RowList ahead) {
    if (key_loops_) {
      key_loops_->score(problem_.k.list(k), tile_.scaled_queries(), scores, ahead);
    } else {
      tile_.multiply_keys(problem_.k.read(k, keys_), scores, ahead);
    }
    tile_.finish_scores(scores);
  }

  /// Turns the scores into weights, and adds the weighted values to the output.
  void weigh(const TileRows& rows, ScoreTile scores, RowList ahead) {
    const std::int64_t count = scores.queries;
    const bool is_in_place = value_loops_ && !tile_.may_hide();
    const MatrixView v =
        is_in_place ? MatrixView{} : problem_.v.read(rows, values_, by_rows_ ? kernels_.lanes : 1);
    const bool is_careful = tile_.may_hide() && !kernels_.is_finite(v, rows.count, size_);
    if (is_careful) std::copy_n(scores.data, rows.count * tile_queries, kept_scores_.data);
    const auto multiply = [&](const TileGemm& gemm, Weights weights) {
      is_careful ? multiply_visible(gemm, weights, kept_scores_.data) : tile_.multiply(gemm);
    };
    kernels_.advance_softmax(scores, softmax_);
    if (problem_.form.score.has_dropout) kernels_.scale_nonzero(scores, tile_.dropout_factors());
    const bool adds = std::exchange(has_output_, true);
    if (!by_rows_) {
      if (adds) kernels_.scale_columns(transposed_output_, size_, count, softmax_.correction);
      multiply({v.transposed(), scores, transposed_output_, size_, round_up(count, kernels_.lanes),
                rows.count, adds, ahead},
               Weights::b);
      return;
    }
    if (adds) kernels_.scale_rows(output_, count, size_, softmax_.correction);
    if (is_in_place)
      return value_loops_->weigh(problem_.v.list(rows), scores, output_, adds, ahead);
    multiply({MatrixView(scores).transposed(), v, output_, count, size_, rows.count, adds, ahead},
             Weights::a);
  }

  const AttentionProblem& problem_;
  const AttentionKernels& kernels_;
  QueryTile& tile_;
  std::int64_t size_;
  /// Whether the output's vectors run along its rows, and not across the queries.
  bool by_rows_;
  bool has_output_ = false;
  std::optional<DecodingKernels> key_loops_, value_loops_;
  ScratchMatrix keys_, values_, scores_, kept_scores_, output_, transposed_output_;
  OnlineSoftmax softmax_{};
};

/// The keys of one split. All splits but the last are whole tiles.
KeyRange split_of(KeyRange keys, std::int64_t split, std::int64_t splits) {
  const std::int64_t length = round_up(ceil_div(keys.size(), splits), tile_keys);
  return {std::min(keys.begin + split * length, keys.end),
          std::min(keys.begin + (split + 1) * length, keys.end)};
}

class AttentionForward {
 public:
  AttentionForward(const Attention& attention, Arrays inputs, Arrays outputs)
      : problem_(attention.form, inputs),
        results_(rows_of(*outputs[0])),
        statistics_(rows_of(*outputs[1])) {
    const std::int64_t split_keys = keys_in_split();
    Plan next{};
    for (const Sequence& sequence : problem_.sequences) {
      const std::int64_t tiles = problem_.kv_heads * problem_.tile_count(sequence);
      next.splits =
          std::max<std::int64_t>(ceil_div(problem_.keys_in_view(sequence), split_keys), 1);
      next.split_size = std::min(tile_queries, sequence.queries * problem_.gqa_group) *
                        OutputAccumulator::saved_size(problem_);
      plans_.push_back(next);
      next.first_task += tiles * next.splits;
      if (next.splits == 1) continue;
      next.first_counter += tiles;
      next.first_saved += tiles * next.splits * next.split_size;
    }
    tasks_ = next.first_task;
    if (next.first_counter == 0) return;
    finished_splits_ = std::vector<std::atomic<std::int64_t>>(next.first_counter);
    saved_ =
        Array::allocate(outputs[0]->runtime(), {next.first_saved}, float32, attention.function());
  }

  void run() {
    if (tasks_ > 0) problem_.run(tasks_, [&](std::int64_t task) { run_task(task); });
  }

 private:
  /// A sequence's tasks, and where their splits are counted and saved.
  struct Plan {
    std::int64_t first_task, splits;
    std::int64_t first_counter, first_saved, split_size;
  };

  HeadRows rows_of(const Array& output) const {
    return HeadRows(problem_.operands.by_heads(output.with_layout(output.entry(0))));
  }

  std::int64_t keys_in_split() const {
    std::int64_t work = 0;
    for (const Sequence& sequence : problem_.sequences)
      work += problem_.kv_heads * problem_.tile_count(sequence) * problem_.keys_in_view(sequence);
    const auto keys_for = [&](std::int64_t tasks) {
      return round_up(ceil_div(std::max<std::int64_t>(work, 1), tasks), tile_keys);
    };
    return std::max(std::min(least_split_keys, keys_for(few_tasks)), keys_for(enough_tasks));
  }

  void run_task(std::int64_t task) {
    const auto plan = std::ranges::upper_bound(plans_, task, {}, &Plan::first_task) - 1;
    const Sequence& sequence = problem_.sequences[plan - plans_.begin()];
    const std::int64_t tiles = problem_.tile_count(sequence);
    // Neighbouring tasks have the same split, since a page holds its keys for all the heads.
    const std::int64_t index = (task - plan->first_task) % (problem_.kv_heads * tiles);
    const std::int64_t split = (task - plan->first_task) / (problem_.kv_heads * tiles);
    Workspace workspace(problem_);
    // The last queries see the most keys, so they go first and the threads end together.
    QueryTile tile(problem_, sequence, index / tiles, tiles - 1 - index % tiles, workspace);
    OutputAccumulator accumulator(problem_, tile, problem_.operands.sinks != nullptr && split == 0,
                                  workspace);
    accumulator.add(split_of(tile.keys(), split, plan->splits));
    if (plan->splits > 1) {
      float* splits =
          saved_.data<float>() + plan->first_saved + index * plan->splits * plan->split_size;
      accumulator.save(splits + split * plan->split_size);
      if (++finished_splits_[plan->first_counter + index] < plan->splits) return;
      accumulator.merge(splits, plan->splits, plan->split_size);
    }
    accumulator.finish(results_, statistics_);
  }

  AttentionProblem problem_;
  HeadRows results_, statistics_;
  /// One for each sequence.
  std::vector<Plan> plans_;
  std::int64_t tasks_ = 0;
  /// For each tile of queries whose keys are split.
  std::vector<std::atomic<std::int64_t>> finished_splits_;
  Array saved_;
};

}  // namespace

KernelSupport CpuBackend::supports(const Attention& /*attention*/, Arrays inputs) {
  // The kernel splits the keys itself, since only it knows the sequences' lengths.
  return {.has_kernel =
              std::max(inputs[0]->shape.back(), inputs[2]->shape.back()) <= largest_head_size};
}

KernelSupport CpuBackend::supports(const AttentionGradient& gradient, Arrays inputs) {
  return supports(Attention(gradient.function(), gradient.form), inputs);
}

void CpuBackend::attention(const Attention& attention, Arrays inputs, Arrays outputs) {
  AttentionForward(attention, inputs, outputs).run();
}

}  // namespace plait::detail::cpu
