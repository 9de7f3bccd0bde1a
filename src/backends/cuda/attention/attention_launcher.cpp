#include "backends/cuda/attention/attention_launcher.hpp"

#include <bit>

#include "backends/cuda/attention/score_source.hpp"
#include "backends/cuda/mma/tensor_map.hpp"
#include "backends/cuda/mma/wgmma_source.hpp"

namespace plait::detail::cuda {
namespace {

/// With fewer scores, the tiles that a padding mask hides cost less than the launch that finds
/// them.
constexpr double least_scores_for_spans = 1 << 19;

template <class T>
const T* data_or_null(const Array* array) {
  return array != nullptr ? array->data<T>() : nullptr;
}

DType dtype_or(const Array* array, DType otherwise) {
  return array != nullptr ? array->dtype : otherwise;
}

kernels::HeadScales head_scales(const Array* scales) {
  return {data_or_null<float>(scales), scales != nullptr ? scales->strides[0] : 0};
}

}  // namespace

AttentionLauncher::AttentionLauncher(CudaBackend& backend, const AttentionForm& form, Arrays inputs,
                                     const char* function)
    : operands(form, inputs),
      shape(backend, form, operands),
      backend_(backend),
      form_(form),
      function_(function),
      q_(in_chunks(backend,
                   operands.q.dtype == shape.element
                       ? operands.q
                       : backend.copy_as(operands.q, shape.element, function),
                   function)),
      k_(in_chunks(backend, operands.k, function)),
      v_(in_chunks(backend, operands.v, function)) {
  params.statistics_layout =
      describe_output(inputs[0]->with_layout(Layout::row_major(inputs[0]->shape)));
  params.sinks = data_or_null<float>(operands.sinks);
  params.lengths = data_or_null<void>(operands.lengths);
  params.query_starts = data_or_null<void>(operands.query_starts);
  params.key_starts = data_or_null<void>(operands.key_starts);
  params.scale = static_cast<float>(form.scale);
  params.value_scale = static_cast<float>(form.value_scale);
  params.causal = form.causal ? 1 : 0;
  params.ahead = form.ahead;
  params.window = form.window;
  params.sequences = shape.sequences;
  params.heads = shape.heads;
  params.most_keys = shape.keys;
  params.group_size = shape.group_size;
  if (operands.lengths != nullptr) params.length_faults = backend.faults(form.lengths_name());
  if (shape.is_paged) describe_pages();
  if (operands.mask != nullptr) describe_mask();
}

void AttentionLauncher::describe_pages() {
  const Array& table = *operands.page_table;
  params.page_table = {.data = table.data(),
                       .sequence_stride = table.strides[0],
                       .entry_stride = table.strides[1],
                       .pages = static_cast<int>(k_.shape[0]),
                       .page_shift = std::countr_zero(static_cast<std::uint64_t>(k_.shape[2]))};
  params.k_scales = head_scales(operands.k_scales);
  params.v_scales = head_scales(operands.v_scales);
  params.page_faults = backend_.faults(page_table_name);
  params.start_faults = backend_.faults(paged_starts_message);
}

bool AttentionLauncher::masks_keys() const {
  const auto repeats = [&](int axis) {
    return operands.mask->strides[axis] == 0 || operands.mask->shape[axis] == 1;
  };
  return operands.mask != nullptr && repeats(1) && repeats(2);
}

void AttentionLauncher::describe_mask() {
  const Array& mask = *operands.mask;
  params.mask = mask.data();
  std::ranges::copy_n(mask.strides.begin(), 4, params.mask_strides);
  if (!masks_keys() || static_cast<double>(mask.count()) < least_scores_for_spans) return;
  params.key_spans = allocate<kernels::KeySpan>({shape.batch, 3}, int32);
  KernelSpec spans("backends/cuda/attention/key_spans.cuh", "AttentionKeySpansKernel");
  spans.with("Mask", mask.dtype).with("MASKS_KEYS", true);
  backend_.launch(spans, {.blocks_x = shape.batch, .shared_bytes = sizeof(kernels::KeySpan)},
                  Arguments(params), function_);
}

void AttentionLauncher::describe_operands(int query_rows, int key_rows) {
  params.q = describe(q_, query_rows);
  params.k = describe(k_, key_rows);
  params.v = describe(v_, key_rows);
}

kernels::GlobalTensor AttentionLauncher::describe(const Array& x, int tile_rows) {
  const Array& aligned =
      is_in_chunks(x) ? x : kept_.emplace_back(in_chunks(backend_, x, function_));
  if (!shape.has_wgmma || tile_rows == 0) return global_tensor(aligned, 0, function_);
  const CudaBackend::Scope scope(backend_);
  return global_tensor(aligned, tile_rows, function_);
}

kernels::AttentionOutput AttentionLauncher::describe_output(const Array& output) const {
  const Array x = operands.by_heads(output);
  const std::int64_t columns = x.shape[3];
  return {.data = x.data(),
          .batch_stride = x.strides[0] / columns,
          .head_stride = x.strides[1] / columns,
          .row_stride = x.strides[2] / columns,
          .columns = columns};
}

KernelSpec AttentionLauncher::kernel(const char* header, const char* name, DType result) const {
  const bool has_mask = operands.mask != nullptr;
  KernelSpec kernel(header, name);
  kernel.with("Element", shape.element).with("Key", shape.key).with("Value", shape.value);
  kernel.with("Result", result).with("IS_VARLEN", shape.is_varlen).with("IS_PAGED", shape.is_paged);
  kernel.with("Length", dtype_or(operands.lengths, int64))
      .with("Start", dtype_or(operands.query_starts, int64))
      .with("PageNumber", dtype_or(operands.page_table, int32));
  kernel.with("HAS_MASK", has_mask).with("MASKS_KEYS", masks_keys());
  kernel.with("Mask", dtype_or(operands.mask, bool_));
  kernel.with("IS_PRESCALED", has_mask || form_.score || operands.k_scales != nullptr ||
                                  !(params.scale > 0) || shape.element == float32);
  add_score_program(kernel, form_.score, operands.q.dtype != float32);
  return kernel;
}

KernelSpec AttentionLauncher::tiled_kernel(const char* header, const char* name, DType result,
                                           const AttentionPlan& plan) {
  params.packed_heads = plan.packed_heads;
  params.head_groups = plan.head_groups;
  params.section = plan.section;
  params.tiles = plan.tiles;
  params.splits = plan.splits;
  KernelSpec spec = kernel(header, name, result);
  spec.with("HEAD_DIM", plan.head_dim).with("VALUE_DIM", plan.value_dim);
  spec.with("WARPGROUPS", plan.warpgroups).with("STAGES", plan.stages).with("IS_LONG", true);
  spec.with("STORES_VECTORS", (shape.head_size | shape.value_size) % 4 == 0);
  add_wgmma(spec, shape.has_wgmma, shape.element);
  return spec;
}

void AttentionLauncher::launch(const KernelSpec& kernel, LaunchShape grid) const {
  Arguments arguments(params);
  append_score_words(arguments, form_.score, operands.tables);
  backend_.launch(kernel, grid, arguments, function_);
}

}  // namespace plait::detail::cuda
