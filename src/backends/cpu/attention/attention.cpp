// FlashAttention (Dao and others, 2022) with FlashAttention-2's loop order: a task keeps one tile
// of queries and streams tiles of keys through an online softmax. When there are few queries, the
// keys are split between tasks as in Flash-Decoding, and each split gives its own output and
// softmax statistics to be merged afterwards.
//
// Tiles and splits depend only on the shapes, so results do not depend on the thread count.

#include <algorithm>
#include <limits>

#include "backends/cpu/attention/attention_tiles.hpp"
#include "backends/cpu/runtime/backend.hpp"

namespace plait::detail::cpu {
namespace {

/// Each thread keeps scratch memory in proportion to the head size.
constexpr std::int64_t largest_head_size = 1024;
/// The keys are split if there are fewer query tiles than `enough_tasks`. A split has enough keys
/// to repay the cost of merging it.
constexpr std::int64_t enough_tasks = 32;
constexpr std::int64_t least_split_keys = 1024;

/// Accumulates softmax(Q Kᵀ) V for one tile of queries, a tile of keys at a time.
class OutputAccumulator {
 public:
  OutputAccumulator(const AttentionProblem& problem, const QueryTile& tile, bool with_sinks,
                    Workspace& workspace)
      : problem_(problem),
        kernels_(problem.kernels),
        tile_(tile),
        size_(problem.v.size()),
        by_rows_(tile.count() <= kernels_.lanes / 2),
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

  void add(KeyRange keys, KeyRange next) {
    const auto read = [&](const HeadRows& x, ScratchMatrix buffer, std::int64_t unit) {
      return x.read(tile_.key_row(x, keys.begin), keys.size(), buffer, unit);
    };
    const auto ahead = [&](const HeadRows& x) {
      return x.rows_ahead(tile_.key_row(x, next.begin), next.size());
    };
    const std::int64_t count = tile_.count();
    const ScoreTile scores{scores_.data, keys.size(), count};
    tile_.score(keys, read(problem_.k, keys_, 1), scores, ahead(problem_.k));
    const MatrixView v = read(problem_.v, values_, by_rows_ ? kernels_.lanes : 1);
    const bool is_careful = tile_.may_hide(keys) && !kernels_.is_finite(v, keys.size(), size_);
    if (is_careful) std::copy_n(scores.data, keys.size() * tile_queries, kept_scores_.data);
    const auto multiply = [&](const TileGemm& gemm, Weights weights) {
      is_careful ? multiply_visible(gemm, weights, kept_scores_.data) : kernels_.multiply(gemm);
    };
    kernels_.advance_softmax(scores, softmax_);
    if (by_rows_) {
      if (has_output_) kernels_.scale_rows(output_, count, size_, softmax_.correction);
      multiply({MatrixView(scores).transposed(), v, output_, count, size_, keys.size(), has_output_,
                ahead(problem_.v)},
               Weights::a);
    } else {
      if (has_output_)
        kernels_.scale_columns(transposed_output_, size_, count, softmax_.correction);
      multiply({v.transposed(), scores, transposed_output_, size_, round_up(count, kernels_.lanes),
                keys.size(), has_output_, ahead(problem_.v)},
               Weights::b);
    }
    has_output_ = true;
  }

  void finish(const HeadRows& results, const HeadRows& statistics) {
    const std::int64_t count = tile_.count();
    if (has_output_ && !by_rows_) kernels_.transpose(transposed_output_, size_, count, output_);
    std::array<float, tile_queries> factors{};
    for (std::int64_t i = 0; i < count; ++i) {
      const float row_sum = softmax_.row_sum[i];
      if (has_output_ && row_sum != 0) {
        factors[i] = 1 / row_sum;
      } else {
        std::fill_n(output_.row(i), size_, 0.0F);
      }
      const std::array pair{softmax_.row_max[i], row_sum == 0 ? 1 : row_sum};
      statistics.store(pair.data(), tile_.query_row(statistics, i));
    }
    kernels_.scale_rows(output_, count, size_, factors.data());
    for (std::int64_t i = 0; i < count; ++i)
      results.store(output_.row(i), tile_.query_row(results, i));
  }

 private:
  const AttentionProblem& problem_;
  const AttentionKernels& kernels_;
  const QueryTile& tile_;
  std::int64_t size_;
  /// Whether vectors run along the head dimension, because there are too few queries to fill one.
  bool by_rows_;
  bool has_output_ = false;
  ScratchMatrix keys_, values_, scores_, kept_scores_, output_, transposed_output_;
  OnlineSoftmax softmax_{};
};

/// The keys of one split. All splits but the last are whole tiles.
KeyRange split_of(KeyRange keys, std::int64_t split, std::int64_t splits) {
  const std::int64_t length = round_up(ceil_div(keys.size(), splits), tile_keys);
  return {std::min(keys.begin + split * length, keys.end),
          std::min(keys.begin + (split + 1) * length, keys.end)};
}

std::vector<HeadRows> splits_of(const Array& output, const AttentionOperands& operands) {
  std::vector<HeadRows> splits;
  splits.reserve(output.shape[0]);
  for (std::int64_t i = 0; i < output.shape[0]; ++i)
    splits.emplace_back(operands.by_heads(output.with_layout(output.entry(i))));
  return splits;
}

}  // namespace

KernelSupport CpuBackend::supports(const Attention& attention, Arrays inputs) {
  const AttentionForm& form = attention.form;
  const AttentionOperands given(form, inputs);
  if (!given.is_plain(form)) return {};
  const Shape& q = given.q.shape;
  const Shape& v = given.v.shape;
  if (std::max(q[3], v[3]) > largest_head_size) return {};
  const std::int64_t packed =
      form.is_packed ? std::max<std::int64_t>(given.key_starts->count() - 1, 1) : 1;
  const std::int64_t tiles = std::max(packed, ceil_div(q[1] / v[1] * q[2], tile_queries));
  const std::int64_t keys = form.window > 0 ? form.window : v[2] / packed;
  const std::int64_t splits =
      std::min(ceil_div(enough_tasks, v[0] * v[1] * tiles), keys / least_split_keys);
  return {.has_kernel = true, .splits = std::max(static_cast<int>(splits), 1)};
}

KernelSupport CpuBackend::supports(const AttentionGradient& gradient, Arrays inputs) {
  return {.has_kernel = supports(Attention(gradient.function(), gradient.form), inputs).has_kernel};
}

void CpuBackend::attention(const Attention& attention, Arrays inputs, Arrays outputs) {
  const AttentionProblem problem(attention.form, inputs);
  const std::vector<HeadRows> results = splits_of(*outputs[0], problem.operands);
  const std::vector<HeadRows> statistics = splits_of(*outputs[1], problem.operands);
  const std::int64_t splits = attention.splits;
  std::vector<std::int64_t> first_tasks{0};
  for (const Sequence& sequence : problem.sequences) {
    first_tasks.push_back(first_tasks.back() +
                          problem.kv_heads * problem.tile_count(sequence) * splits);
  }
  if (first_tasks.back() == 0) return;
  problem.run(first_tasks.back(), [&](std::int64_t task) {
    const auto found = std::ranges::upper_bound(first_tasks, task) - 1;
    const Sequence& sequence = problem.sequences[found - first_tasks.begin()];
    const std::int64_t tiles = problem.tile_count(sequence);
    const std::int64_t index = (task - *found) / splits;
    const std::int64_t split = (task - *found) % splits;
    Workspace workspace(problem);
    // The last queries see the most keys, so they go first and the threads end together.
    const QueryTile tile(problem, sequence, index / tiles, tiles - 1 - index % tiles, workspace);
    OutputAccumulator accumulator(problem, tile, problem.operands.sinks != nullptr && split == 0,
                                  workspace);
    const KeyRange keys = split_of(tile.keys(), split, splits);
    for (std::int64_t key = keys.begin; key < keys.end; key += tile_keys)
      accumulator.add(keys.tile(key), keys.tile(key + tile_keys));
    accumulator.finish(results[split], statistics[split]);
  });
}

}  // namespace plait::detail::cpu
