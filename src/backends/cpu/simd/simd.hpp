#pragma once

// The inner loops, which the `simd_*.cpp` files compile once for each instruction set. Each
// function here returns the loops for the best one that the processor has.

#include <cstddef>
#include <cstdint>
#include <span>

#include "ir/opcodes.hpp"

namespace plait::detail::cpu {

/// The name of the instruction set in use.
const char* simd_level();

/// Prefetches target L2 because it allows more outstanding misses than L1.
inline void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

/// Computes `n` contiguous results from up to three contiguous operands. `out` may be an operand of
/// the same element size.
using TileKernel = void (*)(void* out, const void* a, const void* b, const void* c, std::size_t n);

/// The kernel of an exactly rounded opcode whose last operand has the type `operand`. Returns null
/// for any other opcode. Among bytes, truth values are bytes too. 16-bit floats and `complex64`
/// have only the opcodes of `lower_without_widening`.
TileKernel arithmetic_kernel(Op op, DType operand);
/// Computes a * b + c in one pass, but rounds twice, unlike a fused multiply-add.
TileKernel multiply_then_add_kernel(DType dtype);
/// The kernel of an elementary function, such as exp. Returns null for any other opcode.
TileKernel math_kernel(Op op, DType dtype);

/// Converts between two different compute types.
TileKernel convert_kernel(DType from, DType to);
/// Converts a real storage type to its compute type. Returns null if they are the same.
TileKernel load_kernel(DType storage);
/// Converts to a real storage type from its compute type. Returns null if they are the same.
TileKernel store_kernel(DType storage);

/// Makes each byte that is not 0 a 1.
TileKernel truth_kernel();
/// Writes `n` pairs of an element of a and one of b, whose `size` is 2, 4 or 8 bytes.
TileKernel interleave_kernel(int size);
/// The reverse, for 4 or 8 bytes.
using DeinterleaveKernel = void (*)(void* a, void* b, const void* pairs, std::size_t n);
DeinterleaveKernel deinterleave_kernel(int size);

/// Widens `n` FP8 codes, and multiplies them by `scale`.
using ScaledLoadKernel = void (*)(float* out, const void* codes, float scale, std::size_t n);
ScaledLoadKernel scaled_load_kernel(DType storage);
/// Fills `bytes` with `word`, and may also fill the rest of the last cache line.
void repeat_word(void* out, std::uint64_t word, std::size_t bytes);
/// Writes `n` 64-bit integers from `first`, `step` apart.
void count_from(void* out, std::int64_t first, std::int64_t step, std::size_t n);
/// An output this large is evicted before it is read, so caching it only costs a read of each line.
inline constexpr std::size_t least_streamed_bytes = std::size_t{24} << 20;
/// Copies `n` bytes with non-temporal stores. The thread must call `hwy::FlushStream` afterwards.
TileKernel streaming_copy_kernel();
/// The variant of `kernel` with non-temporal stores, or null if it has none. Its output must start
/// a cache line.
TileKernel streaming_variant_of(TileKernel kernel);

/// Combines `n` > 0 elements into one, with `add`, `multiply`, `minimum` or `maximum`.
TileKernel fold_kernel(Op op, DType dtype);

/// Writes as `int64` the position of the first NaN among `n` > 0 elements, or else of the first
/// `minimum` or `maximum`.
TileKernel locate_kernel(Op op, DType dtype);

/// An inclusive scan of `a` with one of the same opcodes, starting from the single value at `b`.
TileKernel scan_kernel(Op op, DType dtype);

/// A strided matrix. The steps are its strides, in elements.
struct Matrix {
  std::byte* data;
  std::int64_t row_step;
  std::int64_t column_step;
};

/// Copies a matrix with contiguous columns to one with contiguous rows.
using TransposeKernel = void (*)(Matrix from, Matrix to, std::int64_t rows, std::int64_t columns);

/// `size` is the size of an element, at most 8 bytes.
TransposeKernel transpose_kernel(int size);
/// Copies a matrix of elements of up to 8 bytes so that its rows follow each other.
using GatherKernel = void (*)(std::byte* to, Matrix from, std::int64_t rows, std::int64_t columns);
GatherKernel gather_kernel(int size);
/// The reverse.
using ScatterKernel = void (*)(Matrix to, const std::byte* from, std::int64_t rows,
                               std::int64_t columns);
ScatterKernel scatter_kernel(int size);

/// Combines into c [m, n] the products of a [m, k] and b [k, n] under two opcodes that
/// `fold_kernel` knows, or sets c to them unless `adds`. The rows of b and c are contiguous.
using SemiringKernel = void (*)(Matrix a, Matrix b, Matrix c, std::int64_t m, std::int64_t n,
                                std::int64_t k, bool adds);

/// The product `subtract` stands for |a - b|, or if it `squares` for the square of that.
SemiringKernel semiring_kernel(Op sum, Op product, bool squares, DType dtype);

/// Evenly spaced elements of a padded image, by the offset of the first.
struct Run {
  std::int64_t offset;
  std::int64_t length;
};

/// The loops of a convolution in one compute type. They may read two vectors past a run's end, and
/// write one past what they fill. `step` is the spacing within runs.
struct ConvolutionKernels {
  /// For each tap, fills a row of a panel with the runs that start at that offset in x.
  void (*gather_panel)(const void* x, std::span<const std::int64_t> taps, std::span<const Run> runs,
                       std::int64_t step, void* panel, std::int64_t panel_columns);
  /// Fills `output` with the runs' weighted sums over the taps. `step` is 1 or 2.
  void (*convolve_runs)(const void* x, std::span<const std::int64_t> taps,
                        std::span<const Run> runs, std::int64_t step, const void* weights,
                        void* output);
  /// Sets `sums` [pixels, columns] to the weighted sums over the taps from each pixel's offset. The
  /// weights are [taps, columns], and the columns whole vectors, at most a panel of the GEMM.
  void (*convolve_pixels)(const void* x, std::span<const std::int64_t> taps,
                          std::span<const std::int64_t> pixels, const void* weights,
                          std::int64_t columns, void* sums);
  /// The elements in a vector.
  std::int64_t lanes;
};

/// For `bfloat16`, an element is a word of two channels, and there is no `convolve_runs`.
ConvolutionKernels convolution_kernels(DType dtype);

}  // namespace plait::detail::cpu
