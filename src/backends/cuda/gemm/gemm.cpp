// Lays out a problem's operands for `gemm.cuh`, and launches it.

#include "backends/cuda/gemm/gemm_plan.hpp"
#include "backends/cuda/mma/launch_shape.hpp"
#include "backends/cuda/mma/tensor_map.hpp"
#include "backends/cuda/mma/wgmma_source.hpp"
#include "backends/cuda/packed/layout.hpp"

namespace plait::detail::cuda {

namespace {

using kernels::axis_m;
using kernels::axis_n;

/// Describes a batch of matrices, which may be broadcast along the batch.
kernels::GlobalTensor batch_tensor(const Array& x, int box_rows, const char* function,
                                   int swizzle_bytes = 128) {
  const bool has_batch = x.shape[0] > 1 && x.strides[0] != 0;
  const Layout with_heads{{has_batch ? x.shape[0] : 1, 1, x.shape[1], x.shape[2]},
                          {has_batch ? x.strides[0] : 0, 0, x.strides[1], 1},
                          x.offset};
  return global_tensor(x.with_layout(with_heads), box_rows, function, swizzle_bytes);
}

/// A or B in a layout that the kernel can read.
struct StoredOperand {
  /// x is [batch, M or N, K], and is copied only if it cannot be read where it is.
  StoredOperand(CudaBackend& backend, const Array& x, bool may_be_mn_major, bool must_be_mn_major,
                const char* function)
      : is_mn_major(must_be_mn_major ||
                    (may_be_mn_major && x.strides[2] != 1 && x.strides[1] == 1 && x.shape[1] > 1)),
        array(is_mn_major ? transposed(x) : x) {
    if (array.strides[0] == 0) array.shape[0] = 1;
    const auto goes_forward = [&](int axis) {
      return array.shape[axis] == 1 || array.strides[axis] > 0;
    };
    if (!goes_forward(0) || !goes_forward(1)) array = backend.copy_as(array, array.dtype, function);
    array = in_chunks(backend, array, function, 128);
  }

  /// A packed weight, which has a layout of its own.
  explicit StoredOperand(const Array& words) : is_mn_major(false), array(words) {}

  bool is_mn_major;
  /// Its last axis is the contiguous one.
  Array array;
};

/// Rearranges masks [M, words] as [K tiles, M, words of a tile], so that a warp's loads coalesce.
Array masks_by_k_tile(CudaBackend& backend, const Array& masks, int in_tile, const char* function) {
  const std::int64_t m = masks.shape[0];
  const std::int64_t words = masks.shape[1];
  Array result = Array::allocate(backend, {ceil_div(words, in_tile), m, in_tile}, uint32, function);
  const auto move = [&](std::int64_t first, std::int64_t tiles, std::int64_t width) {
    const Shape shape{tiles, m, width};
    backend.copy(masks.with_layout({shape, {in_tile, words, 1}, masks.offset + first * in_tile}),
                 result.with_layout({shape, result.strides, first * result.strides[0]}), function);
  };
  move(0, words / in_tile, in_tile);
  move(words / in_tile, 1, words % in_tile);
  return result;
}

KernelSpec gemm_kernel(const GemmProblem& problem, const GemmPlan& plan,
                       const std::array<StoredOperand, 2>& operands, const GemmEpilogue& epilogue) {
  const bool is_packed = problem.packed != nullptr;
  const DType b = operands[axis_n].array.dtype;
  const DType a = is_packed ? b : operands[axis_m].array.dtype;
  const bool has_scales = !problem.scales.empty();
  KernelSpec kernel("backends/cuda/gemm/gemm.cuh", "GemmKernel");
  kernel.with("ElementA", a).with("ElementB", b).with("Accumulator", compute_type(a));
  kernel.with("SWAP_AB", plan.swap_ab).with("A_IS_M_MAJOR", operands[axis_m].is_mn_major);
  kernel.with("B_IS_N_MAJOR", operands[axis_n].is_mn_major);
  kernel.with("WARPGROUPS", plan.warpgroups).with("PING_PONG", plan.ping_pong);
  kernel.with("M_ATOMS", plan.m_atoms).with("TILE_N", plan.tile_n).with("N_SLICES", plan.n_slices);
  kernel.with("STAGES", plan.stages).with("BLOCKS_PER_SM", plan.blocks_per_sm);
  kernel.with("CLUSTER_SIZE", plan.cluster_size).with("MULTICAST_AXIS", plan.multicast_axis);
  kernel.with("IS_LONG", problem.rows() > 128);
  kernel.with("GROUPING", static_cast<int>(problem.grouping));
  kernel.with("IS_SPARSE", problem.is_sparse()).with("A_SWIZZLE_64B", plan.a_swizzle_64b);
  kernel.with("PROMOTES", has_scales || (problem.promotes && plan.has_wgmma));
  kernel.with("HAS_BLOCK_SCALES", has_scales).with("STORE_STAGES", plan.store_stages);
  kernel.with("TMA_INPUT", plan.tma_input).with("PREFETCH_DEPTH", plan.prefetch_depth);
  add_wgmma(kernel, plan.has_wgmma,
            {a, b, plan.tile_n / plan.n_slices, problem.is_sparse(), is_packed});
  kernel.with("PACKED_STAGES", plan.packed_stages).with("SPLITS", plan.splits);
  if (is_packed) add_layout(kernel, *problem.packed);
  epilogue.add_to_config(kernel, plan.has_tma_epilogue() ? 2 : epilogue.widest_lanes(),
                         plan.tma_input);
  return kernel;
}

}  // namespace

void launch_gemm(CudaBackend& backend, const GemmProblem& problem) {
  const char* function = problem.function();
  const GemmPlan plan = GemmPlan::choose(backend, problem);
  const std::array tile = plan.tile();
  const int size = problem.a.dtype.itemsize();
  const int panel_width = 128 / size;
  const int row_axis = plan.swap_ab ? axis_n : axis_m;
  const auto stored = [&](int axis) {
    if (problem.packed != nullptr && axis == axis_m) return StoredOperand(problem.b);
    const bool may_be_mn_major =
        size > 1 && !problem.is_sparse() && problem.packed == nullptr && tile[axis] >= panel_width;
    return StoredOperand(backend, axis == row_axis ? problem.a : transposed(problem.b),
                         may_be_mn_major, problem.grouping == Grouping::by_k, function);
  };
  const std::array operands{stored(axis_m), stored(axis_n)};

  const CudaBackend::Scope scope(backend);
  kernels::GemmOperands gemm{};
  for (const int axis : {axis_m, axis_n}) {
    gemm.extents[axis] = static_cast<int>(axis == row_axis ? problem.rows() : problem.columns());
    if (problem.packed != nullptr && axis == axis_m) {
      gemm.packed = strips_of(*problem.packed, &problem.b);
      continue;
    }
    const int rows = operands[axis].is_mn_major ? panel_width : tile[axis];
    const int multicast = axis == plan.multicast_axis ? plan.cluster_size : 1;
    gemm.operands[axis] = batch_tensor(operands[axis].array, plan.has_wgmma ? rows / multicast : 0,
                                       function, axis == axis_m && plan.a_swizzle_64b ? 64 : 128);
    if (problem.scales.empty()) continue;
    const Array scales = axis == row_axis ? problem.scales[0] : transposed(problem.scales[1]);
    gemm.scales[axis] = {.data = scales.data<float>(),
                         .batch_stride = scales.strides[0],
                         .mn_stride = scales.strides[1],
                         .k_stride = scales.strides[2]};
  }
  for (std::size_t i = 0; i < problem.epilogue.outputs().size() && plan.has_tma_epilogue(); ++i)
    gemm.outputs[i] = batch_tensor(problem.epilogue.outputs()[i], 64, function);
  if (plan.tma_input != 0)
    gemm.tma_input = batch_tensor(problem.epilogue.inputs()[plan.tma_input - 1], 64, function);
  Array masks;
  if (problem.is_sparse()) {
    const int in_tile = (plan.a_swizzle_64b ? 1 : 2) * panel_width / 32;
    // Rearranging the masks pays once many tiles read them.
    const bool rearranges = problem.rows() > 4 * plan.tile_n;
    masks = rearranges ? masks_by_k_tile(backend, *problem.metadata, in_tile, function)
                       : *problem.metadata;
    gemm.masks = masks.data<std::uint32_t>();
    gemm.mask_m_stride = rearranges ? in_tile : masks.shape[1];
    gemm.mask_k_stride = rearranges ? masks.strides[0] : in_tile;
  }
  gemm.groups = problem.groups;
  gemm.original_rows = problem.original_rows;
  gemm.k = static_cast<int>(problem.k());
  gemm.batches = static_cast<int>(problem.batches());
  gemm.split_k = plan.split_k;
  gemm.raster_group = plan.raster_group;

  const GemmEpilogue epilogue =
      plan.has_tma_epilogue() && plan.swap_ab ? problem.epilogue.transposed() : problem.epilogue;
  Arguments arguments(gemm);
  epilogue.append_to(arguments);
  arguments.pad_end();
  LaunchShape shape =
      warp_specialized(plan.blocks, plan.warpgroups, plan.has_wgmma, plan.shared_bytes);
  shape.cluster = plan.cluster_size * plan.splits;
  backend.launch(gemm_kernel(problem, plan, operands, epilogue), shape, arguments, function);
}

}  // namespace plait::detail::cuda
