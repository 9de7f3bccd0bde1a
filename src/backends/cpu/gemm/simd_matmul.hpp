#pragma once

// The inner loops of GEMM and GEMV. Their accumulators have the operands' compute type.

#include <optional>

#include "backends/cpu/simd/simd.hpp"

namespace plait::detail::cpu {

/// The right operand of a product, [k, n].
struct RightOperand {
  /// The submatrix that starts at this row and column. For a 2:4 matrix, `row` is a multiple of 32.
  RightOperand from(std::int64_t row, std::int64_t column, std::int64_t element_size) const {
    const std::int64_t stored_row = masks == nullptr ? row : row / 2;
    const std::int64_t offset = stored_row * values.row_step + column * values.column_step;
    return {{values.data + offset * element_size, values.row_step, values.column_step},
            masks == nullptr ? nullptr : masks + column * mask_step + row / 32,
            mask_step};
  }

  /// For a 2:4 matrix, these are only the kept values, [k / 2, n].
  Matrix values;
  /// A 2:4 matrix's metadata, in which each column's words follow one another; or else null.
  const std::uint32_t* masks = nullptr;
  std::int64_t mask_step = 0;
};

/// The packing routine and the macro-kernel for one storage type.
struct GemmKernels {
  /// The rows and columns of the micro-kernel's register tile: BLIS's MR and NR.
  std::int64_t panel_rows;
  std::int64_t panel_columns;
  /// The largest block of b that stays in the L2 cache: BLIS's NC and KC.
  std::int64_t block_columns;
  std::int64_t block_depth;
  /// How many elements of the compute type `scratch` holds. It is aligned to a cache line.
  std::int64_t scratch_elements;

  /// Packs a block of b at the start of `scratch`. Dense floats become panels of [`panel_depth`,
  /// `panel_columns`], and `bfloat16` words the same with half the rows. `panel_depth` is a
  /// multiple of `depth_unit`.
  void (*pack_block)(const RightOperand& b, std::int64_t n, std::int64_t k,
                     std::int64_t panel_depth, void* scratch);
  /// Sets c [m, n], whose rows are contiguous, to a [m, k] times the packed block, or adds that.
  void (*multiply_packed)(Matrix a, Matrix c, std::int64_t m, std::int64_t n, std::int64_t k,
                          std::int64_t panel_depth, bool adds, void* scratch);
  /// Fetching and packing an element takes about as long as this many multiplications.
  std::int64_t fetch_cost = 24;
  /// With up to this many rows, it is faster to pack a, and to take a transposed b as the left
  /// operand.
  std::int64_t most_swapped_rows = 0;

  static constexpr std::int64_t depth_unit = 64;
};

/// For a floating type and a dense b. Types that compute in `float32` pack alike, so one's
/// `pack_block` can serve another's `multiply_packed`.
GemmKernels gemm_kernels(DType storage);
/// For a floating type and a 2:4 matrix.
GemmKernels sparse_gemm_kernels(DType storage);
/// For `int8` or FP8 and any b, or `bfloat16` and a dense b, if the processor has dot products that
/// suit them. The two FP8 types pack alike.
std::optional<GemmKernels> word_gemm_kernels(DType storage, bool suits_amx);

/// GEMV, for one row of a or a few. It sets c [m, n] to a [m, k] times b, which is read once and in
/// place. a has the compute type, and the rows of a and c are contiguous. b has contiguous columns
/// or, if it is dense, contiguous rows.
using GemvKernel = void (*)(Matrix a, const RightOperand& b, Matrix c, std::int64_t m,
                            std::int64_t n, std::int64_t k);

/// For b of a floating type or `int8`.
GemvKernel gemv_kernel(DType storage);

}  // namespace plait::detail::cpu
