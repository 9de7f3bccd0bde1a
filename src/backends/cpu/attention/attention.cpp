// Attention with an online softmax. Tiles and parts depend only on the shapes, and so do results.

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/attention/attention_tiles.hpp"
#include "backends/cpu/runtime/backend.hpp"

namespace plait::detail::cpu {
namespace {

/// Each thread keeps scratch memory in proportion to the head size.
constexpr std::int64_t largest_head_size = 1024;
/// With fewer tiles of queries than this the keys are divided, into parts that repay their merging.
constexpr std::int64_t enough_tasks = 32;
constexpr std::int64_t least_part_keys = 1024;

/// The weighted sums of values for one tile of queries.
class Accumulator {
 public:
  Accumulator(const AttentionProblem& problem, const QueryTile& tile, bool with_sinks,
              Workspace& workspace)
      : problem_(problem),
        kernels_(problem.kernels),
        tile_(tile),
        size_(problem.v.size()),
        by_rows_(tile.count() <= kernels_.lanes / 2),
        keys_(workspace.rows(problem.k.size())),
        values_(workspace.rows(size_)),
        scores_(workspace.columns()),
        sums_(workspace.rows(size_)),
        transposed_sums_(workspace.columns()) {
    // The softmax starts with one term: the sink, or one that vanishes beside any other.
    std::ranges::fill(softmax_.peak, -std::numeric_limits<float>::infinity());
    std::ranges::fill(softmax_.total, 1.0F);
    for (std::int64_t i = 0; with_sinks && i < tile.count(); ++i)
      softmax_.peak[i] = problem.operands.sinks->data<float>()[tile.head(i)];
  }

  void add(KeyRange keys, KeyRange next) {
    const auto read = [&](const HeadRows& x, Block buffer, std::int64_t unit) {
      return x.read(tile_.key_row(x, keys.begin), keys.size(), buffer, unit);
    };
    const auto ahead = [&](const HeadRows& x) {
      return x.lookahead(tile_.key_row(x, next.begin), next.size());
    };
    const std::int64_t count = tile_.count();
    const ScoreTile terms{scores_.data, keys.size(), count};
    tile_.score(keys, read(problem_.k, keys_, 1), terms, ahead(problem_.k));
    kernels_.advance_softmax(terms, softmax_);
    if (by_rows_) {
      if (has_sums_) kernels_.scale_rows(sums_, count, size_, softmax_.correction);
      kernels_.multiply({Factor(terms).transposed(), read(problem_.v, values_, kernels_.lanes),
                         sums_, count, size_, keys.size(), has_sums_, ahead(problem_.v)});
    } else {
      if (has_sums_) kernels_.scale_columns(transposed_sums_, size_, count, softmax_.correction);
      kernels_.multiply({read(problem_.v, values_, 1).transposed(), terms, transposed_sums_, size_,
                         round_up(count, kernels_.lanes), keys.size(), has_sums_,
                         ahead(problem_.v)});
    }
    has_sums_ = true;
  }

  void finish(const HeadRows& results, const HeadRows& log_denominators) {
    const std::int64_t count = tile_.count();
    if (has_sums_ && !by_rows_) kernels_.transpose(transposed_sums_, size_, count, sums_);
    std::array<float, tile_queries> factors{};
    for (std::int64_t i = 0; i < count; ++i) {
      const float total = softmax_.total[i];
      if (has_sums_ && total != 0) {
        factors[i] = 1 / total;
      } else {
        std::fill_n(sums_.row(i), size_, 0.0F);
      }
      const float logarithm = softmax_.peak[i] + std::log(total);
      log_denominators.store(&logarithm, tile_.query_row(log_denominators, i));
    }
    kernels_.scale_rows(sums_, count, size_, factors.data());
    for (std::int64_t i = 0; i < count; ++i)
      results.store(sums_.row(i), tile_.query_row(results, i));
  }

 private:
  const AttentionProblem& problem_;
  const AttentionKernels& kernels_;
  const QueryTile& tile_;
  std::int64_t size_;
  /// Whether vectors lie along the head size, since too few queries would fill them.
  bool by_rows_;
  bool has_sums_ = false;
  Block keys_, values_, scores_, sums_, transposed_sums_;
  RunningSoftmax softmax_{};
};

/// One of `parts` even shares of the keys.
KeyRange share_of(KeyRange keys, std::int64_t part, std::int64_t parts) {
  const std::int64_t length = round_up(ceil_div(keys.size(), parts), tile_keys);
  return {std::min(keys.begin + part * length, keys.end),
          std::min(keys.begin + (part + 1) * length, keys.end)};
}

std::vector<HeadRows> parts_of(const Array& output, const AttentionOperands& operands) {
  std::vector<HeadRows> parts;
  parts.reserve(output.shape[0]);
  for (std::int64_t i = 0; i < output.shape[0]; ++i)
    parts.emplace_back(operands.by_heads(output.with_layout(output.entry(i))));
  return parts;
}

}  // namespace

KernelSupport CpuBackend::supports(const Attention& attention, Arrays inputs) {
  const AttentionForm& form = attention.form;
  const AttentionOperands given(form, inputs);
  const Shape& q = given.q.shape;
  const Shape& v = given.v.shape;
  if (std::max(q[3], v[3]) > largest_head_size) return {};
  const std::int64_t packed =
      form.is_packed ? std::max<std::int64_t>(given.key_starts->count() - 1, 1) : 1;
  const std::int64_t tiles = std::max(packed, ceil_div(q[1] / v[1] * q[2], tile_queries));
  const std::int64_t keys = form.window > 0 ? form.window : v[2] / packed;
  const std::int64_t parts =
      std::min(ceil_div(enough_tasks, v[0] * v[1] * tiles), keys / least_part_keys);
  return {.has_kernel = true, .splits = std::max(static_cast<int>(parts), 1)};
}

KernelSupport CpuBackend::supports(const AttentionGradient& gradient, Arrays inputs) {
  return {.has_kernel = supports(Attention(gradient.function(), gradient.form), inputs).has_kernel};
}

void CpuBackend::attention(const Attention& attention, Arrays inputs, Arrays outputs) {
  const AttentionProblem problem(attention.form, inputs);
  const std::vector<HeadRows> results = parts_of(*outputs[0], problem.operands);
  const std::vector<HeadRows> log_denominators = parts_of(*outputs[1], problem.operands);
  const std::int64_t parts = attention.splits;
  std::vector<std::int64_t> first_tasks{0};
  for (const Sequence& sequence : problem.sequences) {
    first_tasks.push_back(first_tasks.back() +
                          problem.shared_heads * problem.tile_count(sequence) * parts);
  }
  if (first_tasks.back() == 0) return;
  problem.run(first_tasks.back(), [&](std::int64_t task) {
    const auto found = std::ranges::upper_bound(first_tasks, task) - 1;
    const Sequence& sequence = problem.sequences[found - first_tasks.begin()];
    const std::int64_t tiles = problem.tile_count(sequence);
    const std::int64_t index = (task - *found) / parts;
    const std::int64_t part = (task - *found) % parts;
    Workspace workspace(problem);
    // The last queries see the most keys, so they go first and the threads end together.
    const QueryTile tile(problem, sequence, index / tiles, tiles - 1 - index % tiles, workspace);
    Accumulator accumulator(problem, tile, problem.operands.sinks != nullptr && part == 0,
                            workspace);
    const KeyRange keys = share_of(tile.keys(), part, parts);
    for (std::int64_t key = keys.begin; key < keys.end; key += tile_keys)
      accumulator.add(keys.tile(key), keys.tile(key + tile_keys));
    accumulator.finish(results[part], log_denominators[part]);
  });
}

}  // namespace plait::detail::cpu
