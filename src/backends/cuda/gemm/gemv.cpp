// Decides when `gemv.cuh` is faster than the GEMM, and launches it.

#include <bit>

#include "backends/cuda/gemm/gemv_params.hpp"
#include "backends/cuda/gemm/problem.hpp"
#include "backends/cuda/mma/tensor_map.hpp"
#include "primitives/fused_matmul.hpp"

namespace plait::detail::cuda {
namespace {

std::int64_t stride_along(const Array& x, int axis) {
  return x.shape[axis] > 1 ? x.strides[axis] : 0;
}

/// The longest vector along K that is aligned in every row of a and every column of b.
int vector_width(const Array& a, const Array& b) {
  const int size = a.dtype.itemsize();
  const std::int64_t strides = b.shape[1] | stride_along(a, 0) | stride_along(a, 1) |
                               stride_along(b, 0) | stride_along(b, 2);
  const auto elements_before = [](const Array& x) {
    return reinterpret_cast<std::uintptr_t>(x.data()) / x.dtype.itemsize();
  };
  return 1 << std::countr_zero(elements_before(a) | elements_before(b) | strides | 16 / size);
}

}  // namespace

bool suits_gemv(const GemmProblem& problem, std::int64_t rows) {
  if (problem.b.strides[1] != 1 || !problem.scales.empty()) return false;
  const int size = problem.a.dtype.itemsize();
  const bool is_sparse = problem.is_sparse();
  // The GEMM would first have to copy b, to widen or to align it.
  if (is_narrower(problem.b.dtype, problem.a.dtype)) return rows <= 8;
  if ((size <= 2 || is_sparse) && !is_in_chunks(transposed(problem.b))) return rows <= 8;
  // With more rows, converting and multiplying on the CUDA cores takes longer than reading b.
  return size > 2 ? rows <= 4 : size == 2 && !is_sparse && rows <= 2;
}

void launch_gemv(CudaBackend& backend, const GemmProblem& problem, const ExpertIds* routing) {
  const char* function = problem.function();
  const Array a =
      problem.a.strides[2] == 1 ? problem.a : backend.copy_as(problem.a, problem.a.dtype, function);
  const Array& b = problem.b;
  const bool is_routed = routing != nullptr;
  KernelSpec kernel("backends/cuda/gemm/gemv.cuh", "GemvKernel");
  kernel.with("ElementA", a.dtype).with("ElementB", b.dtype);
  kernel.with("Accumulator", compute_type(a.dtype)).with("ROWS", is_routed ? 1 : problem.rows());
  kernel.with("VECTOR_K", std::min(vector_width(a, b), problem.is_sparse() ? 2 : 16));
  kernel.with("IS_SPARSE", problem.is_sparse()).with("IS_ROUTED", is_routed);
  problem.epilogue.add_to_config(kernel, 1);

  const kernels::GemvOperands gemv{
      .a = a.data(),
      .b = b.data(),
      .a_batch_stride = stride_along(a, 0),
      .a_row_stride = stride_along(a, 1),
      .b_batch_stride = stride_along(b, 0),
      .b_column_stride = stride_along(b, 2),
      .problems = is_routed ? routing->ids.count() : problem.batches(),
      .columns = problem.columns(),
      .stored_k = b.shape[1],
      .masks = problem.is_sparse() ? problem.metadata->data<std::uint32_t>() : nullptr,
      .ids = is_routed ? routing->ids.data<kernels::int64>() : nullptr,
      .slots = is_routed ? a.shape[1] : 1,
      .experts = is_routed ? routing->experts : 0,
      .faults = backend.faults(function)};
  Arguments arguments(gemv);
  problem.epilogue.append_to(arguments);
  backend.launch(kernel, {gemv.problems * ceil_div(problem.columns(), threads_in_block / 32)},
                 arguments, function);
}

}  // namespace plait::detail::cuda
