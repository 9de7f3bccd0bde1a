// Divides a batched GEMM among the threads, in blocks of M and N. Only a small result has K split,
// at places that depend on the shape alone, so results do not depend on the number of threads.

#include "backends/cpu/gemm/gemm_block.hpp"
#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/runtime/weight_shares.hpp"
#include "platform/thread_pool.hpp"
#include "primitives/reduce.hpp"

namespace plait::detail::cpu {
namespace {

using std::int64_t;
using Form = FusedMatmul::Form;

/// The least number of multiplications that is worth waking a thread for.
constexpr int64_t least_task_work = 1 << 17;
/// A block with this many hardly notices that it packs its operands anew.
constexpr int64_t ample_block_work = 1 << 27;
/// An epilogue spends more time starting shorter rows than computing them.
constexpr int64_t least_fused_columns = 16;

struct BlockSize {
  int64_t rows;
  int64_t columns;
};

int64_t even_size(int64_t size, int64_t parts, int64_t unit) {
  return std::min(size, round_up(ceil_div(size, parts), unit));
}

int64_t gemv_columns(const MatmulShape& shape, int64_t threads) {
  // A row-major b streams best in long rows. The columns of a column-major b are separate streams
  // however they are divided.
  const int64_t widest = shape.b_steps.row == 1 ? 256 : 4096;
  return even_size(shape.n, round_up(ceil_div(shape.n, widest), threads), 16);
}

/// The time for each unit of K, in multiplications. Each block fetches its parts of a and b into
/// its own core's cache, where a shared packed operand would have to travel too.
int64_t time_with(BlockSize size, const GemmProblem& problem, int64_t threads) {
  const GemmKernels& kernels = problem.kernels;
  const int64_t blocks =
      ceil_div(problem.shape.m, size.rows) * ceil_div(problem.shape.n, size.columns);
  // A partial panel has fewer multiplications, but as many loads of a.
  const int64_t columns = (size.columns + round_up(size.columns, kernels.panel_columns)) / 2;
  return ceil_div(blocks, threads) * (round_up(size.rows, kernels.panel_rows) * columns +
                                      kernels.fetch_cost * (size.columns + size.rows / 2));
}

/// Blocks that the caches hold, in the grid with which the threads end soonest.
BlockSize choose_blocks(const GemmProblem& problem) {
  const MatmulShape& shape = problem.shape;
  const GemmKernels& kernels = problem.kernels;
  const int64_t work = shape.m * shape.n * shape.k;
  int64_t threads = std::min<int64_t>(ceil_div(available_threads(), shape.batch.count()),
                                      ceil_div(work, least_task_work));
  const bool has_scales = problem.form == Form::block_scaled;
  const auto columns_for = [&](int64_t blocks, int64_t unit) {
    return has_scales ? std::min(shape.n, FusedMatmul::scale_block)
                      : even_size(shape.n, blocks, unit);
  };
  if (problem.uses_gemv)
    return {shape.m, has_scales ? columns_for(1, 1) : gemv_columns(shape, threads)};
  const bool buffers_accumulators = problem.outputs[0]->dtype != compute_type(problem.a().dtype);
  const int64_t least_down = ceil_div(shape.m, buffers_accumulators ? 1024 : 4096);
  const int64_t least_across = ceil_div(shape.n, kernels.block_columns);
  BlockSize best{even_size(shape.m, least_down, kernels.panel_rows),
                 columns_for(least_across, kernels.panel_columns)};
  if (threads == 1) return best;
  // Several blocks for each thread even out slow cores, and keep more of each block in L2.
  threads *= std::clamp<int64_t>(work / (threads * ample_block_work), 1, 4);
  int64_t least_time = time_with(best, problem, threads);
  for (int64_t across = least_across; across < least_across + threads; ++across) {
    const int64_t columns = columns_for(across, std::min<int64_t>(kernels.panel_columns, 16));
    const int64_t blocks = ceil_div(shape.n, columns);
    for (int64_t waves = ceil_div(blocks * least_down, threads), tries = 0; tries < 3;
         ++waves, ++tries) {
      const BlockSize size{even_size(shape.m, waves * threads / blocks, kernels.panel_rows),
                           columns};
      if (const int64_t time = time_with(size, problem, threads); time < least_time) {
        least_time = time;
        best = size;
      }
    }
  }
  return best;
}

/// A GEMV whose b is a weight: its columns follow each other in memory.
void run_by_shares(const GemmProblem& problem) {
  constexpr int64_t unit = 4;
  constexpr int64_t most_columns = 256;
  const MatmulShape& shape = problem.shape;
  const int64_t column_bytes = shape.k * problem.b().dtype.itemsize();
  const WeightShares shares(ceil_div(shape.n, unit), unit * column_bytes);
  parallel_tasks(shares.tasks(), [&](int64_t task) {
    const int64_t begin = unit * shares.start_of(task);
    const int64_t end = std::min(unit * shares.start_of(task + 1), shape.n);
    if (begin >= end) return;
    shares.note(task, problem.b().data() + begin * column_bytes, (end - begin) * column_bytes);
    const int64_t columns = even_size(end - begin, ceil_div(end - begin, most_columns), 16);
    BlockGemm multiplier(problem, shape.m, columns);
    for (int64_t column = begin; column < end; column += columns)
      multiplier.run({0, 0, column, shape.m, std::min(columns, end - column)});
  });
}

void run(const GemmProblem& problem) {
  const MatmulShape& shape = problem.shape;
  if (problem.uses_gemv && problem.form == Form::dense && shape.batch.count() == 1 &&
      shape.b_steps.row == 1 && shape.b_steps.column == shape.k) {
    return run_by_shares(problem);
  }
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

/// How many splits of K a product has. A dot product or a Gram matrix has too few blocks without
/// them.
int64_t splits_of(const Array& a, const Array& output) {
  constexpr int64_t most_results = 128 * 128;
  constexpr int64_t most_splits = 64;
  const int64_t m = a.shape[a.rank() - 2];
  const int64_t n = output.shape.back();
  if (output.count() != m * n || m * n > most_results || std::max(m, n) > 256) return 1;
  // Each split repays its start, and the sum of its results.
  const int64_t least_depth = std::max<int64_t>((1 << 16) / (m + n), 2048);
  return std::clamp<int64_t>(a.shape.back() / least_depth, 1, most_splits);
}

/// Multiplies equal splits of K as a batch, and adds up their results.
void gemm_by_splits(Backend& backend, const Array& a, const Array& b, const Array& output,
                    int64_t splits, const char* function) {
  const MatmulShape shape(a, b, output);
  const int64_t depth = round_up(ceil_div(shape.k, splits), GemmKernels::depth_unit);
  const int64_t whole = shape.k / depth;
  const Array partials = Array::allocate(backend, {ceil_div(shape.k, depth), shape.m, shape.n},
                                         compute_type(a.dtype), function);
  const auto multiply = [&](int64_t first, int64_t count, int64_t terms) {
    const auto [a_row, a_term] = shape.a_steps;
    const auto [b_term, b_column] = shape.b_steps;
    const Array left = a.with_layout({{count, shape.m, terms},
                                      {depth * a_term, a_row, a_term},
                                      a.offset + first * depth * a_term});
    const Array right = b.with_layout({{count, terms, shape.n},
                                       {depth * b_term, b_term, b_column},
                                       b.offset + first * depth * b_term});
    gemm_into(Form::dense, std::array{&left, &right},
              partials.with_layout(partials.sliced(0, first, count)), function);
  };
  multiply(0, whole, depth);
  if (shape.k % depth != 0) multiply(whole, 1, shape.k % depth);
  Reduce::combine_partials(backend, Combine::add, partials,
                           output.with_layout({{shape.m, shape.n}, {shape.n, 1}, output.offset}),
                           function);
}

/// A stack of matrices that would fill only a corner of the micro-kernel's registers.
template <class T, int depth>
void multiply_tiny(const MatmulShape& shape, const T* a, const T* b, T* c) {
  const auto multiply_run = [&](Loop::Offsets offsets, int64_t length) {
    const auto [a_row, a_term] = shape.a_steps;
    const auto [b_term, b_column] = shape.b_steps;
    const int64_t m = shape.m, n = shape.n;
    const auto steps = shape.batch.strides(shape.batch.rank() - 1);
    for (int64_t matrix = 0; matrix < length; ++matrix) {
      const T* left = a + offsets[MatmulShape::left] + matrix * steps[MatmulShape::left];
      const T* right = b + offsets[MatmulShape::right] + matrix * steps[MatmulShape::right];
      T* sums = c + offsets[MatmulShape::result] + matrix * steps[MatmulShape::result];
      for (int64_t i = 0; i < m; ++i) {
        for (int64_t j = 0; j < n; ++j) {
          T sum = 0;
#pragma GCC unroll 4
          for (int p = 0; p < depth; ++p)
            sum += left[i * a_row + p * a_term] * right[p * b_term + j * b_column];
          sums[i * n + j] = sum;
        }
      }
    }
  };
  parallel_ranges(shape.batch.count(), 1024, [&](int64_t begin, int64_t end) {
    shape.batch.for_each_run(begin, end, Loop::Offsets(3, 0), multiply_run);
  });
}

template <class T>
void multiply_tiny(const Array& a, const Array& b, const Array& output) {
  constexpr std::array by_depth{multiply_tiny<T, 1>, multiply_tiny<T, 2>, multiply_tiny<T, 3>,
                                multiply_tiny<T, 4>};
  const MatmulShape shape(a, b, output);
  by_depth[shape.k - 1](shape, a.data<T>(), b.data<T>(), output.data<T>());
}

}  // namespace

void CpuBackend::matmul(const Matmul& matmul, const Array& a, const Array& b, const Array& output) {
  const int64_t depth = a.shape.back();
  if (depth >= 1 && std::max({a.shape[a.rank() - 2], depth, b.shape.back()}) <= 4) {
    if (a.dtype == float32) return multiply_tiny<float>(a, b, output);
    if (a.dtype == float64) return multiply_tiny<double>(a, b, output);
  }
  const int64_t splits = splits_of(a, output);
  if (splits > 1) return gemm_by_splits(*this, a, b, output, splits, matmul.function());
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
