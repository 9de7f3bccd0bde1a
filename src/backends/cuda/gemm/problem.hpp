#pragma once

#include "backends/cuda/gemm/epilogue.hpp"
#include "backends/cuda/gemm/gemm_params.hpp"
#include "backends/cuda/runtime/backend.hpp"
#include "primitives/packed.hpp"

namespace plait::detail::cuda {

using kernels::Grouping;

/// A batch of matrix products with an epilogue: the work of one launch of the GEMM or the GEMV.
struct GemmProblem {
  std::int64_t batches() const { return epilogue.shape()[0]; }
  std::int64_t rows() const { return a.shape[1]; }
  std::int64_t columns() const { return b.shape[2]; }
  std::int64_t k() const { return a.shape[2]; }
  bool is_sparse() const { return metadata != nullptr; }
  const char* function() const { return epilogue.map->function(); }
  void set_packed(const PackedShape& shape, const Array& words) {
    packed = &shape;
    b = words.with_layout({{shape.experts, shape.in, shape.out}, {0, 0, 0}, words.offset});
  }

  GemmEpilogue epilogue;
  /// [batch, rows, K] and [batch, K, columns], with K / 2 for b if it is sparse. A batch of 1 is
  /// broadcast.
  Array a, b;
  /// The masks of a 2:4 sparse b.
  const Array* metadata = nullptr;
  /// If b is packed, only its shape and its address count, and a is `bfloat16`.
  const PackedShape* packed = nullptr;
  /// None, or the block scales of a and of b, each with a batch axis.
  std::vector<Array> scales{};
  /// Whether FP8 sums must be promoted to `float32` after each K tile.
  bool promotes = false;

  Grouping grouping = Grouping::none;
  /// For a grouped GEMM; see `GemmOperands`.
  const kernels::GroupRange* groups = nullptr;
  const int* original_rows = nullptr;
};

/// The expert whose matrix each row of a GEMV is multiplied by.
struct ExpertIds {
  const Array& ids;
  std::int64_t experts;
};

/// Runs any problem on `gemm.cuh`.
void launch_gemm(CudaBackend& backend, const GemmProblem& problem);

/// Whether `launch_gemv` could run the problem if it had so many rows, and would be the faster.
bool suits_gemv(const GemmProblem& problem, std::int64_t rows);
/// Runs a problem of a few rows on `gemv.cuh`. With `routing`, a is [tokens, slots, K].
void launch_gemv(CudaBackend& backend, const GemmProblem& problem,
                 const ExpertIds* routing = nullptr);

/// Whether `launch_streaming_gemv` can run so many single rows against the problem's b.
bool suits_streaming_gemv(const CudaBackend& backend, const GemmProblem& problem,
                          std::int64_t problems);
/// Runs a problem on `streaming_gemv.cuh`. a is one row or, with `routing`, [tokens, slots, K]. If
/// there is a `prologue`, a is in chunks and that computes it.
void launch_streaming_gemv(CudaBackend& backend, const GemmProblem& problem,
                           const ExpertIds* routing = nullptr, const Prologue* prologue = nullptr);

}  // namespace plait::detail::cuda
