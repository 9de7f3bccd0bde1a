#pragma once

// One thread's part of a matrix product: a block of the result at a time.

#include "backends/cpu/gemm/simd_matmul.hpp"
#include "backends/cpu/map/interpreter.hpp"
#include "primitives/fused_matmul.hpp"
#include "primitives/matmul.hpp"

namespace plait::detail::cpu {

/// A batch of products. The arrays are those of a `FusedMatmul`.
struct ProductWork {
  /// Without an epilogue, the one output takes the sums, rounded if it is a narrow float.
  ProductWork(FusedMatmul::Form kind, Arrays factors, const Map* finish, Arrays other_inputs,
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
  /// Whether b is read in place, not packed.
  bool has_few_rows;
  /// Those of b's type.
  ProductKernels kernels;
};

/// Rows and columns of one matrix of the batch. With block scales, the columns lie in one block.
struct ProductBlock {
  std::int64_t batch;
  std::int64_t row;
  std::int64_t column;
  std::int64_t rows;
  std::int64_t columns;
};

/// Runs the epilogue on rows of sums that are still in cache.
class EpilogueRunner {
 public:
  /// `sums` is where they will lie, in contiguous rows of at most `columns`.
  EpilogueRunner(const ProductWork& work, const Array& sums, std::int64_t columns);

  /// For a part of the result, whose rows count through all its matrices.
  void run(std::int64_t row, std::int64_t rows, std::int64_t column, std::int64_t columns,
           Matrix sums);

 private:
  void ask_for_later_row(const Loop::Offsets& offsets, std::int64_t columns);

  const Plan& plan_;
  /// The inputs, and then the outputs.
  SmallVector<const Array*, 8> arrays_;
  /// The steps along a row, and from row to row.
  Loop along_;
  Loop across_;
  /// The large operands that the product has not brought into cache.
  SmallVector<std::size_t, 8> cold_;
  /// This also keeps the interpreter from taking the scratch memory that b is packed in.
  Lookahead lookahead_;
  std::optional<Interpreter> interpreter_;
};

class BlockMultiplier {
 public:
  /// For blocks of at most this size.
  BlockMultiplier(const ProductWork& work, std::int64_t rows, std::int64_t columns);

  void run(const ProductBlock& block);

 private:
  /// The block's columns share b's scales, so those can join the ones of a row of a.
  struct RowScales {
    float at(std::int64_t term) const {
      const std::int64_t block = term / FusedMatmul::scale_block;
      return of_a[block * a_step] * of_b[block * b_step];
    }

    const float* of_a;
    std::int64_t a_step;
    const float* of_b;
    std::int64_t b_step;
  };

  void locate(const ProductBlock& block);
  void multiply_few_rows();
  void multiply_packed();
  /// Rows of a from a term on, in `staged_`: in the compute type, and times any block scales.
  Matrix stage(std::int64_t row, std::int64_t rows, std::int64_t term, std::int64_t terms);
  RowScales scales_of(std::int64_t row) const;
  Matrix output_from(std::int64_t row) const;
  Matrix sums_from(std::int64_t row) const;
  void finish(std::int64_t row, std::int64_t rows);

  const ProductWork& work_;
  DType compute_;
  /// The terms of each pass over the sums.
  std::int64_t slice_;
  /// Rows that meet the packed block, and then the epilogue, before the next do.
  std::int64_t strip_rows_;
  /// The first output if it has the sums' dtype. Else a buffer for a block's sums, or only for a
  /// strip's if one pass makes them.
  Array sums_;
  bool sums_in_output_;
  std::optional<EpilogueRunner> epilogue_;
  std::vector<std::byte> staged_;

  ProductBlock block_{};
  Matrix a_{};
  RightFactor b_{};
  /// Of the block's first row, among all of the result's.
  std::int64_t result_row_ = 0;
};

}  // namespace plait::detail::cpu
