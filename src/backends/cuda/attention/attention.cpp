// Launches the FlashAttention kernels of `forward.cuh`, `backward.cuh` and
// `backward_workspace.cuh`.

#include "backends/cuda/attention/attention_plan.hpp"
#include "backends/cuda/attention/params.hpp"
#include "backends/cuda/mma/launch_shape.hpp"
#include "backends/cuda/mma/tensor_map.hpp"
#include "backends/cuda/mma/wgmma_source.hpp"

namespace plait::detail::cuda {
namespace {

constexpr int largest_head = 256;
/// Kernels count rows and work tiles in 32 bits.
constexpr std::int64_t most_rows = 1 << 30;

template <class T>
const T* data_or_null(const Array* array) {
  return array != nullptr ? array->data<T>() : nullptr;
}

/// What the forward and the backward pass have in common: their plan and most parameters.
class AttentionLauncher {
 public:
  AttentionLauncher(CudaBackend& backend, const AttentionForm& form, Arrays inputs, bool is_forward,
                    const char* function)
      : operands(form, inputs),
        shape(backend, operands),
        plan(is_forward ? AttentionPlan::forward(shape, form) : AttentionPlan::backward(shape)),
        backend_(backend),
        function_(function) {
    const int resident_rows = 64 * plan.warpgroups;
    params.q = describe(operands.q, is_forward ? resident_rows : plan.stream_tile);
    params.k = describe(operands.k, is_forward ? plan.stream_tile : resident_rows);
    params.v = describe(operands.v, is_forward ? plan.stream_tile : resident_rows);
    params.statistics_layout =
        describe_output(inputs[0]->with_layout(Layout::row_major(inputs[0]->shape)));
    params.sinks = data_or_null<float>(operands.sinks);
    params.mask = data_or_null<void>(operands.mask);
    if (operands.mask != nullptr)
      std::ranges::copy_n(operands.mask->strides.begin(), 4, params.mask_strides);
    params.lengths = data_or_null<kernels::int64>(operands.lengths);
    params.query_starts = data_or_null<kernels::int64>(operands.query_starts);
    params.key_starts = data_or_null<kernels::int64>(operands.key_starts);
    params.scale = static_cast<float>(form.scale);
    params.causal = form.causal ? 1 : 0;
    params.window = form.window < shape.keys ? form.window : 0;
    params.sequences = shape.sequences;
    params.heads = shape.heads;
    params.group_size = shape.group_size;
    params.packed_heads = plan.packed_heads;
    params.head_groups = plan.head_groups;
    params.section = plan.section;
    params.tiles = plan.tiles;
    params.splits = plan.splits;
  }

  /// x is [batch, heads, rows, columns]; if it must be copied, the copy lives as long as this
  /// object.
  kernels::GlobalTensor describe(const Array& x, int tile_rows) {
    const CudaBackend::Scope scope(backend_);
    return global_tensor(kept_.emplace_back(in_chunks(backend_, x, function_)),
                         shape.has_wgmma ? tile_rows : 0, function_);
  }

  kernels::AttentionOutput describe_output(const Array& output) const {
    const Array x = operands.by_heads(output);
    const std::int64_t columns = x.shape[3];
    return {.data = x.data(),
            .batch_stride = x.strides[0] / columns,
            .head_stride = x.strides[1] / columns,
            .row_stride = x.strides[2] / columns,
            .columns = columns};
  }

  /// The workspace lives as long as this object.
  template <class T>
  T* allocate(const Shape& size, DType dtype, bool zeroed = false) {
    const Array& array = kept_.emplace_back(Array::allocate(backend_, size, dtype, function_));
    if (zeroed) backend_.fill(array, 0, function_);
    return array.data<T>();
  }

  /// A kernel with the part of its `Config` that both passes have.
  KernelSpec kernel(const char* header, const char* name, DType result) const {
    const bool has_mask = operands.mask != nullptr;
    KernelSpec kernel(header, name);
    kernel.with("Element", operands.q.dtype)
        .with("Result", result)
        .with("HEAD_DIM", shape.head_dim);
    kernel.with("WARPGROUPS", plan.warpgroups)
        .with("STAGES", plan.stages)
        .with("IS_VARLEN", shape.is_varlen);
    kernel.with("HAS_MASK", has_mask).with("Mask", has_mask ? operands.mask->dtype : bool_);
    kernel.with("IS_PRESCALED", has_mask || !(params.scale > 0) || operands.q.dtype == float32);
    kernel.with("STORES_VECTORS", (operands.q.shape[3] | operands.v.shape[3]) % 4 == 0);
    add_wgmma(kernel, shape.has_wgmma, operands.q.dtype);
    return kernel;
  }

  LaunchShape grid(std::int64_t blocks) const {
    return warp_specialized(blocks, plan.warpgroups, shape.has_wgmma, plan.shared_bytes);
  }

  std::int64_t work_tiles() const { return plan.head_groups * plan.tiles * plan.splits; }
  void launch(const KernelSpec& kernel, LaunchShape grid) const {
    backend_.launch(kernel, grid, Arguments(params), function_);
  }

  kernels::AttentionParams params{};
  const AttentionOperands operands;
  const AttentionShape shape;
  const AttentionPlan plan;

 private:
  CudaBackend& backend_;
  const char* function_;
  std::vector<Array> kept_;
};

}  // namespace

KernelSupport CudaBackend::supports(const Attention& attention, Arrays inputs) {
  const AttentionForm& form = attention.form;
  const AttentionOperands given(form, inputs);
  if (!given.is_plain(form)) return {};
  const DType dtype = given.q.dtype;
  const auto rows = [](const Array& x) { return x.count() / x.shape[3]; };
  if ((dtype != float32 && dtype != float16 && dtype != bfloat16) ||
      std::max(given.q.shape[3], given.v.shape[3]) > largest_head ||
      std::max(rows(given.q), rows(given.k)) > most_rows) {
    return {};
  }
  const AttentionShape shape(*this, given);
  if (shape.sequences < 1 || shape.sequences * shape.heads > most_rows / 2) return {};
  const AttentionPlan forward = AttentionPlan::forward(shape, form);
  if (forward.stages == 0) return {};
  return {.has_kernel = true, .writes_views = true, .splits = static_cast<int>(forward.splits)};
}

KernelSupport CudaBackend::supports(const AttentionGradient& gradient, Arrays inputs) {
  if (!supports(Attention(gradient.function(), gradient.form), inputs)) return {};
  const AttentionShape shape(*this, AttentionOperands(gradient.form, inputs));
  return {.has_kernel = AttentionPlan::backward(shape).stages > 0, .writes_views = true};
}

void CudaBackend::attention(const Attention& attention, Arrays inputs, Arrays outputs) {
  const AttentionForm& form = attention.form;
  AttentionLauncher launcher(*this, form, inputs, true, attention.function());
  const Array& result = *outputs[0];
  kernels::AttentionParams& params = launcher.params;
  params.outputs[0] = launcher.describe_output(
      result.with_layout({sublist(result.shape, 1), sublist(result.strides, 1), result.offset}));
  params.statistics = reinterpret_cast<kernels::SoftmaxStatistics*>(outputs[1]->data());
  params.split_stride = outputs[1]->count() / 2 / attention.splits;
  if (params.lengths != nullptr) params.faults = faults(form.lengths_name());
  const int blocks = multiprocessors_ * launcher.plan.blocks_per_sm;
  const bool work_is_uneven = form.is_packed || launcher.operands.lengths != nullptr ||
                              (form.causal && params.window == 0 && params.tiles > 1);
  if (work_is_uneven && launcher.work_tiles() > blocks)
    params.tile_counter = launcher.allocate<int>({}, int32, true);
  KernelSpec kernel = launcher.kernel("backends/cuda/attention/forward.cuh",
                                      "AttentionForwardKernel", result.dtype);
  kernel.with("TILE_KEYS", launcher.plan.stream_tile).with("Q_STAGES", launcher.plan.q_stages);
  kernel.with("PACKS_GQA", params.packed_heads > 1)
      .with("BLOCKS_PER_SM", launcher.plan.blocks_per_sm);
  launcher.launch(kernel, launcher.grid(std::min<std::int64_t>(launcher.work_tiles(), blocks)));
}

void CudaBackend::attention_gradient(const AttentionGradient& gradient, Arrays inputs,
                                     Arrays outputs) {
  AttentionLauncher launcher(*this, gradient.form, inputs, false, gradient.function());
  const AttentionShape& shape = launcher.shape;
  const AttentionOperands& operands = launcher.operands;
  const int queries = launcher.plan.stream_tile;
  kernels::AttentionParams& params = launcher.params;
  params.result = launcher.describe(operands.by_heads(*operands.result), 0);
  params.cotangent = launcher.describe(operands.by_heads(*operands.cotangent), queries);
  params.statistics = reinterpret_cast<kernels::SoftmaxStatistics*>(operands.statistics->data());
  for (int i = 0; i < 3; ++i) params.outputs[i] = launcher.describe_output(*outputs[i]);
  params.query_tiles = shape.tiles(shape.queries, queries);
  const std::int64_t tiles = shape.batch * shape.heads * params.query_tiles;
  params.row_statistics = launcher.allocate<float>({tiles, 3, queries}, float32);
  params.dq_accumulators = launcher.allocate<float>({tiles, queries, shape.head_dim}, float32);
  const auto kernel = [&](const char* name) {
    KernelSpec spec =
        launcher.kernel("backends/cuda/attention/backward.cuh", name, outputs[0]->dtype);
    spec.with("TILE_QUERIES", queries);
    return spec;
  };
  params.only_key_tile = -1;
  launcher.launch(kernel("AttentionBackwardPreprocessKernel"), {tiles});
  // With one launch for each tile of keys, the atomic adds to dQ have a fixed order.
  const KernelSpec backward = kernel("AttentionBackwardKernel");
  const bool is_serial = is_deterministic();
  for (int tile = 0; tile < (is_serial ? params.tiles : 1); ++tile) {
    params.only_key_tile = is_serial ? tile : -1;
    launcher.launch(backward, launcher.grid(launcher.work_tiles()));
  }
  params.only_key_tile = -1;
  launcher.launch(kernel("AttentionBackwardPostprocessKernel"), {tiles});
}

}  // namespace plait::detail::cuda
