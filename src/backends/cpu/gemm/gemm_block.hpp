#pragma once

// One thread's part of a GEMM, which it computes a block of the result at a time.

#include "backends/cpu/gemm/simd_matmul.hpp"
#include "backends/cpu/map/interpreter.hpp"
#include "primitives/fused_matmul.hpp"
#include "primitives/matmul.hpp"

namespace plait::detail::cpu {

/// A batched GEMM of a [M, K] and b [K, N]. The arrays are those of a `FusedMatmul`.
struct GemmProblem {
  /// Without an epilogue, the only output takes the accumulators, rounded if it is a narrow float.
  GemmProblem(FusedMatmul::Form kind, Arrays factors, const Map* finish, Arrays other_inputs,
              Arrays results, const char* caller);

  const Array& a() const { return *operands[0]; }
  const Array& b() const { return *operands[1]; }
  const Array& operand(FusedMatmul::Operand name) const {
    return *FusedMatmul::operands_of(form).find(name, operands);
  }

  FusedMatmul::Form form;
  Arrays operands;
  const Map* epilogue;
  Arrays others;
  Arrays outputs;
  const char* function;
  MatmulShape shape;
  /// Whether M is so small that the GEMV kernel reads b in place, without packing it.
  bool uses_gemv;
  GemmKernels kernels;
  bool swaps_operands;
};

/// A block of one result matrix. With block scales, its columns lie in one scale block.
struct GemmBlock {
  std::int64_t batch;
  std::int64_t row;
  std::int64_t column;
  std::int64_t rows;
  std::int64_t columns;
};

/// Runs the fused epilogue on rows of accumulators that are still in cache.
class EpilogueRunner {
 public:
  /// The accumulators will lie in that array, in contiguous rows of at most `columns`.
  EpilogueRunner(const GemmProblem& problem, const Array& accumulators, std::int64_t columns);

  /// Runs on a block of the result. `row` counts through all the matrices of the batch.
  void run(std::int64_t row, std::int64_t rows, std::int64_t column, std::int64_t columns,
           Matrix accumulators);

 private:
  void prefetch_later_row(const Loop::Offsets& offsets, std::int64_t columns);

  const Bytecode& bytecode_;
  /// The inputs, and then the outputs.
  SmallVector<const Array*, 8> arrays_;
  /// The strides along a row, and from row to row.
  Loop along_;
  Loop across_;
  /// The large operands that the product has not brought into cache.
  SmallVector<std::size_t, 8> cold_;
  /// Having a prefetcher also keeps the interpreter out of the scratch memory that holds packed b.
  Prefetcher prefetcher_;
  std::optional<Interpreter> interpreter_;
};

class BlockGemm {
 public:
  /// `rows` and `columns` are the size of the largest block.
  BlockGemm(const GemmProblem& problem, std::int64_t rows, std::int64_t columns);

  void run(const GemmBlock& block);

 private:
  /// All columns of a block share b's scales, so those are folded into the scales of a's rows.
  struct RowScales {
    float at(std::int64_t k) const {
      const std::int64_t block = k / FusedMatmul::scale_block;
      return of_a[block * a_step] * of_b[block * b_step];
    }

    const float* of_a;
    std::int64_t a_step;
    const float* of_b;
    std::int64_t b_step;
  };

  void locate(const GemmBlock& block);
  void multiply_by_gemv();
  void multiply_packed();
  /// Computes the block's transpose, for which a is packed in place of b.
  void multiply_swapped();
  /// Copies a block of a to `staged_`, converted to the compute type and times any block scales.
  Matrix stage(std::int64_t row, std::int64_t rows, std::int64_t first_k, std::int64_t depth);
  RowScales scales_of(std::int64_t row) const;
  Matrix output_from(std::int64_t row) const;
  Matrix accumulators_from(std::int64_t row) const;
  void finish(std::int64_t row, std::int64_t rows);

  const GemmProblem& problem_;
  DType compute_;
  /// The extent of K that one packed block of b covers: BLIS's KC.
  std::int64_t block_depth_;
  /// This many rows are multiplied and go through the epilogue before the next ones start.
  std::int64_t strip_rows_;
  /// This is the first output if that has the accumulators' dtype. Otherwise it is a buffer for a
  /// block, or only for a strip if K takes one pass.
  Array accumulators_;
  bool accumulates_in_output_;
  std::optional<EpilogueRunner> epilogue_;
  std::vector<std::byte> staged_;

  GemmBlock block_{};
  Matrix a_{};
  RightOperand b_{};
  /// The number of the block's first row, counted through all the matrices of the batch.
  std::int64_t result_row_ = 0;
};

}  // namespace plait::detail::cpu
