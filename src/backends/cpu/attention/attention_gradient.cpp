// FlashAttention's backward pass, which recomputes each tile's probabilities from the saved
// row max and row sum.
//
// A task has one K/V head of one sequence, and an interleaved *split* of its query tiles. Each
// split has its own accumulators for dK and dV, so no atomics are needed. The number of splits
// depends only on the shapes, so results do not depend on the thread count.

#include <algorithm>
#include <cmath>

#include "backends/cpu/attention/attention_tiles.hpp"
#include "backends/cpu/runtime/backend.hpp"

namespace plait::detail::cpu {
namespace {

constexpr std::int64_t enough_gradient_tasks = 64;
/// With this many tiles, clearing and adding up a split's accumulators is a small part of its work.
constexpr std::int64_t least_split_tiles = 16;

std::int64_t count_splits(const AttentionProblem& problem) {
  const std::int64_t sequences = std::max<std::int64_t>(std::ssize(problem.sequences), 1);
  const std::int64_t pairs =
      problem.operands.q.shape[0] * problem.operands.q.shape[2] * problem.gqa_group;
  const std::int64_t splits = std::min({
      ceil_div(enough_gradient_tasks, sequences * problem.kv_heads),
      pairs / sequences / (tile_queries * least_split_tiles),
      4 * problem.gqa_group,  // The accumulators stay within a few times the size of q.
  });
  return std::max<std::int64_t>(splits, 1);
}

class Backward {
 public:
  Backward(const AttentionGradient& gradient, Arrays inputs, Arrays outputs)
      : problem_(gradient.form, inputs),
        kernels_(problem_.kernels),
        results_(rows_of(problem_.operands.result)),
        cotangents_(rows_of(problem_.operands.cotangent)),
        statistics_(rows_of(problem_.operands.statistics)),
        dq_(rows_of(outputs[0])),
        dk_(rows_of(outputs[1])),
        dv_(rows_of(outputs[2])),
        splits_(count_splits(problem_)),
        accumulators_(Array::allocate(outputs[0]->runtime(), accumulators_shape(), float32,
                                      gradient.function())) {}

  void run() const {
    const std::int64_t heads = std::ssize(problem_.sequences) * problem_.kv_heads;
    if (heads == 0) return;
    const auto for_each_split = [&](const auto& body) {
      problem_.run(heads * splits_, [&](std::int64_t task) {
        const std::int64_t head = task / splits_;
        body(Split{problem_.sequences[head / problem_.kv_heads], head % problem_.kv_heads,
                   task % splits_});
      });
    };
    for_each_split([&](const Split& split) {
      accumulate(split);
      if (splits_ == 1) store_dk_dv(split);  // They are still in the cache.
    });
    if (splits_ > 1) for_each_split([&](const Split& split) { store_dk_dv(split); });
  }

 private:
  struct Split {
    const Sequence& sequence;
    std::int64_t kv_head;
    std::int64_t index;
  };

  HeadRows rows_of(const Array* x) const { return HeadRows(problem_.operands.by_heads(*x)); }

  /// The shape is [splits, batch, K/V heads, keys, columns], with the columns of dK before dV's.
  Shape accumulators_shape() const {
    Shape shape = joined({splits_}, problem_.operands.k.shape);
    shape.back() += problem_.v.size();
    return shape;
  }

  ScratchMatrix accumulators_of(const Split& split, std::int64_t key) const {
    const Strides& steps = accumulators_.strides;
    return {accumulators_.data<float>() + split.index * steps[0] + split.sequence.batch * steps[1] +
                split.kv_head * steps[2] + key * accumulators_.shape.back(),
            accumulators_.shape.back()};
  }

  void accumulate(const Split& split) const {
    const ScratchMatrix accumulators = accumulators_of(split, split.sequence.first_key);
    std::fill_n(accumulators.data, split.sequence.key_slots * accumulators.step, 0.0F);
    for (std::int64_t i = split.index; i < problem_.tile_count(split.sequence); i += splits_)
      add_tile(split, i);
  }

  /// `buffer` receives the tile's rows of the forward output.
  SoftmaxStatistics statistics_of(const QueryTile& tile, ScratchMatrix cotangents,
                                  ScratchMatrix buffer) const {
    SoftmaxStatistics statistics{};
    tile.load(results_, buffer);
    for (std::int64_t i = 0; i < tile.count(); ++i) {
      std::array<float, tile_queries> dot;
      kernels_.multiply_by_dots(
          {{buffer.row(i), 0}, {cotangents.row(i), 1}, {dot.data(), 0}, 1, 1, results_.size()});
      statistics.delta[i] = dot[0];
      std::array<float, 2> pair;
      statistics_.load(tile.query_row(statistics_, i), 0, 2, pair.data());
      statistics.row_max[i] = pair[0];
      statistics.log_sum[i] = std::log(pair[1]);
    }
    return statistics;
  }

  /// Replaces the scores with the weights that the values had, and `gradient`, which is those
  /// weights', with that of the scores before the score program.
  void differentiate(const QueryTile& tile, ScoreTile scores, ScoreTile gradient,
                     const SoftmaxStatistics& statistics) const {
    const ScoreProgram& program = problem_.form.score;
    if (program.has_dropout) kernels_.scale_nonzero(gradient, tile.dropout_factors());
    kernels_.differentiate_softmax(scores, gradient.data, statistics);
    if (program.has_dropout) kernels_.scale_nonzero(scores, tile.dropout_factors());
    if (program) kernels_.scale_nonzero(gradient, tile.score_derivatives());
  }

  void add_tile(const Split& split, std::int64_t index) const {
    Workspace workspace(problem_);
    QueryTile tile(problem_, split.sequence, split.kv_head, index, workspace);
    const std::int64_t count = tile.count();
    const std::int64_t columns = round_up(count, kernels_.lanes);
    const std::int64_t size = problem_.k.size();
    const std::int64_t v_size = problem_.v.size();
    const ScratchMatrix k_buffer = workspace.rows(size);
    const ScratchMatrix v_buffer = workspace.rows(v_size);
    const ScratchMatrix cotangents = workspace.rows(v_size);
    const ScratchMatrix transposed_cotangents = workspace.columns();
    const ScratchMatrix probabilities = workspace.columns();
    const ScratchMatrix kept_scores = workspace.columns();
    const ScratchMatrix d_scores = workspace.columns();
    const ScratchMatrix transposed_dq = workspace.columns();
    tile.load(cotangents_, cotangents);
    kernels_.transpose(cotangents, count, v_size, transposed_cotangents);
    const SoftmaxStatistics statistics = statistics_of(tile, cotangents, v_buffer);
    const bool has_finite_queries = kernels_.is_finite(tile.scaled_queries(), count, size);
    std::fill_n(transposed_dq.data, size * tile_queries, 0.0F);

    const KeyRange seen = tile.keys();
    TileRows rows;
    for (std::int64_t key = seen.begin; key < seen.end; key += tile_keys) {
      const KeyRange keys = seen.tile(key);
      if (!tile.move_to(keys)) continue;
      const std::int64_t n = keys.size();
      tile.locate(problem_.k, keys, rows);
      const MatrixView k = problem_.k.read(rows, k_buffer);
      tile.locate(problem_.v, keys, rows);
      const MatrixView v = problem_.v.read(rows, v_buffer);
      const ScratchMatrix dk = accumulators_of(split, key);
      const ScratchMatrix dv{dk.data + size, dk.step};
      const auto score = [&](ScratchMatrix to, RowList rows_ahead) {
        tile.multiply_keys(k, {to.data, n, count}, rows_ahead);
        tile.finish_scores({to.data, n, count});
      };
      score(probabilities, problem_.v.list(rows));
      tile.multiply({v, transposed_cotangents, d_scores, n, columns, v_size});
      differentiate(tile, {probabilities.data, n, count}, {d_scores.data, n, count}, statistics);
      // A NaN or an infinity in v, a cotangent or the statistics shows in dS.
      const bool is_careful =
          tile.may_hide() && !(has_finite_queries && kernels_.is_finite(k, n, size) &&
                               kernels_.is_finite(d_scores, n, count));
      if (is_careful) score(kept_scores, {});
      const auto multiply = [&](const TileGemm& gemm, Weights weights) {
        is_careful ? multiply_visible(gemm, weights, kept_scores.data) : tile.multiply(gemm);
      };
      multiply({probabilities, cotangents, dv, n, v_size, count, true}, Weights::a);
      multiply({d_scores, tile.scaled_queries(), dk, n, size, count, true}, Weights::a);
      tile.locate(problem_.k, seen.tile(keys.end), rows);
      multiply(
          {k.transposed(), d_scores, transposed_dq, size, columns, n, true, problem_.k.list(rows)},
          Weights::b);
    }

    const ScratchMatrix dq = workspace.rows(size);
    kernels_.transpose(transposed_dq, size, count, dq);
    tile.scale(dq);
    for (std::int64_t i = 0; i < count; ++i) dq_.store(dq.row(i), tile.query_row(dq_, i));
  }

  /// Adds up all splits' accumulators for this split's share of the keys, and stores dK and dV.
  void store_dk_dv(const Split& split) const {
    static const TileKernel add = arithmetic_kernel(Op::add, float32);
    const Sequence& sequence = split.sequence;
    const std::int64_t begin = sequence.first_key + sequence.key_slots * split.index / splits_;
    const std::int64_t end = sequence.first_key + sequence.key_slots * (split.index + 1) / splits_;
    const ScratchMatrix totals = accumulators_of({sequence, split.kv_head, 0}, begin);
    for (std::int64_t i = 1; i < splits_; ++i) {
      add(totals.data, totals.data, accumulators_of({sequence, split.kv_head, i}, begin).data,
          nullptr, (end - begin) * totals.step);
    }
    for (std::int64_t key = begin; key < end; ++key) {
      const float* row = totals.row(key - begin);
      dk_.store(row, dk_.at(sequence.batch, split.kv_head, key));
      dv_.store(row + dk_.size(), dv_.at(sequence.batch, split.kv_head, key));
    }
  }

  AttentionProblem problem_;
  const AttentionKernels& kernels_;
  HeadRows results_, cotangents_, statistics_;
  HeadRows dq_, dk_, dv_;
  std::int64_t splits_;
  Array accumulators_;
};

}  // namespace

void CpuBackend::attention_gradient(const AttentionGradient& gradient, Arrays inputs,
                                    Arrays outputs) {
  Backward(gradient, inputs, outputs).run();
}

}  // namespace plait::detail::cpu
