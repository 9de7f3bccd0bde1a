#pragma once

#include "backends/webgpu/codegen/shader_launch.hpp"
#include "primitives/map.hpp"

namespace plait::detail::webgpu {

/// How one operand of a GEMM lies in memory.
struct GemmOperand {
  /// Describes `x`, given which of its axes is M or N and which is K.
  static GemmOperand of(const Array& x, int mn_axis, int k_axis);

  /// Whether its stride along K is the smaller of the two.
  bool is_k_major = true;
  /// Whether four neighbours along the axis of the smaller stride can be loaded at once.
  bool has_vector_loads = false;
  /// Whether it loads 4 by 4 elements at once instead. Only the tiled kernel can take it then.
  bool has_block_loads = false;
};

/// A batch of products of M by K matrices with K by N ones, over the semiring of `sum` and `term`.
struct GemmProblem {
  std::int64_t batches;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  GemmOperand left;
  GemmOperand right;
  DType accumulator = float32;
  Combine sum = Combine::add;
  Combine term = Combine::multiply;
};

/// How a GEMM is spread over threads, by `gemm_tiled.wgsl` or by `gemv.wgsl`.
class GemmTiling {
 public:
  GemmTiling(WebGpuBackend& backend, const GemmProblem& problem);

  /// The number of splits of K (split-K). Each gives a whole array of partial results.
  std::int64_t splits() const { return ceil_div(problem_.k, k_per_split_); }
  /// Whether the tiled kernel runs. Only that one can give four results at a time.
  bool is_tiled() const { return blocks_ > 0; }
  /// The lanes that the kernel takes of an operand.
  Lanes left_lanes(std::int64_t step = 1) const { return lanes_of(problem_.left, step); }
  Lanes right_lanes(std::int64_t step = 1) const { return lanes_of(problem_.right, step); }

  /// Where the kernel writes: `output` itself, or an array for the splits' partial results.
  Array target_for(const Array& output, const char* function) const;
  /// Runs the GEMM whose loads and stores `file` defines; `kernel` already has that file's
  /// arguments. It writes `results` elements for each split, `lanes` at a time.
  void run(ShaderLaunch& kernel, const char* file, std::int64_t results, int lanes = 1) const;
  /// Runs a kernel whose only output is `y`, and reduces the splits.
  void run_into(ShaderLaunch& kernel, const char* file, const Array& output) const;

 private:
  static Lanes lanes_of(const GemmOperand& operand, std::int64_t step) {
    return {operand.has_vector_loads ? Access::packed : Access::single, step};
  }
  std::int64_t tile_count(int blocks) const;
  void plan_gemv();
  void run_tiled(ShaderLaunch& kernel) const;
  void run_gemv(ShaderLaunch& kernel) const;

  WebGpuBackend& backend_;
  GemmProblem problem_;
  std::int64_t k_per_split_;
  /// A tile's side divided by 64, or 0 for GEMV.
  int blocks_ = 0;

  // These are for GEMV only.
  int rows_ = 1;
  int columns_ = 1;
  int run_ = 1;
  int row_group_size_ = 1;
  bool is_k_major_ = true;
  std::int64_t row_groups_ = 0;
};

}  // namespace plait::detail::webgpu
