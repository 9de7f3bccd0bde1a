#pragma once

// The tiling that FlashAttention's forward and backward passes share, and a tile's masked scores.

#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/attention/score_interpreter.hpp"
#include "backends/cpu/attention/simd_decoding.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/attention.hpp"

namespace plait::detail::cpu {

/// Where a tile's keys or values are stored.
struct TileRows {
  std::array<const std::byte*, tile_keys> rows;
  std::int64_t count;
  /// Whether the rows are evenly spaced, which pages are not.
  bool is_even;
};

/// Reads and writes the rows of a [batch, heads, length, size] array as `float32`.
class HeadRows {
 public:
  explicit HeadRows(const Array& x);

  std::int64_t size() const { return size_; }
  /// In bytes.
  std::int64_t row_step() const { return steps_[2]; }
  std::byte* at(std::int64_t batch, std::int64_t head, std::int64_t position) const {
    return data_ + batch * steps_[0] + head * steps_[1] + position * steps_[2];
  }
  /// Reads `count` columns from `first` on. A boolean becomes a 32-bit integer.
  void load(const std::byte* row, std::int64_t first, std::int64_t count, float* to) const;
  /// Writes a whole row of a contiguous array.
  void store(const float* from, std::byte* row) const;

  /// The rows are read in place if they are evenly spaced, contiguous `float32` whose size is a
  /// multiple of `unit`, and are otherwise converted into `buffer`.
  MatrixView read(const TileRows& tile, ScratchMatrix buffer, std::int64_t unit = 1) const;
  /// The list is empty unless each row is contiguous.
  RowList list(const TileRows& tile) const {
    return {tile.rows.data(), is_contiguous() ? tile.count : 0, size_ * itemsize_};
  }
  bool is_contiguous() const { return steps_[3] == itemsize_; }

 private:
  std::byte* data_;
  /// In bytes.
  std::array<std::int64_t, 4> steps_{};
  std::int64_t size_;
  std::int64_t itemsize_;
  TileKernel widen_;
  TileKernel round_;
  /// For `int8`, which `widen_` leaves as integers.
  TileKernel to_float_;
};

/// A batch entry or a packed sequence, by its positions in the operands.
struct Sequence {
  std::int64_t number;
  std::int64_t batch;
  std::int64_t first_query, queries;
  std::int64_t first_key, keys;
  /// The number of keys including the padding after the valid ones.
  std::int64_t key_slots;
};

/// Positions in k and v, or for pages in the sequence.
struct KeyRange {
  std::int64_t begin, end;

  std::int64_t size() const { return end - begin; }
  /// The tile that starts at `first`, which is empty past the end.
  KeyRange tile(std::int64_t first) const {
    return {std::min(first, end), std::min(first + tile_keys, end)};
  }
};

/// The operands of one call.
struct AttentionProblem {
  AttentionProblem(const AttentionForm& how, Arrays inputs);

  /// The number of query tiles for each K/V head.
  std::int64_t tile_count(const Sequence& sequence) const {
    return ceil_div(sequence.queries * gqa_group, tile_queries);
  }

  /// Calls `task(i)` for each i below `count`, on as many threads as the work is worth.
  template <class Task>
  void run(std::int64_t count, const Task& task) const {
    const std::int64_t chunk = ceil_div(count, std::min(count, worthwhile_tasks()));
    parallel_tasks(ceil_div(count, chunk), [&](std::int64_t i) {
      for (std::int64_t j = i * chunk; j < std::min(count, (i + 1) * chunk); ++j) task(j);
    });
  }
  std::int64_t worthwhile_tasks() const;
  /// About how many keys a tile of the sequence's queries sees.
  std::int64_t keys_in_view(const Sequence& sequence) const {
    return form.window > 0 ? std::min(form.window, sequence.keys) : sequence.keys;
  }

  const AttentionForm& form;
  AttentionOperands operands;
  AttentionKernels kernels = attention_kernels();
  /// It is null unless `bfloat16` holds all of q, k and v, and the processor has AMX.
  TileGemmKernel amx_multiply = nullptr;
  HeadRows q, k, v;
  std::optional<HeadRows> mask;
  std::int64_t kv_heads;
  /// How many query heads share each K/V head, in grouped-query attention (GQA).
  std::int64_t gqa_group;
  std::vector<Sequence> sequences;
};

/// Hands out this thread's scratch memory, in blocks that suit any matrix of a tile.
class Workspace {
 public:
  explicit Workspace(const AttentionProblem& problem);

  /// A matrix with a row of `size` elements for each query or key of a tile.
  ScratchMatrix rows(std::int64_t size) { return {take(), round_up(size, 16)}; }
  /// A matrix with a column for each query of a tile.
  ScratchMatrix columns() { return {take(), tile_queries}; }

 private:
  static constexpr std::int64_t most_blocks = 15;

  float* take() { return std::exchange(next_, next_ + block_size_); }

  std::int64_t block_size_;
  float* next_;
};

/// A tile of consecutive (query, head) pairs of one GQA group, with the head changing fastest. The
/// group therefore reads its keys once, and a tile spans few positions, so that a sliding window
/// can skip most keys.
class QueryTile {
 public:
  QueryTile(const AttentionProblem& problem, const Sequence& sequence, std::int64_t kv_head,
            std::int64_t index, Workspace& workspace);

  std::int64_t count() const { return count_; }
  std::int64_t head(std::int64_t i) const { return heads_[i]; }
  /// The keys that at least one of the queries sees.
  KeyRange keys() const { return {seen_[0].begin, seen_[count_ - 1].end}; }
  /// The rows of q, times the scale.
  ScratchMatrix scaled_queries() const { return queries_; }

  /// Where query i is in an array with q's first three axes.
  std::byte* query_row(const HeadRows& x, std::int64_t i) const {
    return x.at(sequence_.batch, heads_[i], positions_[i]);
  }
  /// Finds the keys' rows in x, which is k or v.
  void locate(const HeadRows& x, KeyRange keys, TileRows& tile) const;
  /// Reads each query's row of x.
  void load(const HeadRows& x, ScratchMatrix to) const;
  /// Multiplies each query's row by attention's scale, and that of the stored keys.
  void scale(ScratchMatrix rows) const;
  /// What multiplies the stored values.
  float value_scale() const;

  /// Whether the queries are too few to fill a vector, so that vectors should run along their rows.
  bool is_few() const { return count_ <= problem_.kernels.lanes / 2; }
  /// Whether `DecodingKernels` suit these queries and the size of x's rows.
  bool suits_decoding(const HeadRows& x) const {
    return is_few() && x.size() % problem_.kernels.lanes == 0;
  }

  /// Runs one of the tile's GEMMs.
  void multiply(const TileGemm& gemm) const {
    (uses_amx() ? problem_.amx_multiply : problem_.kernels.multiply)(gemm);
  }

  /// Makes `keys` the current tile of keys. Returns false if the mask hides it from every query.
  bool move_to(KeyRange keys);
  /// Sets `scores` to the products of the scaled queries with the current keys, whose rows are k.
  void multiply_keys(MatrixView k, ScoreTile scores, RowList rows_ahead) const;
  /// Runs the score program on those products, and sets the hidden ones to -infinity.
  void finish_scores(ScoreTile scores);
  /// Further outputs of the score program, laid out as the scores are.
  const float* dropout_factors() const { return program_outputs_[0]; }
  const float* score_derivatives() const {
    return program_outputs_[problem_.form.score.derivative_output() - 1];
  }
  /// Whether some of the current keys may be hidden from some of the queries.
  bool may_hide() const { return has_mask_ || problem_.form.score.may_hide || hides_by_position(); }

 private:
  bool uses_amx() const { return problem_.amx_multiply != nullptr && !is_few(); }
  float score_scale() const;
  bool hides_by_position() const {
    return keys_.begin < seen_[count_ - 1].begin || keys_.end > seen_[0].end;
  }
  /// With so few queries, the micro-kernel's vectors would be nearly empty.
  bool scores_by_dots() const {
    return suits_decoding(problem_.k) || count_ <= problem_.kernels.lanes / 4;
  }
  void mask_by_position(ScoreTile scores) const;
  void start_program();

  const AttentionProblem& problem_;
  const Sequence& sequence_;
  std::int64_t kv_head_;
  std::int64_t count_;
  std::array<std::int64_t, tile_queries> heads_;
  std::array<std::int64_t, tile_queries> positions_;
  /// The keys that each query sees. Neither bound decreases from one query to the next.
  std::array<KeyRange, tile_queries> seen_;
  ScratchMatrix queries_, transposed_queries_, mask_, transposed_mask_;
  /// Whether `transposed_queries_` lack the scale, with which AMX would have to round them.
  bool scales_scores_ = false;
  KeyRange keys_{};
  /// Whether the mask changes any of the current scores.
  bool has_mask_ = false;
  std::optional<ScoreInterpreter> program_;
  SmallVector<float*, 2> program_outputs_;
};

/// Which operand of a product is a tile's weights, or their gradient.
enum class Weights : std::uint8_t { a, b };

/// A slow GEMM that leaves out the terms whose `scores` are -infinity, for operands that are not
/// finite: a weight of zero would not hide a NaN. The scores are laid out as the weights are.
void multiply_visible(const TileGemm& gemm, Weights weights, const float* scores);

}  // namespace plait::detail::cpu
