// Decides when `streaming_gemv.cuh` is the fastest, and launches it.

#include "backends/cuda/gemm/problem.hpp"
#include "backends/cuda/gemm/streaming_gemv_params.hpp"
#include "backends/cuda/mma/tensor_map.hpp"
#include "backends/cuda/packed/layout.hpp"
#include "backends/cuda/rows/embedded_rows.hpp"
#include "core/constant_weights.hpp"

namespace plait::detail::cuda {
namespace {

constexpr int dense_panel_columns = 128;
/// What a block keeps in flight while earlier kernels run: enough to keep memory busy.
constexpr int early_bytes = 32 << 10;
/// Past this width, or so many panels in a block, twice the warps pay for their longer start.
constexpr int long_row = 8192;
constexpr int many_panels = 256;
/// Shared memory that is left for the small kernels between two products.
constexpr int spare_bytes = 16 << 10;
/// Bounds a block's partial sums.
constexpr int most_strips = 128;

/// How the kernel divides a problem.
struct StreamingPlan {
  StreamingPlan(const CudaBackend& backend, const GemmProblem& problem, std::int64_t problems) {
    using kernels::strip_rows;
    const std::int64_t strips = ceil_div(problem.columns(), strip_rows);
    const std::int64_t wave = std::max<std::int64_t>(backend.multiprocessors() / problems, 1);
    blocks = std::min(strips, round_up(ceil_div(strips, most_strips), wave));
    const std::int64_t strips_in_block = ceil_div(strips, blocks);

    const bool is_packed = problem.packed != nullptr;
    panel_columns = is_packed ? kernels::panel_columns : dense_panel_columns;
    // Each has an mbarrier.
    const int stage_bytes =
        8 + (is_packed ? layout_of(*problem.packed).panel_bytes() : 2 * strip_rows * panel_columns);
    const std::int64_t x_bytes = (is_packed ? 3 : 2) * round_up(problem.k(), 256);
    const int room = backend.shared_bytes() - spare_bytes;
    const std::int64_t panels = strips_in_block * ceil_div(problem.k(), panel_columns);
    warps = is_packed && (problem.k() > long_row || panels > many_panels) ? 16 : 8;
    while (warps > 4 && x_bytes + std::int64_t{2} * warps * stage_bytes > room) warps /= 2;

    const std::int64_t other_bytes = 16 + x_bytes + 4 * (strips_in_block + warps) * strip_rows;
    const std::int64_t fitting = (room - other_bytes) / warps / stage_bytes;
    const std::int64_t panels_in_warp = ceil_div(panels, warps);
    // Experts cannot start early, so deep rings would only put a burst in front of x.
    const int most_stages = problems > 1 ? 4 : 6;
    stages = static_cast<int>(
        std::clamp<std::int64_t>(std::min(fitting, panels_in_warp), 1, most_stages));
    ahead = std::max(1, (early_bytes + warps * stage_bytes / 2) / (warps * stage_bytes));
    shared_bytes = other_bytes + std::int64_t{warps} * stages * stage_bytes;
    // Blocks start wherever there is room, and two long ones on one multiprocessor would leave
    // another idle.
    if (stages < panels_in_warp)
      shared_bytes = std::max<std::int64_t>(shared_bytes, backend.shared_bytes() / 2 + 1);
  }

  int panel_columns;
  int warps;
  int stages;
  int ahead;
  /// For each problem.
  std::int64_t blocks;
  std::int64_t shared_bytes;
};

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
                           const ExpertIds* routing, const Prologue* prologue) {
  const char* function = problem.function();
  const Array x = in_chunks(backend, problem.a, function);
  const std::int64_t problems = x.shape[0] * x.shape[1];
  const StreamingPlan plan(backend, problem, problems);
  const std::int64_t strips = ceil_div(problem.columns(), kernels::strip_rows);
  const Array& b = problem.b;
  const std::int64_t stride =
      problem.packed != nullptr ? strips_of(*problem.packed, &b).strip_bytes : 2 * b.strides[2];
  const kernels::StreamingGemvOperands gemv{
      .weight = {.data = b.data<kernels::uint8>(),
                 .expert_stride = problem.packed != nullptr ? strips * stride : 2 * b.strides[0],
                 .stride = stride,
                 .out = static_cast<int>(problem.columns()),
                 .in = static_cast<int>(problem.k()),
                 .panels = static_cast<int>(ceil_div(problem.k(), plan.panel_columns)),
                 .is_constant = ConstantWeights::contain(b) ? 1 : 0},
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

  KernelSpec kernel("backends/cuda/gemm/streaming_gemv.cuh",
                    prologue != nullptr ? "PrologueGemvKernel" : "StreamingGemvKernel");
  kernel.with("ElementX", x.dtype)
      .with("Accumulator", float32)
      .with("IS_ROUTED", routing != nullptr);
  kernel.with("WARPS", plan.warps)
      .with("STAGES", plan.stages)
      .with("PANEL_COLUMNS", plan.panel_columns);
  kernel.with("USES_TMA", problem.packed != nullptr && backend.is_hopper());
  kernel.with("AHEAD", plan.ahead);
  kernel.with("IS_PACKED", problem.packed != nullptr);
  if (problem.packed != nullptr) add_layout(kernel, *problem.packed);
  problem.epilogue.add_to_config(kernel, 1);
  Arguments arguments(gemv);
  problem.epilogue.append_to(arguments);
  if (prologue != nullptr) embed_prologue(*prologue, 32 * plan.warps, kernel, arguments);
  backend.launch(kernel,
                 {.blocks_x = plan.blocks * problems,
                  .threads_x = 32 * (plan.warps + 1),
                  .shared_bytes = static_cast<int>(plan.shared_bytes)},
                 arguments, function);
}

// Every block repeats the prologue, and for longer rows that costs more than a launch.
std::int64_t CudaBackend::widest_prologue() const { return 4096; }

bool CudaBackend::matmul_with_prologue(const Prologue& prologue, const RowProduct& product) {
  const bool is_packed = product.packed.format != nullptr;
  GemmProblem problem{{&product.epilogue, product.operands}, product.x, product.weight};
  if (is_packed) problem.set_packed(product.packed, product.weight);
  const std::int64_t problems = product.x.shape[0] * product.x.shape[1];
  if (problem.k() % 8 != 0 || !is_in_chunks(problem.a) ||
      !suits_streaming_gemv(*this, problem, problems))
    return false;
  const std::optional routing = product.ids != nullptr
                                    ? std::optional<ExpertIds>({*product.ids, problem.b.shape[0]})
                                    : std::nullopt;
  launch_streaming_gemv(*this, problem, routing ? &*routing : nullptr, &prologue);
  return true;
}

}  // namespace plait::detail::cuda
