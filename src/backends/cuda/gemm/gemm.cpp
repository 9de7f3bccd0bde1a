// Lays a product out for `gemm.cuh`.

#include "embedded/gemm.hpp"

#include "backends/cuda/gemm/gemm_plan.hpp"
#include "backends/cuda/mma/tensor_map.hpp"
#include "embedded/gemm_boxes.hpp"
#include "embedded/gemm_items.hpp"
#include "embedded/gemm_pieces.hpp"
#include "embedded/gemm_scales.hpp"
#include "embedded/gemm_step.hpp"
#include "embedded/pipeline.hpp"

namespace plait::detail::cuda {
namespace {

/// `Product` in `gemm_items.cuh`.
struct Fields {
  std::array<Matrices, 2> sides, results;
  Matrices staged;
  const void* masks;
  std::int64_t mask_line_step, mask_step;
  struct Scales {
    const void* data;
    std::int64_t batch_step, line_step, step;
  };
  std::array<Scales, 2> scales;
  const void *groups, *origins;
  std::array<int, 2> lines;
  int terms, batches, band;
};

/// Describes a stack of matrices whose batch may be broadcast.
Matrices describe(const Array& x, int tile_rows, const char* function, bool halves = false) {
  const bool has_batch = x.shape[0] > 1 && x.strides[0] != 0;
  const Layout with_heads{{has_batch ? x.shape[0] : 1, 1, x.shape[1], x.shape[2]},
                          {has_batch ? x.strides[0] : 0, 0, x.strides[1], 1},
                          x.offset};
  return describe_matrices(x.with_layout(with_heads), tile_rows, function, halves);
}

/// One side of a product as the kernel can read it.
struct Side {
  /// `lines` is [batch, lines, terms], and is copied only if it cannot be read where it is.
  Side(CudaBackend& backend, const Array& lines, bool may_transpose, bool must_transpose,
       const char* function)
      : is_transposed(must_transpose || (may_transpose && lines.strides[2] != 1 &&
                                         lines.strides[1] == 1 && lines.shape[1] > 1)),
        stored(is_transposed ? transposed(lines) : lines) {
    if (stored.strides[0] == 0) stored.shape[0] = 1;
    const auto goes_forward = [&](int axis) {
      return stored.shape[axis] == 1 || stored.strides[axis] > 0;
    };
    if (!goes_forward(0) || !goes_forward(1))
      stored = backend.copy_as(stored, stored.dtype, function);
    stored = in_chunks(backend, stored, function, 128);
  }

  bool is_transposed;
  Array stored;
};

/// The masks [lines, words] as [steps, lines, words of a step], so that a warp reads neighbours.
Array masks_by_step(CudaBackend& backend, const Array& masks, int in_step, const char* function) {
  const std::int64_t lines = masks.shape[0];
  const std::int64_t words = masks.shape[1];
  Array result =
      Array::allocate(backend, {ceil_div(words, in_step), lines, in_step}, uint32, function);
  const auto move = [&](std::int64_t first, std::int64_t steps, std::int64_t width) {
    const Shape shape{steps, lines, width};
    backend.copy(masks.with_layout({shape, {in_step, words, 1}, masks.offset + first * in_step}),
                 result.with_layout({shape, result.strides, first * result.strides[0]}), function);
  };
  move(0, words / in_step, in_step);
  move(words / in_step, 1, words % in_step);
  return result;
}

Kernel kernel_for(const Product& product, const GemmPlan& plan, const std::array<Side, 2>& sides,
                  const Epilogue& epilogue) {
  const DType left = sides[0].stored.dtype;
  const DType right = sides[1].stored.dtype;
  const bool is_sparse = product.metadata != nullptr;
  Kernel kernel(embedded::gemm);
  kernel.with("RightElement", right).with("Sum", compute_type(left));
  kernel.with("TEAMS", plan.teams).with("BLOCKS", plan.blocks).with("COLUMNS", plan.columns);
  kernel.with("PARTS", plan.parts).with("TAKE_TURNS", plan.take_turns).with("SWAPS", plan.swaps);
  kernel.with("CLUSTER", plan.cluster).with("SHARED_SIDE", plan.shared_side);
  kernel.with("RESIDENTS", plan.residents).with("STAGES", plan.stages);
  kernel.with("TRANSPOSES_LEFT", sides[0].is_transposed);
  kernel.with("TRANSPOSES_RIGHT", sides[1].is_transposed);
  kernel.with("IS_SPARSE", is_sparse)
      .with("HALVES", plan.halves)
      .with("GROUPING", product.grouping);
  kernel.with("HAS_SCALES", !product.scales.empty());
  kernel.with("PROMOTES", !product.scales.empty() || (product.promotes && plan.has_wgmma));
  if (plan.has_wgmma) {
    kernel.with_tiles({left, right, plan.columns / plan.parts, is_sparse});
  } else {
    kernel.with_tiles(left, false);
  }
  kernel.after(embedded::pipeline).after(embedded::gemm_step).after(embedded::gemm_items);
  kernel.after(embedded::gemm_scales);
  epilogue.define(kernel, plan.buffers > 0 ? 2 : epilogue.widest_lanes(), plan.staged);
  kernel.with("BUFFERS", plan.buffers).with("STAGED", plan.staged).with("AHEAD", plan.ahead);
  return kernel.after(plan.buffers > 0 ? embedded::gemm_boxes : embedded::gemm_pieces);
}

}  // namespace

void multiply_tiles(CudaBackend& backend, const Product& product) {
  const char* function = product.function();
  const GemmPlan plan = GemmPlan::choose(backend, product);
  const std::array tile_lines = plan.lines_in_tile();
  const int size = product.a.dtype.itemsize();
  const int panel_width = 128 / size;
  const int row_side = plan.swaps ? 1 : 0;
  const auto side = [&](int which) {
    const bool may_transpose =
        size > 1 && product.metadata == nullptr && tile_lines[which] >= panel_width;
    return Side(backend, which == row_side ? product.a : transposed(product.b), may_transpose,
                product.grouping == Product::by_terms, function);
  };
  const std::array sides{side(0), side(1)};

  const CudaBackend::Scope scope(backend);
  Fields fields{};
  for (int i = 0; i < 2; ++i) {
    const int rows = sides[i].is_transposed ? panel_width : tile_lines[i];
    const int readers = i == plan.shared_side ? plan.cluster : 1;
    fields.sides[i] = describe(sides[i].stored, plan.has_wgmma ? rows / readers : 0, function,
                               i == 0 && plan.halves);
    fields.lines[i] = static_cast<int>(i == row_side ? product.rows() : product.columns());
    if (product.scales.empty()) continue;
    const Array scales = i == row_side ? product.scales[0] : transposed(product.scales[1]);
    fields.scales[i] = {scales.data(), scales.strides[0], scales.strides[1], scales.strides[2]};
  }
  for (std::size_t i = 0; i < product.epilogue.outputs().size() && plan.buffers > 0; ++i)
    fields.results.at(i) = describe(product.epilogue.outputs()[i], 64, function);
  if (plan.staged != 0)
    fields.staged = describe(product.epilogue.inputs()[plan.staged - 1], 64, function);
  Array masks;
  if (product.metadata != nullptr) {
    const int in_step = (plan.halves ? 1 : 2) * panel_width / 32;
    // Moving them pays once they are read many times.
    const bool moves = product.rows() > 4 * plan.columns;
    masks =
        moves ? masks_by_step(backend, *product.metadata, in_step, function) : *product.metadata;
    fields.masks = masks.data();
    fields.mask_line_step = moves ? in_step : masks.shape[1];
    fields.mask_step = moves ? masks.strides[0] : in_step;
  }
  fields.groups = product.groups;
  fields.origins = product.origins;
  fields.terms = static_cast<int>(product.terms());
  fields.batches = static_cast<int>(product.batches());
  fields.band = plan.band;

  Arguments arguments(fields);
  const Epilogue epilogue =
      plan.buffers > 0 && plan.swaps ? product.epilogue.transposed() : product.epilogue;
  epilogue.add_to(arguments);
  arguments.pad_to(alignof(Fields));
  LaunchShape shape = pipelined(plan.grid, plan.teams, plan.has_wgmma, plan.shared_bytes);
  shape.cluster = plan.cluster;
  backend.launch(kernel_for(product, plan, sides, epilogue), shape, arguments, function);
}

}  // namespace plait::detail::cuda
