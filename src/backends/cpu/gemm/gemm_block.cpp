// The outer loops of a GEMM in the manner of GotoBLAS and BLIS: for each block of K, pack b once
// and run strips of a against it. The epilogue runs on each strip as soon as it is complete.

#include "backends/cpu/gemm/gemm_block.hpp"

#include "backends/cpu/runtime/scratch.hpp"
#include "backends/cpu/runtime/task_array.hpp"
#include "backends/cpu/simd/strided.hpp"

namespace plait::detail::cpu {
namespace {

using std::int64_t;
using Form = FusedMatmul::Form;

/// An operand of this size does not stay in L2 beside the product's.
constexpr std::size_t least_cold_bytes = 1 << 19;
/// Fewer multiplications do not repay setting up AMX's tiles.
constexpr int64_t least_amx_work = 1 << 14;

/// Whether a product is bound by reading b, so that packing it would double the time.
bool reads_b_in_place(const MatmulShape& shape, Form form) {
  if (shape.b_steps.row == 1) return shape.m <= (shape.k >= 256 ? 8 : 4);
  return shape.m <= 4 && shape.b_steps.column == 1 && form != Form::sparse;
}

/// The kernels that pack b's dtype, and multiply a's.
GemmKernels kernels_for(DType a, DType b, Form form, const MatmulShape& shape) {
  // With block scales, a is `float32` by the time it is multiplied.
  if (form == Form::block_scaled) a = compute_type(a);
  const bool has_words = a.itemsize() == 1 || (a == bfloat16 && b == a && form == Form::dense);
  const auto of = [&](DType dtype) {
    if (has_words) {
      const bool suits_amx = shape.m * shape.n * shape.k >= least_amx_work;
      if (const auto kernels = word_gemm_kernels(dtype, suits_amx)) return *kernels;
    }
    return form == Form::sparse ? sparse_gemm_kernels(dtype) : gemm_kernels(dtype);
  };
  GemmKernels kernels = of(b);
  if (a != b) kernels.multiply_packed = of(a).multiply_packed;
  return kernels;
}

Matrix moved(Matrix matrix, int64_t rows, int64_t columns, DType dtype) {
  matrix.data += (rows * matrix.row_step + columns * matrix.column_step) * dtype.itemsize();
  return matrix;
}

/// The offset in `scales` of the matrix that belongs to a row of the result. `row` counts through
/// all the matrices of the batch.
int64_t matrix_offset(const Array& scales, const Shape& result, int64_t row) {
  int64_t offset = 0;
  int64_t rest = row / result[result.size() - 2];
  for (int back = 3; back <= scales.rank(); ++back) {
    const int64_t size = result[result.size() - back];
    const int axis = scales.rank() - back;
    if (scales.shape[axis] > 1) offset += rest % size * scales.strides[axis];
    rest /= size;
  }
  return offset;
}

}  // namespace

GemmProblem::GemmProblem(Form kind, Arrays factors, const Map* finish, Arrays other_inputs,
                         Arrays results, const char* caller)
    : form(kind),
      operands(factors),
      epilogue(finish),
      others(other_inputs),
      outputs(results),
      function(caller),
      shape(a(), b(), *outputs[0]),
      uses_gemv(reads_b_in_place(shape, form)),
      kernels(kernels_for(a().dtype, b().dtype, form, shape)),
      swaps_operands(shape.m <= kernels.most_swapped_rows && shape.n > shape.m &&
                     shape.b_steps.row == 1 && form == Form::dense && a().dtype == b().dtype) {}

EpilogueRunner::EpilogueRunner(const GemmProblem& problem, const Array& accumulators,
                               int64_t columns)
    : bytecode_(problem.epilogue->program->attachment<BytecodeFor<OutputUse::stored>>()),
      arrays_{&accumulators},
      along_({}, 0),
      across_({}, 0) {
  for (const Array* other : problem.others) arrays_.push_back(other);
  for (const Array* output : problem.outputs) arrays_.push_back(output);
  const Arrays inputs = Arrays(arrays_).first(1 + problem.others.size());
  // The loop sees the accumulators as one broadcast element, and `run` supplies each row's offset.
  const Loop whole = problem.epilogue->loop(inputs, problem.outputs, false);
  AxisSet last;
  last.insert(whole.rank() - 1);
  along_ = whole.restricted(last, true);
  along_.stride(0, 0) = 1;
  across_ = whole.restricted(last, false);
  across_.merge_axes();
  for (std::size_t i = 1; i < arrays_.size(); ++i) {
    const Array& array = *arrays_[i];
    if (array.byte_count() >= least_cold_bytes && array.storage != accumulators.storage &&
        along_.stride(0, i) == 1 && across_.inner_stride(i) != 0) {
      cold_.push_back(i);
    }
  }
  interpreter_.emplace(bytecode_, problem.epilogue->scalars, inputs, problem.outputs,
                       along_.strides(0), columns, &prefetcher_);
}

void EpilogueRunner::run(int64_t row, int64_t rows, int64_t column, int64_t columns,
                         Matrix accumulators) {
  Loop::Offsets origin(along_.operands(), 0);
  along_.step(origin, 0, column);
  int64_t next_row = (accumulators.data - arrays_[0]->data()) / arrays_[0]->dtype.itemsize();
  across_.for_each_run(row, row + rows, origin, [&](Loop::Offsets offsets, int64_t length) {
    for (int64_t i = 0; i < length; ++i, next_row += accumulators.row_step) {
      offsets[0] = next_row;
      if (!cold_.empty()) prefetch_later_row(offsets, columns);
      interpreter_->run(offsets.data(), columns);
      across_.step(offsets, across_.rank() - 1, 1);
    }
  });
}

// A block's rows are too short for the hardware prefetcher to detect a stream.
void EpilogueRunner::prefetch_later_row(const Loop::Offsets& offsets, int64_t columns) {
  constexpr int64_t rows_ahead = 4;
  const int64_t lines = std::ssize(cold_) * (columns * 4 / cache_line + 1);
  prefetcher_.restart(ceil_div(lines, std::max<int64_t>(std::ssize(bytecode_.calls), 1)));
  for (const std::size_t i : cold_) {
    const int64_t size = arrays_[i]->dtype.itemsize();
    prefetcher_.add(arrays_[i]->data() + (offsets[i] + rows_ahead * across_.inner_stride(i)) * size,
                    columns * size);
  }
}

BlockGemm::BlockGemm(const GemmProblem& problem, int64_t rows, int64_t columns)
    : problem_(problem),
      compute_(compute_type(problem.a().dtype)),
      strip_rows_(round_up(48, problem.kernels.panel_rows)),
      accumulates_in_output_(problem.outputs[0]->dtype == compute_) {
  const int64_t k = problem.shape.k;
  // K is divided evenly, so that no pass over the accumulators handles only a sliver of it.
  block_depth_ =
      round_up(ceil_div(k, ceil_div(k, problem.kernels.block_depth)), GemmKernels::depth_unit);
  if (problem.epilogue == nullptr && accumulates_in_output_) return;
  const int64_t held =
      (block_depth_ >= k ? std::min(rows, strip_rows_) : rows) * round_up(columns, 16);
  // Threads that all counted references to the output's storage would wait for each other.
  const Array& output = *problem.outputs[0];
  accumulators_ =
      accumulates_in_output_
          ? Array{output, output.dtype, {std::shared_ptr<Storage>(), output.storage.get()}}
          : task_array(problem.a().runtime(), {held}, compute_);
  accumulators_.shape = accumulators_.strides = {};
  if (problem.epilogue != nullptr) epilogue_.emplace(problem, accumulators_, columns);
}

void BlockGemm::run(const GemmBlock& block) {
  locate(block);
  if (problem_.uses_gemv) {
    multiply_by_gemv();
  } else if (problem_.swaps_operands) {
    multiply_swapped();
  } else {
    multiply_packed();
  }
}

void BlockGemm::locate(const GemmBlock& block) {
  const MatmulShape& shape = problem_.shape;
  Loop::Offsets offsets(3, 0);
  shape.batch.advance(offsets, block.batch);
  const auto matrix = [&](const Array& array, std::size_t operand, MatmulShape::Steps steps) {
    return Matrix{array.data() + offsets[operand] * array.dtype.itemsize(), steps.row,
                  steps.column};
  };
  block_ = block;
  result_row_ = offsets[MatmulShape::result] / shape.n + block.row;
  a_ = moved(matrix(problem_.a(), MatmulShape::left, shape.a_steps), block.row, 0,
             problem_.a().dtype);
  b_ = {matrix(problem_.b(), MatmulShape::right, shape.b_steps)};
  if (problem_.form == Form::sparse) {
    const Array& metadata = problem_.operand(FusedMatmul::Operand::metadata);
    b_.masks = metadata.data<std::uint32_t>();
    b_.mask_step = metadata.shape[1];
  }
  b_ = b_.from(0, block.column, problem_.b().dtype.itemsize());
}

void BlockGemm::multiply_by_gemv() {
  const int64_t k = problem_.shape.k;
  const bool is_ready = problem_.a().dtype == compute_ && a_.column_step == 1;
  gemv_kernel(problem_.b().dtype)(is_ready ? a_ : stage(0, block_.rows, 0, k), b_,
                                  accumulators_from(0), block_.rows, block_.columns, k);
  finish(0, block_.rows);
}

void BlockGemm::multiply_packed() {
  const int64_t k = problem_.shape.k;
  const DType dtype = problem_.a().dtype;
  const bool is_staged = problem_.form == Form::block_scaled;
  const auto multiply = problem_.kernels.multiply_packed;
  std::byte* scratch = thread_scratch(problem_.kernels.scratch_elements * compute_.itemsize());
  for (int64_t p = 0; p < k; p += block_depth_) {
    const int64_t depth = std::min(block_depth_, k - p);
    problem_.kernels.pack_block(b_.from(p, 0, problem_.b().dtype.itemsize()), block_.columns, depth,
                                block_depth_, scratch);
    for (int64_t i = 0; i < block_.rows; i += strip_rows_) {
      const int64_t rows = std::min(strip_rows_, block_.rows - i);
      multiply(is_staged ? stage(i, rows, p, depth) : moved(a_, i, p, dtype), accumulators_from(i),
               rows, block_.columns, depth, block_depth_, p > 0, scratch);
      if (p + depth == k) finish(i, rows);
    }
  }
}

void BlockGemm::multiply_swapped() {
  const GemmKernels& kernels = problem_.kernels;
  const DType dtype = problem_.a().dtype;
  const int size = compute_.itemsize();
  const int64_t k = problem_.shape.k;
  const int64_t rows = block_.rows;
  const auto transposed = [](Matrix x) { return Matrix{x.data, x.column_step, x.row_step}; };
  const int64_t packing_bytes = kernels.scratch_elements * size;
  const int64_t step = round_up(rows, kernels.panel_columns);
  std::byte* scratch = thread_scratch(packing_bytes + block_.columns * step * size);
  const Matrix sums{scratch + packing_bytes, step, 1};
  for (int64_t p = 0; p < k; p += block_depth_) {
    const int64_t depth = std::min(block_depth_, k - p);
    kernels.pack_block({transposed(moved(a_, 0, p, dtype))}, rows, depth, block_depth_, scratch);
    kernels.multiply_packed(transposed(moved(b_.values, p, 0, dtype)), sums, block_.columns, rows,
                            depth, block_depth_, p > 0, scratch);
  }
  for (int64_t i = 0; i < rows; i += strip_rows_) {
    const int64_t count = std::min(strip_rows_, rows - i);
    transpose_kernel(size)(transposed(moved(sums, 0, i, compute_)), accumulators_from(i), count,
                           block_.columns);
    finish(i, count);
  }
}

Matrix BlockGemm::stage(int64_t row, int64_t rows, int64_t first_k, int64_t depth) {
  constexpr int64_t piece = FusedMatmul::scale_block;
  const DType dtype = problem_.a().dtype;
  const int size = dtype.itemsize();
  const int staged_size = compute_.itemsize();
  const bool has_scales = problem_.form == Form::block_scaled;
  const TileKernel convert = load_kernel(dtype);
  const ScaledLoadKernel convert_scaled = has_scales ? scaled_load_kernel(dtype) : nullptr;
  const int64_t step = depth + 16;
  staged_.resize(std::max<std::size_t>(staged_.size(), rows * step * staged_size));
  for (int64_t i = 0; i < rows; ++i) {
    const RowScales scales = has_scales ? scales_of(row + i) : RowScales{};
    const std::byte* row_start = moved(a_, row + i, first_k, dtype).data;
    for (int64_t p = 0, n = 0; p < depth; p += n) {
      alignas(64) std::byte buffer[piece * sizeof(float)];
      n = std::min(piece - (first_k + p) % piece, depth - p);
      const std::byte* from = row_start + p * a_.column_step * size;
      std::byte* to = staged_.data() + (i * step + p) * staged_size;
      if (convert == nullptr || a_.column_step != 1) {
        copy_strided(convert == nullptr ? to : buffer, size, from, a_.column_step * size, n, size);
        from = buffer;
      }
      if (has_scales) {
        convert_scaled(reinterpret_cast<float*>(to), from, scales.at(first_k + p), n);
      } else if (convert != nullptr) {
        convert(to, from, nullptr, nullptr, n);
      }
    }
  }
  return {staged_.data(), step, 1};
}

BlockGemm::RowScales BlockGemm::scales_of(int64_t row) const {
  const Shape& result = problem_.outputs[0]->shape;
  const int64_t at = result_row_ + row;
  const auto matrix = [&](const Array& scales) {
    return scales.data<float>() + matrix_offset(scales, result, at);
  };
  const Array& of_a = problem_.operand(FusedMatmul::Operand::a_scales);
  const Array& of_b = problem_.operand(FusedMatmul::Operand::b_scales);
  return {matrix(of_a) + at % result[result.size() - 2] * of_a.strides[of_a.rank() - 2],
          of_a.strides.back(),
          matrix(of_b) + block_.column / FusedMatmul::scale_block * of_b.strides.back(),
          of_b.strides[of_b.rank() - 2]};
}

Matrix BlockGemm::output_from(int64_t row) const {
  const Array& output = *problem_.outputs[0];
  return moved({output.data(), problem_.shape.n, 1}, result_row_ + row, block_.column,
               output.dtype);
}

Matrix BlockGemm::accumulators_from(int64_t row) const {
  if (accumulates_in_output_) return output_from(row);
  return moved({accumulators_.data(), round_up(block_.columns, 16), 1},
               block_depth_ >= problem_.shape.k ? 0 : row, 0, compute_);
}

void BlockGemm::finish(int64_t row, int64_t rows) {
  const Matrix accumulators = accumulators_from(row);
  if (epilogue_)
    return epilogue_->run(result_row_ + row, rows, block_.column, block_.columns, accumulators);
  if (accumulates_in_output_) return;
  const DType dtype = problem_.outputs[0]->dtype;
  const TileKernel round = store_kernel(dtype);
  const Matrix output = output_from(row);
  const int64_t step = output.row_step * dtype.itemsize();
  for (int64_t i = 0; i < rows; ++i) {
    round(output.data + i * step, accumulators.data + i * accumulators.row_step * sizeof(float),
          nullptr, nullptr, block_.columns);
  }
}

}  // namespace plait::detail::cpu
