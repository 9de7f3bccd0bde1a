// Divides a batched GEMM among the threads, in blocks of M and N. K is never split between threads,
// so results do not depend on their number.

#include "backends/cpu/gemm/gemm_block.hpp"
#include "backends/cpu/runtime/backend.hpp"
#include "platform/thread_pool.hpp"

namespace plait::detail::cpu {
namespace {

using std::int64_t;
using Form = FusedMatmul::Form;

/// The least number of multiplications that is worth waking a thread for.
constexpr int64_t least_task_work = 1 << 17;
/// An epilogue spends more time starting shorter rows than computing them.
constexpr int64_t least_fused_columns = 16;

struct BlockSize {
  int64_t rows;
  int64_t columns;
};

int64_t even_size(int64_t size, int64_t parts, int64_t unit) {
  return std::min(size, round_up(ceil_div(size, parts), unit));
}

int64_t choose_columns(const GemmProblem& problem, int64_t threads) {
  const int64_t n = problem.shape.n;
  if (problem.form == Form::block_scaled) return std::min(n, FusedMatmul::scale_block);
  if (problem.uses_gemv) {
    // A row-major b streams best in long rows. The columns of a column-major b are separate streams
    // however they are divided.
    const int64_t widest = problem.shape.b_steps.row == 1 ? 256 : 4096;
    return even_size(n, round_up(ceil_div(n, widest), threads), 16);
  }
  int64_t blocks = ceil_div(n, problem.kernels.block_columns);
  if (n >= 2 * problem.kernels.panel_columns * threads) blocks = round_up(blocks, threads);
  return even_size(n, blocks, problem.kernels.panel_columns);
}

/// Blocks as large as the caches allow, in a number that keeps the threads evenly busy.
BlockSize choose_blocks(const GemmProblem& problem) {
  const MatmulShape& shape = problem.shape;
  const int64_t threads = std::min<int64_t>(ceil_div(thread_count(), shape.batch.count()),
                                            ceil_div(shape.m * shape.n * shape.k, least_task_work));
  const int64_t columns = choose_columns(problem, threads);
  if (problem.uses_gemv) return {shape.m, columns};
  // Each block of rows packs b again, so M is divided only when N gives too few blocks.
  const int64_t column_blocks = ceil_div(shape.n, columns);
  const bool buffers_accumulators = problem.outputs[0]->dtype != compute_type(problem.a().dtype);
  int64_t row_blocks = ceil_div(shape.m, buffers_accumulators ? 1024 : 4096);
  // A narrow last block leaves one thread idle, unless each gets one.
  const bool is_ragged =
      column_blocks * columns - shape.n > columns / 4 && shape.m >= 256 * threads;
  const auto is_uneven = [&](int64_t blocks) {
    return (is_ragged ? row_blocks : blocks) % threads != 0 && blocks < 8 * threads;
  };
  while (is_uneven(row_blocks * column_blocks)) ++row_blocks;
  return {even_size(shape.m, row_blocks, problem.kernels.panel_rows), columns};
}

void run(const GemmProblem& problem) {
  const MatmulShape& shape = problem.shape;
  const BlockSize size = choose_blocks(problem);
  const int64_t column_blocks = ceil_div(shape.n, size.columns);
  const int64_t blocks = ceil_div(shape.m, size.rows) * column_blocks;
  const int64_t grain = ceil_div(least_task_work, size.rows * size.columns * shape.k);
  parallel_ranges(shape.batch.count() * blocks, grain, [&](int64_t begin, int64_t end) {
    BlockGemm multiplier(problem, size.rows, size.columns);
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = i % blocks / column_blocks * size.rows;
      const int64_t column = i % column_blocks * size.columns;
      multiplier.run({i / blocks, row, column, std::min(size.rows, shape.m - row),
                      std::min(size.columns, shape.n - column)});
    }
  });
}

Array transposed(const Array& matrices) {
  Dims order = iota(matrices.rank());
  std::swap(order[order.size() - 2], order.back());
  return matrices.with_layout(matrices.permuted(order));
}

void gemm_into(Form form, Arrays operands, const Array& accumulators, const char* function) {
  const std::array outputs{&accumulators};
  const GemmProblem problem(form, operands, nullptr, {}, outputs, function);
  if (problem.uses_gemv || form != Form::dense || problem.shape.n > 1) return run(problem);
  // A result with N = 1 has the layout of its transpose, which the GEMV kernel may suit.
  const std::array flipped{transposed(problem.b()), transposed(problem.a()),
                           transposed(accumulators)};
  const std::array arrays{flipped.data(), &flipped[1], &flipped[2]};
  const GemmProblem as_row(form, Arrays(arrays).first(2), nullptr, {}, Arrays(arrays).last(1),
                           function);
  run(as_row.uses_gemv ? as_row : problem);
}

}  // namespace

void CpuBackend::matmul(const Matmul& matmul, const Array& a, const Array& b, const Array& output) {
  gemm_into(Form::dense, std::array{&a, &b}, output, matmul.function());
}

void CpuBackend::fused_matmul(const FusedMatmul& product, Arrays inputs, Arrays outputs) {
  const char* function = product.function();
  const Map& epilogue = product.epilogue;
  const Arrays operands = inputs.first(product.operands().size());
  const DType accumulator_dtype = epilogue.program->inputs[0];
  const DType dtype = outputs[0]->dtype;
  // The kernels convert a narrow b, but only to `float32`.
  if (accumulator_dtype == float64 && inputs[1]->dtype != float64)
    return Backend::fused_matmul(product, inputs, outputs);
  const bool only_rounds =
      dtype == accumulator_dtype || (accumulator_dtype == float32 && is_narrow_float(dtype));
  if (only_rounds && epilogue.program == &cast_program(accumulator_dtype, dtype)) {
    gemm_into(product.form, operands, *outputs[0], function);
  } else if (epilogue.shape.back() < least_fused_columns) {
    const Array accumulators = Array::allocate(*this, epilogue.shape, accumulator_dtype, function);
    gemm_into(product.form, operands, accumulators, function);
    product.finish(*this, accumulators, inputs, outputs);
  } else {
    run({product.form, operands, &epilogue, inputs.subspan(operands.size()), outputs, function});
  }
}

}  // namespace plait::detail::cpu
