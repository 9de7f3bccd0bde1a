#pragma once

// The inner loops of matrix products. Their sums have the operands' compute type.

#include <optional>

#include "backends/cpu/simd/simd.hpp"

namespace plait::detail::cpu {

/// The right operand of a product, [k, n].
struct RightFactor {
  /// From a row that is a multiple of 32, and a column.
  RightFactor from(std::int64_t row, std::int64_t column, std::int64_t element_size) const {
    const std::int64_t stored_row = masks == nullptr ? row : row / 2;
    const std::int64_t offset = stored_row * values.row_step + column * values.column_step;
    return {{values.data + offset * element_size, values.row_step, values.column_step},
            masks == nullptr ? nullptr : masks + column * mask_step + row / 32,
            mask_step};
  }

  /// Of a 2:4 matrix, only the kept [k / 2, n].
  Matrix values;
  /// A 2:4 matrix's metadata, in which each column's words follow one another; or else null.
  const std::uint32_t* masks = nullptr;
  std::int64_t mask_step = 0;
};

/// The packed product for one storage type.
struct ProductKernels {
  /// The rows and columns that one pass of the micro-kernel covers.
  std::int64_t panel_rows;
  std::int64_t panel_columns;
  /// The most columns and terms of the block of b that stays in the L2 cache.
  std::int64_t block_columns;
  std::int64_t block_depth;
  /// How many elements of the compute type `scratch` holds. It is aligned to a cache line.
  std::int64_t scratch_elements;

  /// Converts a block of b, at the start of `scratch`; dense floats become panels of
  /// [`panel_depth`, `panel_columns`]. `panel_depth` is a multiple of `depth_unit`.
  void (*pack_block)(const RightFactor& b, std::int64_t n, std::int64_t k, std::int64_t panel_depth,
                     void* scratch);
  /// Sets c [m, n], whose rows are contiguous, to a [m, k] times the packed block, or adds that.
  void (*multiply_packed)(Matrix a, Matrix c, std::int64_t m, std::int64_t n, std::int64_t k,
                          std::int64_t panel_depth, bool adds, void* scratch);

  static constexpr std::int64_t depth_unit = 64;
};

/// For a floating type and a dense b. Types that compute in `float32` pack alike, so one's
/// `pack_block` can serve another's `multiply_packed`.
ProductKernels product_kernels(DType storage);
/// For a floating type and a 2:4 matrix.
ProductKernels sparse_product_kernels(DType storage);
/// For `int8` or FP8 and any b, if the processor has dot products that suit them.
std::optional<ProductKernels> eight_bit_product_kernels(DType storage);

/// Sets c [m, n] to a [m, k] times b, which is read once and in place. a has the compute type, and
/// its rows and c's are contiguous. b's columns are contiguous, or its rows if it is dense.
using FewRowsKernel = void (*)(Matrix a, const RightFactor& b, Matrix c, std::int64_t m,
                               std::int64_t n, std::int64_t k);

/// For b of a floating type or `int8`.
FewRowsKernel few_rows_kernel(DType storage);

}  // namespace plait::detail::cpu
