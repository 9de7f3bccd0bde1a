// Cuts attention into FlashAttention's tiles, for batched, packed (variable-length) or paged
// sequences with causal, sliding-window and explicit masks.

#include "backends/cpu/attention/attention_tiles.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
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

/// An element of an `int32` or `int64` array, by its offset.
std::int64_t integer_at(const Array& x, std::int64_t offset) {
  return x.dtype == int32 ? x.data<std::int32_t>()[offset] : x.data<std::int64_t>()[offset];
}

std::int64_t page_at(const Array& table, std::int64_t sequence, std::int64_t slot) {
  return integer_at(table, sequence * table.strides[0] + slot * table.strides[1]);
}

float scale_of_head(const Array* scales, std::int64_t kv_head) {
  return scales != nullptr ? scales->data<float>()[kv_head * scales->strides[0]] : 1;
}

KeyRange keys_seen_by(std::int64_t query, const Sequence& sequence, const AttentionForm& form) {
  const std::int64_t later = form.causal ? sequence.queries - 1 - query - form.ahead : 0;
  const std::int64_t end = sequence.keys - later;
  const std::int64_t begin = form.window > 0 ? end - form.window : 0;
  const auto valid = [&](std::int64_t key) {
    return sequence.first_key + std::clamp<std::int64_t>(key, 0, sequence.keys);
  };
  return {valid(begin), valid(end)};
}

/// Throws unless each page that a query of the sequence sees is in the cache.
void check_pages(const Sequence& sequence, const AttentionForm& form,
                 const AttentionOperands& operands) {
  if (sequence.queries == 0) return;
  const std::int64_t pages = operands.k.shape[0];
  const std::int64_t page_size = operands.k.shape[2];
  const std::int64_t end = ceil_div(sequence.keys, page_size);
  for (std::int64_t slot = keys_seen_by(0, sequence, form).begin / page_size; slot < end; ++slot) {
    const std::int64_t page = page_at(*operands.page_table, sequence.number, slot);
    if (page < 0 || page >= pages) fail_index(page_table_name, page, pages);
  }
}

void check_query_starts(const Array& starts, std::int64_t tokens) {
  bool rises = integer_at(starts, 0) == 0 && integer_at(starts, starts.count() - 1) == tokens;
  for (std::int64_t i = 1; i < starts.count(); ++i)
    rises = rises && integer_at(starts, i - 1) <= integer_at(starts, i);
  if (!rises) fail_index(paged_starts_message, 0, 0);
}

std::vector<Sequence> sequences_of(const AttentionForm& form, const AttentionOperands& operands) {
  const Array* table = operands.page_table;
  const std::int64_t tokens = operands.q.shape[2];
  const std::int64_t slots = operands.k.shape[2] * (table != nullptr ? table->shape[1] : 1);
  if (table != nullptr && form.is_packed) check_query_starts(*operands.query_starts, tokens);
  const std::int64_t count =
      form.is_packed ? operands.query_starts->count() - 1 : operands.q.shape[0];
  std::vector<Sequence> sequences;
  sequences.reserve(count);
  std::int64_t query_end = 0;
  std::int64_t key_end = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    Sequence& sequence = sequences.emplace_back(Sequence{i, i, 0, tokens, 0, slots, slots});
    if (form.is_packed) {
      sequence.batch = 0;
      sequence.first_query = query_end;
      query_end = std::clamp(integer_at(*operands.query_starts, i + 1), query_end, tokens);
      sequence.queries = query_end - sequence.first_query;
    }
    if (operands.key_starts != nullptr) {
      sequence.first_key = key_end;
      key_end = std::clamp(integer_at(*operands.key_starts, i + 1), key_end, slots);
      sequence.keys = sequence.key_slots = key_end - sequence.first_key;
    }
    if (operands.lengths != nullptr) {
      sequence.keys = integer_at(*operands.lengths, i);
      if (sequence.keys < 0 || sequence.keys > slots)
        fail_index(form.lengths_name(), sequence.keys, slots);
    }
    if (table != nullptr) check_pages(sequence, form, operands);
  }
  return sequences;
}

}  // namespace

HeadRows::HeadRows(const Array& x)
    : data_(x.data()),
      size_(x.shape[3]),
      itemsize_(x.dtype.itemsize()),
      widen_(load_kernel(x.dtype)),
      round_(store_kernel(x.dtype)),
      to_float_(x.dtype == int8 ? convert_kernel(int32, float32) : nullptr) {
  for (std::size_t axis = 0; axis < steps_.size(); ++axis)
    steps_[axis] = x.strides[axis] * itemsize_;
}

void HeadRows::load(const std::byte* row, std::int64_t first, std::int64_t count, float* to) const {
  const std::int64_t step = steps_[3];
  const std::byte* from = row + first * step;
  if (widen_ == nullptr) {
    if (!is_contiguous()) return gather<float>(from, step, count, to);
    std::memcpy(to, from, count * sizeof(float));
    return;
  }
  if (is_contiguous()) {
    widen_(to, from, nullptr, nullptr, count);
  } else {
    std::uint16_t stored[256];
    const auto gather_stored = itemsize_ == 1 ? gather<std::uint8_t> : gather<std::uint16_t>;
    for (std::int64_t i = 0; i < count; i += std::ssize(stored)) {
      const std::int64_t length = std::min<std::int64_t>(std::ssize(stored), count - i);
      gather_stored(from + i * step, step, length, stored);
      widen_(to + i, stored, nullptr, nullptr, length);
    }
  }
  if (to_float_ != nullptr) to_float_(to, to, nullptr, nullptr, count);
}

void HeadRows::store(const float* from, std::byte* row) const {
  if (round_ != nullptr) return round_(row, from, nullptr, nullptr, size_);
  std::memcpy(row, from, size_ * sizeof(float));
}

MatrixView HeadRows::read(const TileRows& tile, ScratchMatrix buffer, std::int64_t unit) const {
  const bool is_matrix = tile.is_even && is_contiguous();
  if (is_matrix && widen_ == nullptr && size_ % unit == 0)
    return {reinterpret_cast<const float*>(tile.rows[0]), steps_[2] / itemsize_};
  if (is_matrix && steps_[2] == size_ * itemsize_ && buffer.step == size_) {
    load(tile.rows[0], 0, tile.count * size_, buffer.data);
  } else {
    for (std::int64_t i = 0; i < tile.count; ++i) load(tile.rows[i], 0, size_, buffer.row(i));
  }
  return buffer;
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
  const auto fits = [](const Array& x) {
    return (x.dtype == bfloat16 || x.dtype.itemsize() == 1) && x.shape[3] <= largest_amx_head_size;
  };
  if (operands.q.dtype == bfloat16 && fits(operands.k) && fits(operands.v))
    amx_multiply = amx_attention_kernel();
}

std::int64_t AttentionProblem::worthwhile_tasks() const {
  double scores = 0;
  for (const Sequence& sequence : sequences) {
    // Reading a key costs about what several queries' multiplications do.
    scores += static_cast<double>(std::max<std::int64_t>(sequence.queries * gqa_group, 16)) *
              static_cast<double>(keys_in_view(sequence));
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
      sequence_(sequence),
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
  int exponent = 0;
  scales_scores_ = uses_amx() && std::frexp(score_scale(), &exponent) != 0.5F;
  if (!scales_scores_) scale(queries_);
  if (!scores_by_dots())
    problem.kernels.transpose(queries_, count_, problem.q.size(), transposed_queries_);
  if (scales_scores_) scale(queries_);
  if (const ScoreProgram& program = problem.form.score) {
    while (program_outputs_.size() + 1 < program.program->outputs.size())
      program_outputs_.push_back(workspace.columns().data);
    start_program();
  }
}

void QueryTile::start_program() {
  std::array<QueryCoordinates, tile_queries> queries;
  for (std::int64_t i = 0; i < count_; ++i) {
    const std::int64_t query = positions_[i] - sequence_.first_query;
    queries[i] = {static_cast<std::int32_t>(sequence_.number), static_cast<std::int32_t>(heads_[i]),
                  static_cast<std::int32_t>(query),
                  static_cast<std::int32_t>(query + sequence_.keys - sequence_.queries)};
  }
  const AttentionOperands& operands = problem_.operands;
  program_.emplace(operands.q.runtime(), problem_.form.score, operands.tables,
                   std::span(queries).first(count_));
}

void QueryTile::locate(const HeadRows& x, KeyRange keys, TileRows& tile) const {
  const Array* table = problem_.operands.page_table;
  const std::int64_t page_size = problem_.operands.k.shape[2];
  const std::int64_t step = x.row_step();
  tile.count = keys.size();
  tile.is_even = table == nullptr;
  for (std::int64_t key = keys.begin; key < keys.end;) {
    // Without pages, the sequence is one long page.
    const std::int64_t slot = table != nullptr ? key / page_size : 0;
    const std::int64_t page =
        table != nullptr ? page_at(*table, sequence_.number, slot) : sequence_.batch;
    const std::byte* row = x.at(page, kv_head_, key - slot * page_size);
    const std::int64_t end = std::min(keys.end, (slot + 1) * page_size);
    for (; key < end; ++key, row += step) tile.rows[key - keys.begin] = row;
  }
}

void QueryTile::load(const HeadRows& x, ScratchMatrix to) const {
  for (std::int64_t i = 0; i < count_; ++i) x.load(query_row(x, i), 0, x.size(), to.row(i));
}

float QueryTile::score_scale() const {
  return static_cast<float>(problem_.form.scale) *
         scale_of_head(problem_.operands.k_scales, kv_head_);
}

void QueryTile::scale(ScratchMatrix rows) const {
  std::array<float, tile_queries> factors;
  factors.fill(score_scale());
  problem_.kernels.scale_rows(rows, count_, problem_.q.size(), factors.data());
}

float QueryTile::value_scale() const {
  return static_cast<float>(problem_.form.value_scale) *
         scale_of_head(problem_.operands.v_scales, kv_head_);
}

bool QueryTile::move_to(KeyRange keys) {
  keys_ = keys;
  if (!problem_.mask) return true;
  const HeadRows& mask = *problem_.mask;
  const AttentionKernels& kernels = problem_.kernels;
  const bool is_boolean = problem_.operands.mask->dtype == bool_;
  const auto hidden = std::bit_cast<std::uint32_t>(-std::numeric_limits<float>::infinity());
  // A padding mask has one row for all of the queries.
  const Strides& strides = problem_.operands.mask->strides;
  const bool is_shared = (strides[1] == 0 || problem_.gqa_group == 1) && strides[2] == 0;
  bool hides_all = true;
  bool keeps_all = true;
  for (std::int64_t i = 0; i < (is_shared ? 1 : count_); ++i) {
    float* row = mask_.row(i);
    mask.load(query_row(mask, i), keys.begin, keys.size(), row);
    hides_all = hides_all && kernels.all_equal(row, keys.size(), is_boolean ? 0 : hidden);
    keeps_all = keeps_all && kernels.all_equal(row, keys.size(), is_boolean ? 1 : 0);
  }
  has_mask_ = !keeps_all;
  if (has_mask_ && !hides_all) {
    kernels.transpose({mask_.data, is_shared ? 0 : mask_.step}, count_, keys.size(),
                      transposed_mask_);
  }
  return !hides_all;
}

void QueryTile::multiply_keys(MatrixView k, ScoreTile scores, RowList rows_ahead) const {
  // The backward pass must round its scores as the forward pass did, which may have read in place.
  if (suits_decoding(problem_.k)) {
    std::array<const std::byte*, tile_keys> rows;
    for (std::int64_t i = 0; i < scores.keys; ++i)
      rows[i] = reinterpret_cast<const std::byte*>(k.data + i * k.row_step);
    const RowList keys{rows.data(), scores.keys, problem_.k.size() * std::int64_t{sizeof(float)}};
    return decoding_kernels(float32).score(keys, queries_, scores, rows_ahead);
  }
  TileGemm gemm{k, transposed_queries_, scores, scores.keys, count_, problem_.q.size()};
  gemm.rows_ahead = rows_ahead;
  if (scores_by_dots()) {
    gemm.b = MatrixView(queries_).transposed();
    problem_.kernels.multiply_by_dots(gemm);
  } else {
    gemm.n = round_up(count_, problem_.kernels.lanes);
    multiply(gemm);
  }
  if (!scales_scores_) return;
  std::array<float, tile_keys> factors;
  factors.fill(score_scale());
  problem_.kernels.scale_rows(scores, scores.keys, count_, factors.data());
}

void QueryTile::finish_scores(ScoreTile scores) {
  if (program_) program_->run(keys_.begin - sequence_.first_key, scores, program_outputs_);
  if (has_mask_) {
    problem_.kernels.apply_mask(scores, transposed_mask_.data,
                                problem_.operands.mask->dtype == bool_);
  }
  if (hides_by_position()) mask_by_position(scores);
}

void QueryTile::mask_by_position(ScoreTile scores) const {
  const auto within_tile = [&](std::int64_t key) {
    return static_cast<std::int32_t>(std::clamp(key, keys_.begin, keys_.end) - keys_.begin);
  };
  std::array<std::int32_t, tile_queries> begin{};
  std::array<std::int32_t, tile_queries> end{};
  for (std::int64_t i = 0; i < count_; ++i) {
    begin[i] = within_tile(seen_[i].begin);
    end[i] = within_tile(seen_[i].end);
  }
  problem_.kernels.mask_outside(scores, begin.data(), end.data());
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
