// Decides when `streaming_gemv.cuh` is the fastest, and launches it.

#include "backends/cuda/gemm/problem.hpp"
#include "backends/cuda/gemm/streaming_gemv_params.hpp"
#include "backends/cuda/mma/tensor_map.hpp"
#include "backends/cuda/packed/layout.hpp"
#include "core/constant_weights.hpp"

namespace plait::detail::cuda {
namespace {

constexpr int dense_panel_columns = 256;
constexpr int most_stages = 8;
/// Past this width, twice the warps pay for their longer start.
constexpr int long_row = 8192;
/// Shared memory that is left for the small kernels between two products.
constexpr int spare_bytes = 16 << 10;
/// Larger prefetches displace each other in L2.
constexpr int most_prefetched_bytes = 16 << 20;

/// How the kernel divides a problem.
struct StreamingPlan {
  StreamingPlan(const CudaBackend& backend, const GemmProblem& problem, std::int64_t problems) {
    using kernels::strip_rows;
    const bool is_packed = problem.packed != nullptr;
    panel_columns = is_packed ? kernels::panel_columns : dense_panel_columns;
    // Each has an mbarrier.
    const int stage_bytes =
        8 + (is_packed ? layout_of(*problem.packed).panel_bytes() : 2 * strip_rows * panel_columns);
    const std::int64_t x_bytes = (is_packed ? 3 : 2) * round_up(problem.k(), 256);
    const int room = backend.shared_bytes() - spare_bytes;
    warps = is_packed && problem.k() > long_row ? 16 : 8;
    while (warps > 4 && x_bytes + std::int64_t{2} * warps * stage_bytes > room) warps /= 2;

    // Each result has a thread.
    const int most_strips = 32 * warps / strip_rows;
    const std::int64_t strips = ceil_div(problem.columns(), strip_rows);
    const std::int64_t wave = std::max<std::int64_t>(backend.multiprocessors() / problems, 1);
    blocks = std::min(strips, round_up(ceil_div(strips, most_strips), wave));

    const std::int64_t other_bytes = x_bytes + std::int64_t{4} * (most_strips + warps) * strip_rows;
    const std::int64_t per_warp =
        ceil_div(ceil_div(strips, blocks) * ceil_div(problem.k(), panel_columns), warps);
    const std::int64_t fitting = (room - other_bytes) / warps / stage_bytes;
    stages =
        static_cast<int>(std::clamp<std::int64_t>(std::min(fitting, per_warp), 1, most_stages));
    holds_all = stages >= per_warp;
    // Blocks start wherever there is room, and two on one multiprocessor would leave another idle.
    shared_bytes = std::max<std::int64_t>(other_bytes + std::int64_t{warps} * stages * stage_bytes,
                                          backend.shared_bytes() / 2 + 1);
  }

  int panel_columns;
  int warps;
  int stages;
  /// For each problem.
  std::int64_t blocks;
  std::int64_t shared_bytes;
  /// Whether the rings hold the whole weight.
  bool holds_all;
};

/// Memory is idle while a small weight waits in the rings for its x, as it does during attention.
/// If a large one follows, that time brings some of it into L2.
kernels::NextWeight prefetch_of(const Array& next, const Array& own, std::int64_t blocks) {
  const auto bytes = static_cast<std::int64_t>(next.byte_count());
  const bool is_dense =
      next.is_contiguous() || (next.rank() == 2 && next.permuted({1, 0}).is_contiguous());
  if (next.byte_count() < 2 * own.byte_count() || !is_dense ||
      reinterpret_cast<std::uintptr_t>(next.data()) % 16 != 0)
    return {};
  return {.data = next.data<kernels::uint8>(),
          .stride = bytes / blocks / 16 * 16,
          .bytes = std::min<std::int64_t>(bytes, most_prefetched_bytes) / blocks / 16 * 16};
}

bool suits_dense_panels(const CudaBackend& backend, const GemmProblem& problem) {
  // A few long rows need split-K to occupy the multiprocessors.
  const bool is_thin =
      problem.k() > long_row && problem.columns() < std::int64_t{4} * backend.multiprocessors();
  return is_narrow_float(problem.a.dtype) && problem.a.dtype.itemsize() == 2 &&
         problem.b.dtype == problem.a.dtype && !problem.is_sparse() && !is_thin &&
         is_in_chunks(transposed(problem.b));
}

}  // namespace

bool suits_streaming_gemv(const CudaBackend& backend, const GemmProblem& problem,
                          std::int64_t problems) {
  return (problem.packed != nullptr || suits_dense_panels(backend, problem)) &&
         problem.columns() <= 1 << 30 &&
         StreamingPlan(backend, problem, problems).shared_bytes <= backend.shared_bytes();
}

void launch_streaming_gemv(CudaBackend& backend, const GemmProblem& problem,
                           const ExpertIds* routing) {
  const char* function = problem.function();
  const Array x = in_chunks(backend, problem.a, function);
  const std::int64_t problems = x.shape[0] * x.shape[1];
  const StreamingPlan plan(backend, problem, problems);
  const std::int64_t strips = ceil_div(problem.columns(), kernels::strip_rows);
  const Array& b = problem.b;
  const std::int64_t stride =
      problem.packed != nullptr ? strips_of(*problem.packed, &b).strip_bytes : 2 * b.strides[2];
  const std::span<const Array> constants = ConstantWeights::from(b);
  const kernels::StreamingGemvOperands gemv{
      .weight = {.data = b.data<kernels::uint8>(),
                 .expert_stride = problem.packed != nullptr ? strips * stride : 2 * b.strides[0],
                 .stride = stride,
                 .out = static_cast<int>(problem.columns()),
                 .in = static_cast<int>(problem.k()),
                 .panels = static_cast<int>(ceil_div(problem.k(), plan.panel_columns)),
                 .is_constant = constants.empty() ? 0 : 1},
      .next = plan.holds_all && constants.size() > 1
                  ? prefetch_of(constants[1], constants[0], plan.blocks)
                  : kernels::NextWeight{},
      .x = x.data(),
      .token_stride = x.strides[0],
      .slot_stride = x.strides[1],
      .ids = routing != nullptr ? routing->ids.data<kernels::int64>() : nullptr,
      .experts = routing != nullptr ? routing->experts : 0,
      .faults = backend.faults(function),
      .problems = static_cast<int>(problems),
      .slots = static_cast<int>(x.shape[1]),
      .strips_per_block = static_cast<int>(strips / plan.blocks),
      .longer_blocks = static_cast<int>(strips % plan.blocks)};

  KernelSpec kernel("backends/cuda/gemm/streaming_gemv.cuh", "StreamingGemvKernel");
  kernel.with("ElementX", x.dtype)
      .with("Accumulator", float32)
      .with("IS_ROUTED", routing != nullptr);
  kernel.with("WARPS", plan.warps)
      .with("STAGES", plan.stages)
      .with("PANEL_COLUMNS", plan.panel_columns);
  kernel.with("USES_TMA", problem.packed != nullptr && backend.is_hopper());
  kernel.with("IS_PACKED", problem.packed != nullptr);
  if (problem.packed != nullptr) add_layout(kernel, *problem.packed);
  problem.epilogue.add_to_config(kernel, 1);
  Arguments arguments(gemv);
  problem.epilogue.append_to(arguments);
  backend.launch(kernel,
                 {.blocks_x = plan.blocks * problems,
                  .threads_x = 32 * plan.warps,
                  .shared_bytes = static_cast<int>(plan.shared_bytes)},
                 arguments, function);
}

}  // namespace plait::detail::cuda
