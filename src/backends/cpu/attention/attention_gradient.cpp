// The gradients of attention, which compute each tile's scores again.
//
// A task has one K/V head of one sequence, and an interleaved *slice* of its query tiles. Each
// slice has sums of its own for the gradients of k and v, and their number depends only on the
// shapes.

#include <algorithm>

#include "backends/cpu/attention/attention_tiles.hpp"
#include "backends/cpu/runtime/backend.hpp"

namespace plait::detail::cpu {
namespace {

constexpr std::int64_t enough_gradient_tasks = 64;
/// So that clearing and adding up a slice's sums is a small part of its work.
constexpr std::int64_t least_slice_tiles = 16;

std::int64_t count_slices(const AttentionProblem& problem) {
  const std::int64_t sequences = std::max<std::int64_t>(std::ssize(problem.sequences), 1);
  const std::int64_t pairs =
      problem.operands.q.shape[0] * problem.operands.q.shape[2] * problem.group;
  const std::int64_t slices = std::min({
      ceil_div(enough_gradient_tasks, sequences * problem.shared_heads),
      pairs / sequences / (tile_queries * least_slice_tiles),
      4 * problem.group,  // Keeps the sums within a few times the size of q.
  });
  return std::max<std::int64_t>(slices, 1);
}

class Backward {
 public:
  Backward(const AttentionGradient& gradient, Arrays inputs, Arrays outputs)
      : problem_(gradient.form, inputs),
        kernels_(problem_.kernels),
        results_(rows_of(problem_.operands.result)),
        cotangents_(rows_of(problem_.operands.cotangent)),
        log_denominators_(rows_of(problem_.operands.lse)),
        by_q_(rows_of(outputs[0])),
        by_k_(rows_of(outputs[1])),
        by_v_(rows_of(outputs[2])),
        slices_(count_slices(problem_)),
        sums_(Array::allocate(outputs[0]->runtime(), sums_shape(), float32, gradient.function())) {}

  void run() const {
    const std::int64_t heads = std::ssize(problem_.sequences) * problem_.shared_heads;
    if (heads == 0) return;
    const auto for_each_slice = [&](const auto& body) {
      problem_.run(heads * slices_, [&](std::int64_t task) {
        const std::int64_t head = task / slices_;
        body(Slice{problem_.sequences[head / problem_.shared_heads], head % problem_.shared_heads,
                   task % slices_});
      });
    };
    for_each_slice([&](const Slice& slice) {
      accumulate(slice);
      if (slices_ == 1) store_sums(slice);  // While they are in the cache.
    });
    if (slices_ > 1) for_each_slice([&](const Slice& slice) { store_sums(slice); });
  }

 private:
  struct Slice {
    const Sequence& sequence;
    std::int64_t shared_head;
    std::int64_t index;
  };

  /// For each query of a tile, what the gradient of its softmax needs.
  struct Statistics {
    std::array<float, tile_queries> log_denominators{};
    std::array<float, tile_queries> means{};
  };

  HeadRows rows_of(const Array* x) const { return HeadRows(problem_.operands.by_heads(*x)); }

  /// [slices, batch, K/V heads, keys], and then k's gradient beside v's.
  Shape sums_shape() const {
    Shape shape = joined({slices_}, problem_.operands.k.shape);
    shape.back() += problem_.v.size();
    return shape;
  }

  Block sums_of(const Slice& slice, std::int64_t key) const {
    const Strides& steps = sums_.strides;
    return {sums_.data<float>() + slice.index * steps[0] + slice.sequence.batch * steps[1] +
                slice.shared_head * steps[2] + key * sums_.shape.back(),
            sums_.shape.back()};
  }

  void accumulate(const Slice& slice) const {
    const Block sums = sums_of(slice, slice.sequence.first_key);
    std::fill_n(sums.data, slice.sequence.key_slots * sums.step, 0.0F);
    for (std::int64_t i = slice.index; i < problem_.tile_count(slice.sequence); i += slices_)
      add_tile(slice, i);
  }

  /// `buffer` is for the tile's rows of the result.
  Statistics statistics_of(const QueryTile& tile, Block cotangents, Block buffer) const {
    Statistics statistics;
    tile.load(log_denominators_, {statistics.log_denominators.data(), 1});
    tile.load(results_, buffer);
    for (std::int64_t i = 0; i < tile.count(); ++i) {
      std::array<float, tile_queries> dot;
      kernels_.multiply_by_dots(
          {{buffer.row(i), 0}, {cotangents.row(i), 1}, {dot.data(), 0}, 1, 1, results_.size()});
      statistics.means[i] = dot[0];
    }
    return statistics;
  }

  void add_tile(const Slice& slice, std::int64_t index) const {
    Workspace workspace(problem_);
    const QueryTile tile(problem_, slice.sequence, slice.shared_head, index, workspace);
    const std::int64_t count = tile.count();
    const std::int64_t columns = round_up(count, kernels_.lanes);
    const std::int64_t size = problem_.k.size();
    const std::int64_t v_size = problem_.v.size();
    const Block k_buffer = workspace.rows(size);
    const Block v_buffer = workspace.rows(v_size);
    const Block cotangents = workspace.rows(v_size);
    const Block transposed_cotangents = workspace.columns();
    const Block weights = workspace.columns();
    const Block by_scores = workspace.columns();
    const Block transposed_by_q = workspace.columns();
    tile.load(cotangents_, cotangents);
    kernels_.transpose(cotangents, count, v_size, transposed_cotangents);
    const Statistics statistics = statistics_of(tile, cotangents, v_buffer);
    std::fill_n(transposed_by_q.data, size * tile_queries, 0.0F);

    const KeyRange seen = tile.keys();
    for (std::int64_t key = seen.begin; key < seen.end; key += tile_keys) {
      const KeyRange keys = seen.tile(key);
      const std::int64_t n = keys.size();
      const Factor k = problem_.k.read(tile.key_row(problem_.k, key), n, k_buffer);
      const Factor v = problem_.v.read(tile.key_row(problem_.v, key), n, v_buffer);
      const Block by_k = sums_of(slice, key);
      const Block by_v{by_k.data + size, by_k.step};
      const ScoreTile scores{weights.data, n, count};
      tile.score(keys, k, scores, problem_.v.lookahead(tile.key_row(problem_.v, key), n));
      kernels_.multiply({v, transposed_cotangents, by_scores, n, columns, v_size});
      kernels_.differentiate_softmax(scores, by_scores.data, statistics.log_denominators.data(),
                                     statistics.means.data());
      kernels_.multiply({weights, cotangents, by_v, n, v_size, count, true});
      kernels_.multiply({by_scores, tile.scaled_queries(), by_k, n, size, count, true});
      const KeyRange next = seen.tile(keys.end);
      kernels_.multiply({k.transposed(), by_scores, transposed_by_q, size, columns, n, true,
                         problem_.k.lookahead(tile.key_row(problem_.k, next.begin), next.size())});
    }

    const Block by_q = workspace.rows(size);
    kernels_.transpose(transposed_by_q, size, count, by_q);
    tile.scale(by_q);
    for (std::int64_t i = 0; i < count; ++i) by_q_.store(by_q.row(i), tile.query_row(by_q_, i));
  }

  /// Adds up every slice's sums for this slice's share of the keys.
  void store_sums(const Slice& slice) const {
    static const TileKernel add = arithmetic_kernel(Op::add, float32);
    const Sequence& sequence = slice.sequence;
    const std::int64_t begin = sequence.first_key + sequence.key_slots * slice.index / slices_;
    const std::int64_t end = sequence.first_key + sequence.key_slots * (slice.index + 1) / slices_;
    const Block totals = sums_of({sequence, slice.shared_head, 0}, begin);
    for (std::int64_t i = 1; i < slices_; ++i) {
      add(totals.data, totals.data, sums_of({sequence, slice.shared_head, i}, begin).data, nullptr,
          (end - begin) * totals.step);
    }
    for (std::int64_t key = begin; key < end; ++key) {
      const float* row = totals.row(key - begin);
      by_k_.store(row, by_k_.at(sequence.batch, slice.shared_head, key));
      by_v_.store(row + by_k_.size(), by_v_.at(sequence.batch, slice.shared_head, key));
    }
  }

  AttentionProblem problem_;
  const AttentionKernels& kernels_;
  HeadRows results_, cotangents_, log_denominators_;
  HeadRows by_q_, by_k_, by_v_;
  std::int64_t slices_;
  Array sums_;
};

}  // namespace

void CpuBackend::attention_gradient(const AttentionGradient& gradient, Arrays inputs,
                                    Arrays outputs) {
  Backward(gradient, inputs, outputs).run();
}

}  // namespace plait::detail::cpu
