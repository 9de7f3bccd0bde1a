// Divides a product with a packed weight among the threads, in blocks of rows and outputs. The
// blocks of all experts share one parallel region. Terms are never split between threads, so
// results do not depend on their number.

#include <cmath>
#include <cstring>
#include <numeric>
#include <ranges>
#include <utility>

#include "backends/cpu/gemm/amx.hpp"
#include "backends/cpu/map/interpreter.hpp"
#include "backends/cpu/packed/simd_product.hpp"
#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/runtime/task_array.hpp"
#include "backends/cpu/runtime/weight_shares.hpp"
#include "backends/cpu/simd/strided.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/indexing.hpp"

namespace plait::detail::cpu {
namespace {

using std::int64_t;

/// The least number of elements of x that is worth waking a thread to prepare.
constexpr int64_t least_prepared_elements = 1 << 13;
/// Reading a weight from memory takes about as long as multiplying it by this many rows.
constexpr int64_t rows_per_read = 4;
/// The least number of multiplications that is worth waking a thread for.
constexpr int64_t least_block_work = 1 << 17;
/// A thread's share is split further only into blocks of this many, since each starts cold.
constexpr int64_t ample_block_work = 1 << 20;
/// Expanding a weight for AMX is repaid from about this many rows on.
constexpr int64_t least_amx_rows = 24;
/// The epilogue prefetches its operands this many rows before it needs them.
constexpr int64_t rows_ahead = 4;
/// Rows of x that take fewer bytes stay in L2 at their whole length.
constexpr int64_t most_cached_row_bytes = 1 << 19;

/// The choice depends only on the shapes, so that results do not depend on the thread count.
PackedKernels choose_kernels(const PackedProduct& product, const TiledWeight& weight) {
  if (product.rows() >= least_amx_rows * product.shape.experts) {
    if (const auto kernels = amx_packed_kernels(weight)) return *kernels;
  }
  return packed_kernels(weight);
}

/// The rows of x as the kernels read them, in a given order.
class PreparedRows {
 public:
  PreparedRows(const PackedProduct& product, const TiledWeight& weight,
               const PackedKernels& kernels, std::span<const int64_t> order)
      : row_bytes_(weight.slices * kernels.slice_bytes + cache_line),
        memory_(Array::allocate(product.x.runtime(), {product.rows() + amx_tile, row_bytes_}, uint8,
                                product.function())) {
    parallel_ranges(product.rows(), ceil_div(least_prepared_elements, weight.in),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t i = begin; i < end; ++i)
                        prepare(weight, kernels, as_floats(product.x, order[i]), start_of(i));
                    });
  }

  int64_t row_bytes() const { return row_bytes_; }
  const std::byte* terms_of(int64_t row) const { return start_of(row) + cache_line; }
  /// What the row's sums must be multiplied by.
  float factor_of(int64_t row) const { return *reinterpret_cast<const float*>(start_of(row)); }

 private:
  /// A row's first line has its factor.
  std::byte* start_of(int64_t row) const { return memory_.data() + row * row_bytes_; }

  static const float* as_floats(const Array& x, int64_t row) {
    const int size = x.dtype.itemsize();
    const int64_t count = x.shape[2];
    const std::byte* elements =
        x.data() + (row / x.shape[1] * x.strides[0] + row % x.shape[1] * x.strides[1]) * size;
    if (x.dtype == float32 && x.strides[2] == 1) return reinterpret_cast<const float*>(elements);
    auto* floats = reinterpret_cast<float*>(thread_scratch(2 * count * sizeof(float)));
    if (x.strides[2] != 1) {
      auto* gathered = reinterpret_cast<std::byte*>(floats + count);
      copy_strided(gathered, size, elements, x.strides[2] * size, count, size);
      if (x.dtype == float32) return floats + count;
      elements = gathered;
    }
    load_kernel(x.dtype)(floats, elements, nullptr, nullptr, count);
    return floats;
  }

  /// A tiny or a huge row is scaled by a power of two, so that neither its squares nor anything
  /// on the way to its sums leaves the range of `float`.
  static void prepare(const TiledWeight& weight, const PackedKernels& kernels, const float* x,
                      std::byte* start) {
    const float largest = kernels.prepare_row(weight, x, 1, start + cache_line);
    const float scale = largest > 0x1p50F ? 0x1p-78F : largest < 0x1p-40F ? 0x1p90F : 1;
    if (scale != 1) kernels.prepare_row(weight, x, scale, start + cache_line);
    *reinterpret_cast<float*>(start) = std::isfinite(largest) ? 1 / scale : NAN;
  }

  int64_t row_bytes_;
  Array memory_;
};

/// Some rows that have the same expert.
struct RowBlock {
  int64_t expert;
  /// Their place in `Blocks::rows`.
  int64_t first;
  int64_t count;
};

/// Each block is one of `row_blocks`, by a range of `panels`.
struct Blocks {
  Blocks(const PackedProduct& product, const PackedKernels& kernels) {
    const PackedShape& shape = product.shape;
    const int64_t threads = thread_count();
    const int64_t all_panels = ceil_div(shape.out, panel_outputs);
    // Each block of rows expands the weight again, so they shrink only if threads would idle.
    const int64_t most_rows = std::clamp(product.rows() * all_panels / (8 * threads),
                                         kernels.most_block_rows / 4, kernels.most_block_rows);
    int64_t tallest = 1;
    for (const auto [expert, first, count] : group_by_expert(product)) {
      const int64_t even = round_up(ceil_div(count, ceil_div(count, most_rows)), amx_tile);
      for (int64_t i = 0; i < count; i += even)
        row_blocks.push_back({expert, first + i, std::min(even, count - i)});
      tallest = std::max(tallest, std::min(even, count));
    }
    const int64_t work =
        (product.rows() + rows_per_read * std::ssize(row_blocks)) * shape.out * shape.in;
    // Each range of a tall block reads all of its x again.
    const int64_t most_each = tallest > 2 * amx_panel ? 1 : 8;
    const int64_t each = std::clamp<int64_t>(work / (threads * ample_block_work), 1, most_each);
    const int64_t wanted = std::min(threads == 1 ? 1 : threads * each, work / least_block_work + 1);
    const int64_t most_panels = kernels.most_block_sums / (tallest * panel_outputs);
    const int64_t unit = ceil_div(wanted, std::ssize(row_blocks));
    ranges = std::min(round_up(ceil_div(all_panels, most_panels), unit), all_panels);
    panels = all_panels;
    is_small = work < least_block_work;
  }

  /// The first output of a range.
  int64_t start_of(int64_t range) const { return range * panels / ranges * panel_outputs; }

  /// All rows, in the order of their experts.
  SmallVector<int64_t, 16> rows;
  SmallVector<RowBlock, 8> row_blocks;
  int64_t panels;
  int64_t ranges;
  /// Whether one thread should take them all.
  bool is_small;

 private:
  /// Fills `rows`, and returns the rows of each expert that has any.
  SmallVector<RowBlock, 8> group_by_expert(const PackedProduct& product) {
    rows.resize(product.rows());
    if (product.ids == nullptr) {
      std::iota(rows.begin(), rows.end(), 0);
      return {{0, 0, product.rows()}};
    }
    const int64_t experts = product.shape.experts;
    const auto expert_of = [&](int64_t row) {
      const int64_t id = product.ids->data<int64_t>()[row];
      if (id < -experts || id >= experts) fail_index(product.function(), id, experts);
      return id < 0 ? id + experts : id;
    };
    SmallVector<int64_t, 128> next(experts, 0);
    for (int64_t row = 0; row < product.rows(); ++row) ++next[expert_of(row)];
    SmallVector<RowBlock, 8> groups;
    for (int64_t expert = 0, first = 0; expert < experts; ++expert) {
      const int64_t count = std::exchange(next[expert], first);
      if (count > 0) groups.push_back({expert, first, count});
      first += count;
    }
    for (int64_t row = 0; row < product.rows(); ++row) rows[next[expert_of(row)]++] = row;
    return groups;
  }
};

/// Runs the epilogue on rows of a block's sums, which are still in cache.
class PackedEpilogue {
 public:
  PackedEpilogue(const PackedProduct& product, const Array& sums, int64_t columns)
      : product_(product), sums_(sums), columns_(columns) {
    const Program& program = *product.epilogue.program;
    const DType dtype = product.operands.back().dtype;
    if ((dtype == float32 || is_narrow_float(dtype)) && &program == &cast_program(float32, dtype))
      return;
    for (const Array& operand : product.operands) {
      arrays_.push_back(&operand);
      strides_.push_back(operand.strides[2]);
    }
    const std::size_t inputs = program.inputs.size();
    interpreter_.emplace(program.attachment<BytecodeFor<OutputUse::stored>>(),
                         product.epilogue.scalars, Arrays(arrays_).first(inputs),
                         Arrays(arrays_).subspan(inputs), strides_, columns);
  }

  /// A block's rows are too short for the hardware prefetcher to detect a stream.
  void prefetch(int64_t expert, int64_t row, int64_t column) const {
    for (const Array& operand : product_.operands) {
      if (operand.strides[1] == 0 || operand.strides[2] != 1) continue;
      const int64_t size = operand.dtype.itemsize();
      const std::byte* start = operand.data() + offset_in(operand, expert, row, column) * size;
      for (int64_t at = 0; at < columns_ * size; at += cache_line) prefetch_to_l2(start + at);
    }
  }

  /// Finishes the sums from `offset` on, as a row of the result from `column` on.
  void run(int64_t offset, int64_t expert, int64_t row, int64_t column) {
    SmallVector<int64_t, 8> offsets{offset};
    for (const Array& operand : product_.operands)
      offsets.push_back(offset_in(operand, expert, row, column));
    if (interpreter_) return interpreter_->run(offsets.data(), columns_);
    const Array& output = product_.operands.back();
    std::byte* to = output.data() + offsets[1] * output.dtype.itemsize();
    const float* from = sums_.data<float>() + offset;
    if (output.dtype == float32) {
      std::memcpy(to, from, columns_ * sizeof(float));
    } else {
      store_kernel(output.dtype)(to, from, nullptr, nullptr, columns_);
    }
  }

 private:
  static int64_t offset_in(const Array& operand, int64_t expert, int64_t row, int64_t column) {
    return expert * operand.strides[0] + row * operand.strides[1] + column * operand.strides[2];
  }

  const PackedProduct& product_;
  const Array& sums_;
  int64_t columns_;
  /// The inputs and then the outputs, with their strides along a row.
  SmallVector<const Array*, 8> arrays_{&sums_};
  SmallVector<int64_t, 8> strides_{1};
  /// There is none if the epilogue only rounds.
  std::optional<Interpreter> interpreter_;
};

class PackedGemm {
 public:
  explicit PackedGemm(const PackedProduct& product)
      : product_(product),
        weight_(product.shape, product.words.data()),
        kernels_(choose_kernels(product, weight_)),
        blocks_(product, kernels_),
        x_(product, weight_, kernels_, blocks_.rows) {}

  void run() const {
    if (product_.ids == nullptr && product_.rows() <= rows_per_read) return run_by_shares();
    // Neighbouring tasks have the same rows, which a thread may then still have in its cache.
    const auto run_task = [&](int64_t task) {
      const int64_t range = task % blocks_.ranges;
      run_block(blocks_.row_blocks[task / blocks_.ranges], blocks_.start_of(range),
                std::min(blocks_.start_of(range + 1), product_.shape.out));
    };
    const int64_t tasks = std::ssize(blocks_.row_blocks) * blocks_.ranges;
    if (!blocks_.is_small) return parallel_tasks(tasks, run_task);
    for (int64_t task = 0; task < tasks; ++task) run_task(task);
  }

 private:
  void run_by_shares() const {
    const TileLayout& layout = weight_.layout;
    const WeightShares shares(layout.tiles_per_expert, layout.bytes / layout.tiles_per_expert);
    const int64_t most_outputs = kernels_.most_block_sums / rows_per_read;
    parallel_tasks(shares.tasks(), [&](int64_t task) {
      const int64_t first = shares.start_of(task);
      const int64_t last = shares.start_of(task + 1);
      // The codes come first, but the kernels prefetch them best.
      for (const Section& section : layout.sections | std::views::reverse) {
        const int64_t bytes = (last - first) * section.tile_bytes();
        if (bytes > 0) shares.note(task, weight_.data + section.offset_of(first), bytes);
      }
      const int64_t end = std::min(last * tile_rows, product_.shape.out);
      for (int64_t begin = first * tile_rows; begin < end; begin += most_outputs)
        run_block(blocks_.row_blocks[0], begin, std::min(begin + most_outputs, end));
    });
  }

  void run_block(const RowBlock& block, int64_t begin, int64_t end) const {
    const int64_t first_tile = block.expert * weight_.layout.tiles_per_expert + begin / tile_rows;
    const int64_t tiles = ceil_div(end - begin, tile_rows);
    const int64_t* rows = &blocks_.rows[block.first];
    // An odd number of lines keeps the rows in different cache sets.
    const int64_t step = round_up(end - begin, panel_outputs) + tile_rows;
    const Array sums = task_array(product_.x.runtime(), {block.count * step}, float32);
    if (block.count == 1 && kernels_.multiply_row != nullptr) {
      kernels_.multiply_row(weight_, x_.terms_of(block.first), first_tile, tiles,
                            sums.data<float>());
    } else {
      multiply_panels(block, first_tile, tiles, sums.data<float>(), step);
    }
    PackedEpilogue epilogue(product_, sums, end - begin);
    for (int64_t i = 0; i < block.count; ++i) {
      if (const float factor = x_.factor_of(block.first + i); factor != 1) {
        for (float& sum : std::span(sums.data<float>() + i * step, end - begin)) sum *= factor;
      }
      if (i + rows_ahead < block.count)
        epilogue.prefetch(block.expert, rows[i + rows_ahead], begin);
      epilogue.run(i * step, block.expert, rows[i], begin);
    }
  }

  /// If x stays in cache, the weight is read in order, a whole panel at a time. Otherwise all
  /// panels take one range of terms before the next.
  void multiply_panels(const RowBlock& block, int64_t first_tile, int64_t tiles, float* sums,
                       int64_t step) const {
    const int64_t panels = ceil_div(tiles, panel_tiles);
    const int64_t passes = ceil_div(weight_.in, kernels_.panel_depth);
    const bool is_in_order = block.count * x_.row_bytes() <= most_cached_row_bytes;
    for (int64_t i = 0, panel = 0, pass = 0; i < panels * passes; ++i) {
      const int64_t tile = first_tile + panel * panel_tiles;
      PanelProduct product{.x = x_.terms_of(block.first),
                           .x_step = x_.row_bytes(),
                           .rows = block.count,
                           .tiles = {tile, std::min(tile + 1, first_tile + tiles - 1)},
                           .first_term = pass * kernels_.panel_depth,
                           .sums = sums + panel * panel_outputs,
                           .sums_step = step};
      if (is_in_order) {
        pass = (i + 1) % passes;
        panel = (i + 1) / passes;
      } else {
        product.first_row_ahead = panel * block.count / panels;
        product.rows_ahead = (panel + 1) * block.count / panels - product.first_row_ahead;
        panel = (i + 1) % panels;
        pass = (i + 1) / panels;
      }
      product.next_tile = first_tile + panel * panel_tiles;
      product.next_term = pass * kernels_.panel_depth;
      kernels_.multiply_panel(weight_, product);
    }
  }

  const PackedProduct& product_;
  TiledWeight weight_;
  PackedKernels kernels_;
  Blocks blocks_;
  PreparedRows x_;
};

}  // namespace

TiledWeight::TiledWeight(const PackedShape& shape, const std::byte* words)
    : format(*shape.format),
      layout(shape),
      data(words),
      in(shape.in),
      slices(ceil_div(in, slice_terms)),
      step_terms(layout.integers && format.group % slice_terms == 0 ? slice_terms
                                                                    : slice_terms / 2),
      steps_per_group(format.group / step_terms),
      steps_per_block(format.block / step_terms) {}

void CpuBackend::packed_matmul(const PackedProduct& product) { PackedGemm(product).run(); }

}  // namespace plait::detail::cpu
