// Divides matrix products among the threads. How they are divided never changes an element's sum.

#include "primitives/matmul.hpp"

#include "backends/cpu/backend.hpp"
#include "backends/cpu/scratch.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/cpu/thread_pool.hpp"

namespace plait::detail::cpu {
namespace {

/// Up to here a product is bound by reading b, and packing it would double that.
constexpr std::int64_t few_rows = 4;
/// Multiplications that are worth waking a thread for.
constexpr std::int64_t least_task_work = 1 << 17;

/// A batch of products, cut into blocks of the result.
class Product {
 public:
  /// With `by_few_rows`, `a` has the compute type and contiguous rows.
  Product(const Array& a, const Array& b, const Array& output, bool by_few_rows)
      : a_(a),
        b_(b),
        output_(output),
        shape_(a, b, output),
        kernels_(product_kernels(b.dtype)),
        by_few_rows_(by_few_rows) {}

  void run() {
    choose_blocks();
    const std::int64_t row_blocks = ceil_div(shape_.m, block_rows_);
    const std::int64_t column_blocks = ceil_div(shape_.n, block_columns_);
    const std::int64_t blocks = row_blocks * column_blocks;
    const std::int64_t grain = ceil_div(least_task_work, block_rows_ * block_columns_ * shape_.k);
    parallel_ranges(shape_.batch.count() * blocks, grain,
                    [&](std::int64_t begin, std::int64_t end) {
                      for (std::int64_t i = begin; i < end; ++i) {
                        run_block(i / blocks, i % blocks / column_blocks * block_rows_,
                                  i % column_blocks * block_columns_);
                      }
                    });
  }

 private:
  bool rounds_result() const { return is_narrow_float(output_.dtype); }

  /// Blocks as large as the caches allow, in a number that keeps the threads evenly busy.
  void choose_blocks() {
    const std::int64_t work = shape_.m * shape_.n * shape_.k;
    const std::int64_t threads = std::min<std::int64_t>(
        ceil_div(thread_count(), shape_.batch.count()), ceil_div(work, least_task_work));
    const auto even_size = [](std::int64_t size, std::int64_t parts, std::int64_t unit) {
      return std::min(size, round_up(ceil_div(size, parts), unit));
    };
    if (by_few_rows_) {
      // Rows of b are cut as little as possible; its columns are independent streams anyway.
      const std::int64_t widest = shape_.b_steps.row == 1 ? 256 : 4096;
      block_rows_ = shape_.m;
      block_columns_ = even_size(shape_.n, round_up(ceil_div(shape_.n, widest), threads), 16);
      return;
    }
    // Each block of rows packs b again, so rows are cut only once the columns run short.
    std::int64_t column_blocks = ceil_div(shape_.n, kernels_.block_columns);
    if (shape_.n >= 2 * kernels_.panel_columns * threads)
      column_blocks = round_up(column_blocks, threads);
    block_columns_ = even_size(shape_.n, column_blocks, kernels_.panel_columns);
    column_blocks = ceil_div(shape_.n, block_columns_);
    std::int64_t row_blocks = ceil_div(shape_.m, rounds_result() ? 1024 : 4096);
    const auto is_uneven = [&](std::int64_t blocks) {
      return blocks % threads != 0 && blocks < 8 * threads;
    };
    while (is_uneven(row_blocks * column_blocks)) ++row_blocks;
    block_rows_ = even_size(shape_.m, row_blocks, kernels_.panel_rows);
  }

  void run_block(std::int64_t batch, std::int64_t row, std::int64_t column) const {
    Loop::Offsets offsets(3, 0);
    shape_.batch.advance(offsets, batch);
    const auto block = [&](const Array& array, std::size_t operand, MatmulShape::Steps steps,
                           std::int64_t i, std::int64_t j) {
      const std::int64_t offset = offsets[operand] + i * steps.row + j * steps.column;
      return Matrix{array.data() + offset * array.dtype.itemsize(), steps.row, steps.column};
    };
    const Matrix a = block(a_, MatmulShape::left, shape_.a_steps, row, 0);
    const Matrix b = block(b_, MatmulShape::right, shape_.b_steps, 0, column);
    const Matrix result = block(output_, MatmulShape::result, {shape_.n, 1}, row, column);
    const std::int64_t m = std::min(block_rows_, shape_.m - row);
    const std::int64_t n = std::min(block_columns_, shape_.n - column);

    const std::int64_t size = compute_type(a_.dtype).itemsize();
    const std::int64_t packing_bytes = by_few_rows_ ? 0 : kernels_.scratch_elements * size;
    std::byte* scratch = thread_scratch(packing_bytes + (rounds_result() ? m * n * size : 0));
    const Matrix sums = rounds_result() ? Matrix{scratch + packing_bytes, n, 1} : result;
    if (by_few_rows_) {
      kernels_.multiply_few_rows(a, b, sums, m, n, shape_.k);
    } else {
      kernels_.multiply_block(a, b, sums, m, n, shape_.k, scratch);
    }
    if (!rounds_result()) return;
    const TileKernel round = store_kernel(output_.dtype);
    for (std::int64_t i = 0; i < m; ++i) {
      round(result.data + i * shape_.n * output_.dtype.itemsize(), sums.data + i * n * size,
            nullptr, nullptr, n);
    }
  }

  const Array& a_;
  const Array& b_;
  const Array& output_;
  MatmulShape shape_;
  ProductKernels kernels_;
  bool by_few_rows_;
  std::int64_t block_rows_ = 0;
  std::int64_t block_columns_ = 0;
};

Array transposed(const Array& matrices) {
  Dims order = iota(matrices.rank());
  std::swap(order[order.size() - 2], order.back());
  return matrices.with_layout(matrices.permuted(order));
}

bool has_few_rows(const MatmulShape& shape) {
  return shape.m <= few_rows && (shape.b_steps.row == 1 || shape.b_steps.column == 1);
}

}  // namespace

void CpuBackend::matmul(const Matmul& matmul, const Array& a, const Array& b, const Array& output) {
  const MatmulShape shape(a, b, output);
  if (has_few_rows(shape)) {
    const DType wide = compute_type(a.dtype);
    const bool is_ready = a.dtype == wide && shape.a_steps.column == 1;
    return Product(is_ready ? a : copy_as(a, wide, matmul.function()), b, output, true).run();
  }
  if (shape.n == 1 && has_few_rows(MatmulShape(transposed(b), transposed(a), transposed(output)))) {
    // A single column lies in memory as a single row does.
    return this->matmul(matmul, transposed(b), transposed(a), transposed(output));
  }
  Product(a, b, output, false).run();
}

}  // namespace plait::detail::cpu
