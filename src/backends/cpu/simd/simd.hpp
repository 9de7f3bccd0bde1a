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

/// More lines can be on their way to L2 than to L1.
inline void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

/// Computes `n` contiguous results from up to three contiguous operands. `out` may be an operand of
/// the same element size.
using TileKernel = void (*)(void* out, const void* a, const void* b, const void* c, std::size_t n);

/// An exact opcode of lowered code whose last operand is of type `operand`, or null if it is none.
TileKernel arithmetic_kernel(Op op, DType operand);
/// a * b + c with both roundings: two steps in one pass.
TileKernel multiply_then_add_kernel(DType dtype);
/// An elementary function of lowered code, or null if it is none.
TileKernel math_kernel(Op op, DType dtype);

/// Between two different compute types.
TileKernel convert_kernel(DType from, DType to);
/// From a real storage type to its compute type, or null if that is the same.
TileKernel load_kernel(DType storage);
/// From the compute type to a real storage type, or null if that is the same.
TileKernel store_kernel(DType storage);

/// Widens `n` FP8 codes, and multiplies them by `scale`.
using ScaledLoadKernel = void (*)(float* out, const void* codes, float scale, std::size_t n);
ScaledLoadKernel scaled_load_kernel(DType storage);
/// Fills `bytes`, and the rest of their last cache line.
void repeat_word(void* out, std::uint64_t word, std::size_t bytes);
/// An output this large is evicted before it is read, so caching it only costs a read of each line.
inline constexpr std::size_t least_streamed_bytes = std::size_t{24} << 20;
/// Copies `n` bytes past the caches. The thread must call `hwy::FlushStream` afterwards.
TileKernel streaming_copy_kernel();
/// The same arithmetic, stored so at an address that starts a cache line; null if there is none.
TileKernel streaming_twin_of(TileKernel kernel);

/// Combines `n` > 0 elements into one, with `add`, `multiply`, `minimum` or `maximum`.
TileKernel fold_kernel(Op op, DType dtype);

/// Running results of the same opcodes over `a`, after the one value at `b`.
TileKernel scan_kernel(Op op, DType dtype);

/// A strided matrix; the steps count elements.
struct Matrix {
  std::byte* data;
  std::int64_t row_step;
  std::int64_t column_step;
};

/// Copies a matrix with contiguous columns to one with contiguous rows.
using TransposeKernel = void (*)(Matrix from, Matrix to, std::int64_t rows, std::int64_t columns);

/// For elements of up to 8 bytes.
TransposeKernel transpose_kernel(int size);

/// Combines into c [m, n] the products of a [m, k] and b [k, n] under two opcodes that
/// `fold_kernel` knows, or sets c to them unless `adds`. The rows of b and c are contiguous.
using SemiringKernel = void (*)(Matrix a, Matrix b, Matrix c, std::int64_t m, std::int64_t n,
                                std::int64_t k, bool adds);

SemiringKernel semiring_kernel(Op sum, Op product, DType dtype);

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
};

ConvolutionKernels convolution_kernels(DType dtype);

}  // namespace plait::detail::cpu
