// The products of a mixture of experts (MoE). A few rows each read their expert's matrix in a GEMV.
// More rows are sorted by expert, and multiplied by a grouped GEMM.

#include "primitives/experts.hpp"

#include "backends/cuda/gemm/expert_permutation.hpp"
#include "backends/cuda/gemm/widen_experts_params.hpp"
#include "ir/builder.hpp"
#include "primitives/fused_matmul.hpp"

namespace plait::detail::cuda {
namespace {

/// Grouped by K, the GEMM reads whole K tiles, so a tile's worth of zeros follows each expert's
/// rows.
constexpr int k_tile_padding = 64;

/// Some experts' matrices as `dtype`, contiguous along the same axis. Those that no row chose are
/// left unset.
Array widened_experts(CudaBackend& backend, const Array& matrices, const Array& ids, DType dtype,
                      const char* function) {
  constexpr int blocks = 64;
  const bool is_turned = matrices.strides[2] != 1;
  const Array from = is_turned ? transposed(matrices) : matrices;
  const Array to = Array::allocate(backend, from.shape, dtype, function);
  const int widest = 16 / dtype.itemsize();
  const auto start = reinterpret_cast<std::uintptr_t>(from.data()) / from.dtype.itemsize();
  const bool is_aligned = from.strides[2] == 1 &&
                          (start | from.strides[0] | from.strides[1] | from.shape[2]) % widest == 0;
  KernelSpec kernel("backends/cuda/gemm/widen_experts.cuh", "WidenExpertsKernel");
  kernel.with("Narrow", from.dtype).with("Wide", dtype);
  kernel.with("LANES", is_aligned ? widest : 1).with("BLOCKS", blocks);
  const kernels::WidenExpertsParams params{.source = from.data(),
                                           .expert_stride = from.strides[0],
                                           .line_stride = from.strides[1],
                                           .step = from.strides[2],
                                           .widened = to.data(),
                                           .experts = from.shape[0],
                                           .lines = from.shape[1],
                                           .length = from.shape[2],
                                           .ids = ids.data<kernels::int64>(),
                                           .rows = ids.count()};
  backend.launch(kernel, {from.shape[0] * blocks}, Arguments(params), function);
  return is_turned ? transposed(to) : to;
}

/// The product for some of the columns, with the weights in a's dtype.
GemmProblem widened_slab(CudaBackend& backend, GemmProblem problem, const Array& ids,
                         std::int64_t first, std::int64_t count) {
  const auto slice = [&](Array& x) { x = x.with_layout(x.sliced(2, first, count)); };
  std::ranges::for_each(problem.epilogue.operands, slice);
  slice(problem.b);
  problem.b = widened_experts(backend, problem.b, ids, problem.a.dtype, problem.function());
  return problem;
}

}  // namespace

void CudaBackend::expert_matmul(const ExpertMatmul& matmul, Arrays inputs, Arrays outputs) {
  const char* function = matmul.function();
  const Array& x = *inputs[ExpertMatmul::x];
  const Array weight = transposed(*inputs[ExpertMatmul::weight]);
  const Array& ids = *inputs[ExpertMatmul::ids];
  const std::int64_t experts = weight.shape[0];
  GemmProblem problem{{&matmul.epilogue, matmul.epilogue_operands(inputs, outputs)}, x, weight};

  // Widening an expert takes as long as reading it for several rows.
  const bool is_narrow = is_narrower(weight.dtype, x.dtype);
  const std::int64_t most_gemv_rows =
      std::max<std::int64_t>(experts, 8) * (is_narrow ? 2 * x.dtype.itemsize() : 1) / 2;
  if (ids.count() <= most_gemv_rows) {
    const ExpertIds routing{ids, experts};
    if (suits_streaming_gemv(*this, problem, ids.count()))
      return launch_streaming_gemv(*this, problem, &routing);
    if (suits_gemv(problem, 1)) return launch_gemv(*this, problem, &routing);
  }
  const ExpertPermutation permutation(*this, ids, experts, 0, function);
  problem.a = permutation.sorted(x);
  if (!is_narrow) return permutation.launch_grouped_gemm(problem, Grouping::by_rows);
  const std::int64_t width = columns_in_slab(problem.a, weight);
  for (std::int64_t first = 0; first < problem.columns(); first += width) {
    const std::int64_t count = std::min(width, problem.columns() - first);
    permutation.launch_grouped_gemm(widened_slab(*this, problem, ids, first, count),
                                    Grouping::by_rows);
  }
}

void CudaBackend::expert_gradient(const ExpertGradient& gradient, Arrays inputs,
                                  const Array& output) {
  const char* function = gradient.function();
  const ExpertPermutation permutation(*this, *inputs[ExpertGradient::ids], gradient.experts,
                                      k_tile_padding, function);
  const auto sorted = [&](const Array& x) {
    const Array padded = permutation.sorted(x);
    return padded.with_layout(padded.sliced(2, 0, x.shape[2]));
  };
  const Map epilogue(function, cast_program(compute_type(output.dtype), output.dtype),
                     output.shape);
  permutation.launch_grouped_gemm({{&epilogue, {output}},
                                   transposed(sorted(*inputs[ExpertGradient::y])),
                                   sorted(*inputs[ExpertGradient::x])},
                                  Grouping::by_k);
}

}  // namespace plait::detail::cuda
