// Launches the FlashAttention kernels of `forward.cuh`, `decode.cuh`, `backward.cuh` and
// `backward_workspace.cuh`.

#include "backends/cuda/attention/attention_launcher.hpp"
#include "backends/cuda/mma/launch_shape.hpp"

namespace plait::detail::cuda {
namespace {

/// Kernels count rows and work tiles in 32 bits.
constexpr std::int64_t most_rows = 1 << 30;

bool is_within_limits(const AttentionOperands& operands, const AttentionShape& shape) {
  const DType dtype = operands.q.dtype;
  const auto rows = [](const Array& x) { return x.count() / x.shape[3]; };
  return (dtype == float32 || dtype == float16 || dtype == bfloat16) &&
         std::max({rows(operands.q), rows(operands.k), shape.keys}) <= most_rows &&
         shape.sequences >= 1 && shape.sequences * shape.heads <= most_rows / 2;
}

bool values_are_keys(const AttentionOperands& operands) {
  const Array& k = operands.k;
  const Array& v = operands.v;
  return v.data() == k.data() && v.dtype == k.dtype && v.strides == k.strides &&
         v.shape[3] <= k.shape[3];
}

void launch_prompts(AttentionLauncher& launcher, const AttentionPlan& plan, DType result) {
  const AttentionShape& shape = launcher.shape;
  kernels::AttentionParams& params = launcher.params;
  launcher.describe_operands(64 * plan.warpgroups, plan.gathers_keys ? 0 : plan.stream_tile);
  KernelSpec kernel = launcher.tiled_kernel("backends/cuda/attention/forward.cuh",
                                            "AttentionForwardKernel", result, plan);
  kernel.with("TILE_KEYS", plan.stream_tile).with("Q_STAGES", plan.q_stages);
  kernel.with("PACKS_GQA", plan.packed_heads > 1).with("GATHERS_KEYS", plan.gathers_keys);
  kernel.with("BLOCKS_PER_SM", plan.blocks_per_sm);
  const int resident = shape.multiprocessors * plan.blocks_per_sm;
  const bool work_is_uneven = shape.is_varlen || params.lengths != nullptr ||
                              params.key_spans != nullptr ||
                              (params.causal != 0 && params.window == 0 && params.tiles > 1);
  if (work_is_uneven && plan.work_tiles() > resident)
    params.tile_counter = launcher.allocate<int>({}, int32, true);
  LaunchShape grid = warp_specialized(std::min<std::int64_t>(plan.work_tiles(), resident),
                                      plan.warpgroups, shape.has_wgmma, plan.shared_bytes);
  if (plan.gathers_keys) grid.threads_x = 128 * (plan.warpgroups + 1);
  launcher.launch(kernel, grid);
}

void launch_decoding(AttentionLauncher& launcher, const DecodePlan& plan, DType result) {
  kernels::AttentionParams& params = launcher.params;
  launcher.describe_operands(0, 0);
  params.tiles = plan.tiles;
  KernelSpec kernel =
      launcher.kernel("backends/cuda/attention/decode.cuh", "AttentionDecodeKernel", result);
  kernel.with("HEAD_DIM", plan.head_dim).with("VALUE_DIM", plan.value_dim);
  kernel.with("IS_PADDED", launcher.shape.head_size < plan.head_dim ||
                               launcher.shape.value_size < plan.value_dim);
  kernel.with("GROUP_SIZE", params.group_size).with("KV_HEADS", plan.head_groups);
  kernel.with("VALUES_ARE_KEYS", plan.values_are_keys).with("STAGES", plan.stages);
  kernel.with("ROW_WARPS", plan.row_warps).with("SLICES", plan.slices);
  kernel.with("CLUSTER_SIZE", plan.cluster).with("BLOCKS_PER_SM", plan.blocks_per_sm);
  const std::int64_t clusters = params.sequences * plan.head_groups * plan.tiles * params.splits;
  launcher.launch(kernel, {.blocks_x = clusters * plan.cluster,
                           .threads_x = 32 * plan.row_warps * plan.slices,
                           .shared_bytes = plan.shared_bytes,
                           .cluster = plan.cluster});
}

/// The result and the statistics that a gradient reads. `decode.cuh` sums a score in another order
/// than `backward.cuh`, and the last bit of a huge score changes its weight. So what it gave is
/// computed again by `forward.cuh`.
std::pair<Array, Array> forward_for_gradient(CudaBackend& backend,
                                             const AttentionGradient& gradient, Arrays inputs,
                                             const AttentionLauncher& backward) {
  const Array& given = *backward.operands.result;
  const Array& given_statistics = *backward.operands.statistics;
  std::optional<AttentionPlan> plan = AttentionPlan::forward(backward.shape);
  if (!plan || ForwardPlan(backward.shape, false).prompts) return {given, given_statistics};
  const char* function = gradient.function();
  Array result = Array::allocate(backend, given.shape, given.dtype, function);
  Array statistics = Array::allocate(backend, given_statistics.shape, float32, function);
  AttentionLauncher launcher(backend, gradient.form, inputs, function);
  plan->splits = 1;
  launcher.params.outputs[0] = launcher.describe_output(result);
  launcher.params.statistics = statistics.data<kernels::SoftmaxStatistics>();
  launch_prompts(launcher, *plan, result.dtype);
  return {std::move(result), std::move(statistics)};
}

}  // namespace

KernelSupport CudaBackend::supports(const Attention& attention, Arrays inputs) {
  const AttentionOperands operands(attention.form, inputs);
  const AttentionShape shape(*this, attention.form, operands);
  if (!is_within_limits(operands, shape)) return {};
  // The addresses are not known yet. Values that turn out to be the keys only need less room.
  const ForwardPlan plan(shape, false);
  if (!plan) return {};
  return {.has_kernel = true, .writes_views = true, .splits = static_cast<int>(plan.splits())};
}

KernelSupport CudaBackend::supports(const AttentionGradient& gradient, Arrays inputs) {
  const AttentionOperands operands(gradient.form, inputs);
  const AttentionShape shape(*this, gradient.form, operands);
  return {.has_kernel = is_within_limits(operands, shape) && AttentionPlan::backward(shape),
          .writes_views = true};
}

void CudaBackend::attention(const Attention& attention, Arrays inputs, Arrays outputs) {
  AttentionLauncher launcher(*this, attention.form, inputs, attention.function());
  const ForwardPlan plan(launcher.shape, values_are_keys(launcher.operands));
  const Array& result = *outputs[0];
  kernels::AttentionParams& params = launcher.params;
  params.outputs[0] = launcher.describe_output(
      result.with_layout({sublist(result.shape, 1), sublist(result.strides, 1), result.offset}));
  params.statistics = reinterpret_cast<kernels::SoftmaxStatistics*>(outputs[1]->data());
  params.splits = attention.splits;
  params.split_stride = outputs[1]->count() / 2 / attention.splits;
  params.most_decoded_queries = plan.most_decoded_queries;
  if (plan.decoding) launch_decoding(launcher, *plan.decoding, result.dtype);
  if (plan.prompts) launch_prompts(launcher, *plan.prompts, result.dtype);
}

void CudaBackend::attention_gradient(const AttentionGradient& gradient, Arrays inputs,
                                     Arrays outputs) {
  AttentionLauncher launcher(*this, gradient.form, inputs, gradient.function());
  const AttentionShape& shape = launcher.shape;
  const AttentionOperands& operands = launcher.operands;
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): `supports` has found it.
  const AttentionPlan plan = *AttentionPlan::backward(shape);
  const int queries = plan.stream_tile;
  kernels::AttentionParams& params = launcher.params;
  launcher.describe_operands(queries, 64 * plan.warpgroups);
  const auto [result, statistics] = forward_for_gradient(*this, gradient, inputs, launcher);
  params.result = launcher.describe(operands.by_heads(result), 0);
  params.cotangent = launcher.describe(operands.by_heads(*operands.cotangent), queries);
  params.statistics = statistics.data<kernels::SoftmaxStatistics>();
  for (int i = 0; i < 3; ++i) params.outputs[i] = launcher.describe_output(*outputs[i]);
  params.query_tiles = shape.tiles(shape.queries, queries);
  const std::int64_t tiles = shape.batch * shape.heads * params.query_tiles;
  params.row_statistics = launcher.allocate<float>({tiles, 3, queries}, float32);
  params.dq_accumulators = launcher.allocate<float>({tiles, queries, plan.head_dim}, float32);
  const auto kernel = [&](const char* name) {
    KernelSpec spec = launcher.tiled_kernel("backends/cuda/attention/backward.cuh", name,
                                            outputs[0]->dtype, plan);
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
    launcher.launch(backward, warp_specialized(plan.work_tiles(), plan.warpgroups, shape.has_wgmma,
                                               plan.shared_bytes));
  }
  params.only_key_tile = -1;
  launcher.launch(kernel("AttentionBackwardPostprocessKernel"), {tiles});
}

}  // namespace plait::detail::cuda
