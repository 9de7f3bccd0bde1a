// Cuts attention into FlashAttention's tiles, for batched or packed (variable-length) sequences
// with causal, sliding-window and explicit masks.

#include "backends/cpu/attention/attention_tiles.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "backends/cpu/runtime/scratch.hpp"
#include "primitives/indexing.hpp"

namespace plait::detail::cpu {
namespace {

/// Multiplications that are worth waking a thread for.
constexpr double least_task_work = 1 << 17;

template <class Element>
void gather(const std::byte* from, std::int64_t step, std::int64_t count, void* to) {
  for (std::int64_t i = 0; i < count; ++i)
    std::memcpy(static_cast<Element*>(to) + i, from + i * step, sizeof(Element));
}

std::vector<Sequence> sequences_of(const AttentionForm& form, const AttentionOperands& operands) {
  const std::int64_t queries = operands.q.shape[2];
  const std::int64_t keys = operands.k.shape[2];
  const auto clamped = [](const Array* positions, std::int64_t i, std::int64_t low,
                          std::int64_t high) {
    return std::clamp(positions->data<std::int64_t>()[i], low, high);
  };
  std::vector<Sequence> sequences;
  if (!operands.is_packed) {
    for (std::int64_t i = 0; i < operands.q.shape[0]; ++i) {
      const std::int64_t valid =
          operands.lengths != nullptr ? operands.lengths->data<std::int64_t>()[i] : keys;
      if (valid < 0 || valid > keys) fail_index(form.lengths_name(), valid, keys);
      sequences.push_back({i, 0, queries, 0, valid, keys});
    }
    return sequences;
  }
  std::int64_t query = 0;
  std::int64_t key = 0;
  for (std::int64_t i = 1; i < operands.query_starts->count(); ++i) {
    const std::int64_t query_end = clamped(operands.query_starts, i, query, queries);
    const std::int64_t key_end = clamped(operands.key_starts, i, key, keys);
    sequences.push_back({0, query, query_end - query, key, key_end - key, key_end - key});
    query = query_end;
    key = key_end;
  }
  return sequences;
}

KeyRange keys_seen_by(std::int64_t query, const Sequence& sequence, const AttentionForm& form) {
  const std::int64_t later = form.causal ? sequence.queries - 1 - query : 0;
  const std::int64_t end = std::max<std::int64_t>(sequence.keys - later, 0);
  const std::int64_t begin = form.window > 0 ? std::max<std::int64_t>(end - form.window, 0) : 0;
  return {sequence.first_key + begin, sequence.first_key + end};
}

}  // namespace

HeadRows::HeadRows(const Array& x)
    : data_(x.data()),
      size_(x.shape[3]),
      itemsize_(x.dtype.itemsize()),
      widen_(load_kernel(x.dtype)),
      round_(store_kernel(x.dtype)) {
  for (std::size_t axis = 0; axis < steps_.size(); ++axis)
    steps_[axis] = x.strides[axis] * itemsize_;
}

void HeadRows::load(const std::byte* row, std::int64_t first, std::int64_t count, float* to) const {
  const std::int64_t step = steps_[3];
  const std::byte* from = row + first * step;
  if (step == itemsize_) {
    if (widen_ != nullptr) return widen_(to, from, nullptr, nullptr, count);
    std::memcpy(to, from, count * sizeof(float));
    return;
  }
  if (widen_ == nullptr) return gather<float>(from, step, count, to);
  std::uint16_t stored[256];
  const auto gather_stored = itemsize_ == 1 ? gather<std::uint8_t> : gather<std::uint16_t>;
  for (std::int64_t i = 0; i < count; i += std::ssize(stored)) {
    const std::int64_t length = std::min(std::ssize(stored), count - i);
    gather_stored(from + i * step, step, length, stored);
    widen_(to + i, stored, nullptr, nullptr, length);
  }
}

void HeadRows::store(const float* from, std::byte* row) const {
  if (round_ != nullptr) return round_(row, from, nullptr, nullptr, size_);
  std::memcpy(row, from, size_ * sizeof(float));
}

MatrixView HeadRows::read(const std::byte* row, std::int64_t count, ScratchMatrix buffer,
                          std::int64_t unit) const {
  const bool is_contiguous = steps_[3] == itemsize_;
  if (is_contiguous && widen_ == nullptr && size_ % unit == 0)
    return {reinterpret_cast<const float*>(row), steps_[2] / itemsize_};
  if (is_contiguous && steps_[2] == size_ * itemsize_ && buffer.step == size_) {
    load(row, 0, count * size_, buffer.data);
  } else {
    for (std::int64_t i = 0; i < count; ++i) load(row + i * steps_[2], 0, size_, buffer.row(i));
  }
  return buffer;
}

RowsAhead HeadRows::rows_ahead(const std::byte* row, std::int64_t count) const {
  return {row, steps_[3] == itemsize_ ? count : 0, size_ * itemsize_, steps_[2]};
}

AttentionProblem::AttentionProblem(const AttentionForm& how, Arrays inputs)
    : form(how),
      operands(how, inputs),
      q(operands.q),
      k(operands.k),
      v(operands.v),
      kv_heads(operands.k.shape[1]),
      gqa_group(operands.q.shape[1] / kv_heads),
      sequences(sequences_of(how, operands)) {
  if (operands.mask != nullptr) mask.emplace(*operands.mask);
}

std::int64_t AttentionProblem::worthwhile_tasks() const {
  double scores = 0;
  for (const Sequence& sequence : sequences) {
    // Reading a key costs about what several queries' multiplications do.
    scores += static_cast<double>(std::max<std::int64_t>(sequence.queries * gqa_group, 8)) *
              static_cast<double>(form.window > 0 ? form.window : sequence.keys);
  }
  const double work = scores * static_cast<double>(kv_heads * (k.size() + v.size()));
  return static_cast<std::int64_t>(std::clamp(work / least_task_work, 1.0, 1e9));
}

Workspace::Workspace(const AttentionProblem& problem)
    : block_size_(tile_keys *
                  round_up(std::max({problem.k.size(), problem.v.size(), tile_keys}), 16)),
      next_(reinterpret_cast<float*>(thread_scratch(most_blocks * block_size_ * sizeof(float)))) {}

QueryTile::QueryTile(const AttentionProblem& problem, const Sequence& sequence,
                     std::int64_t kv_head, std::int64_t index, Workspace& workspace)
    : problem_(problem),
      batch_(sequence.batch),
      kv_head_(kv_head),
      count_(std::min(tile_queries, sequence.queries * problem.gqa_group - index * tile_queries)),
      queries_(workspace.rows(problem.q.size())),
      transposed_queries_(workspace.columns()),
      mask_(workspace.rows(tile_keys)),
      transposed_mask_(workspace.columns()) {
  for (std::int64_t i = 0; i < count_; ++i) {
    const std::int64_t pair = index * tile_queries + i;
    heads_[i] = kv_head * problem.gqa_group + pair % problem.gqa_group;
    positions_[i] = sequence.first_query + pair / problem.gqa_group;
    seen_[i] = keys_seen_by(pair / problem.gqa_group, sequence, problem.form);
  }
  load(problem.q, queries_);
  scale(queries_);
  if (!scores_by_dots())
    problem.kernels.transpose(queries_, count_, problem.q.size(), transposed_queries_);
}

void QueryTile::load(const HeadRows& x, ScratchMatrix to) const {
  for (std::int64_t i = 0; i < count_; ++i) x.load(query_row(x, i), 0, x.size(), to.row(i));
}

void QueryTile::scale(ScratchMatrix rows) const {
  std::array<float, tile_queries> factors;
  factors.fill(static_cast<float>(problem_.form.scale));
  problem_.kernels.scale_rows(rows, count_, problem_.q.size(), factors.data());
}

void QueryTile::score(KeyRange keys, MatrixView k, ScoreTile scores, RowsAhead rows_ahead) const {
  TileGemm gemm{k, transposed_queries_, scores, keys.size(), count_, problem_.q.size()};
  gemm.rows_ahead = rows_ahead;
  if (scores_by_dots()) {
    gemm.b = MatrixView(queries_).transposed();
    problem_.kernels.multiply_by_dots(gemm);
  } else {
    gemm.n = round_up(count_, problem_.kernels.lanes);
    problem_.kernels.multiply(gemm);
  }
  if (problem_.mask) apply_mask(keys, scores);
  if (hides_by_position(keys)) mask_by_position(keys, scores);
}

void QueryTile::mask_by_position(KeyRange keys, ScoreTile scores) const {
  const auto within_tile = [&](std::int64_t key) {
    return static_cast<std::int32_t>(std::clamp(key, keys.begin, keys.end) - keys.begin);
  };
  std::array<std::int32_t, tile_queries> begin{};
  std::array<std::int32_t, tile_queries> end{};
  for (std::int64_t i = 0; i < count_; ++i) {
    begin[i] = within_tile(seen_[i].begin);
    end[i] = within_tile(seen_[i].end);
  }
  problem_.kernels.mask_outside(scores, begin.data(), end.data());
}

void QueryTile::apply_mask(KeyRange keys, ScoreTile scores) const {
  const HeadRows& mask = *problem_.mask;
  for (std::int64_t i = 0; i < count_; ++i)
    mask.load(query_row(mask, i), keys.begin, keys.size(), mask_.row(i));
  problem_.kernels.transpose(mask_, count_, keys.size(), transposed_mask_);
  problem_.kernels.apply_mask(scores, transposed_mask_.data,
                              problem_.operands.mask->dtype == bool_);
}

void multiply_visible(const TileGemm& gemm, Weights weights, const float* scores) {
  constexpr float hidden = -std::numeric_limits<float>::infinity();
  for (std::int64_t i = 0; i < gemm.m; ++i) {
    float* sums = gemm.c.row(i);
    if (!gemm.adds) std::fill_n(sums, gemm.n, 0.0F);
    for (std::int64_t p = 0; p < gemm.k; ++p) {
      const std::int64_t in_a = i * gemm.a.row_step + p * gemm.a.column_step;
      if (weights == Weights::a && scores[in_a] == hidden) continue;
      for (std::int64_t j = 0; j < gemm.n; ++j) {
        const std::int64_t in_b = p * gemm.b.row_step + j;
        if (weights == Weights::b && scores[in_b] == hidden) continue;
        sums[j] += gemm.a.data[in_a] * gemm.b.data[in_b];
      }
    }
  }
}

}  // namespace plait::detail::cpu
