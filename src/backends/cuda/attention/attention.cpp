#include "embedded/attention.hpp"

#include "backends/cuda/attention/attention_plan.hpp"
#include "backends/cuda/mma/tensor_map.hpp"
#include "embedded/attention_common.hpp"
#include "embedded/attention_gradient.hpp"
#include "embedded/pipeline.hpp"

namespace plait::detail::cuda {
namespace {

constexpr int largest_head = 256;
/// Kernels count rows and items in 32 bits.
constexpr std::int64_t most_rows = 1 << 30;

// These two are the structs of `attention_common.cuh`.

struct Results {
  void* data;
  std::int64_t batch_step, head_step, row_step, columns;
};

struct Fields {
  Matrices q, k, v, result, gradient;
  std::array<Results, 3> outputs;
  Results lines;
  const void* sinks;
  const void* mask;
  std::array<std::int64_t, 4> mask_steps;
  const void *lengths, *query_starts, *key_starts;
  const void* logarithms;
  std::int64_t rows_in_part;
  const void *statistics, *query_sums, *counter;
  float scale;
  int causal, window, sequences, heads, group, stacked, units, section, tiles, parts, query_tiles;
  int only_tile;
};

/// One direction of one call.
class Launcher {
 public:
  Launcher(CudaBackend& backend, const AttentionForm& form, Arrays inputs, bool is_forward,
           const char* function)
      : operands(form, inputs),
        shape(backend, operands),
        plan(is_forward ? AttentionPlan::forward(shape, form) : AttentionPlan::backward(shape)),
        backend_(backend),
        function_(function) {
    const auto address = [](const Array* array) {
      return array != nullptr ? array->data() : nullptr;
    };
    const int own_rows = 64 * plan.teams;
    fields.q = describe(operands.q, is_forward ? own_rows : plan.step);
    fields.k = describe(operands.k, is_forward ? plan.step : own_rows);
    fields.v = describe(operands.v, is_forward ? plan.step : own_rows);
    fields.lines = results_in(inputs[0]->with_layout(Layout::row_major(inputs[0]->shape)));
    fields.sinks = address(operands.sinks);
    fields.mask = address(operands.mask);
    if (operands.mask != nullptr)
      std::ranges::copy_n(operands.mask->strides.begin(), 4, fields.mask_steps.begin());
    fields.lengths = address(operands.lengths);
    fields.query_starts = address(operands.query_starts);
    fields.key_starts = address(operands.key_starts);
    fields.scale = static_cast<float>(form.scale);
    fields.causal = form.causal ? 1 : 0;
    fields.window = form.window < shape.keys ? form.window : 0;
    fields.sequences = shape.sequences;
    fields.heads = shape.heads;
    fields.group = shape.group;
    fields.stacked = plan.stacked;
    fields.units = plan.units;
    fields.section = plan.section;
    fields.tiles = plan.tiles;
    fields.parts = plan.parts;
  }

  /// x is [batch, heads, rows, columns]; any copy lives as long as this does.
  Matrices describe(const Array& x, int tile_rows) {
    const CudaBackend::Scope scope(backend_);
    return describe_matrices(kept_.emplace_back(in_chunks(backend_, x, function_)),
                             shape.has_wgmma ? tile_rows : 0, function_);
  }

  Results results_in(const Array& output) const {
    const Array x = operands.by_heads(output);
    const std::int64_t columns = x.shape[3];
    return {x.data(), x.strides[0] / columns, x.strides[1] / columns, x.strides[2] / columns,
            columns};
  }

  const void* allocate(const Shape& size, DType dtype, bool zeroed = false) {
    const Array& array = kept_.emplace_back(Array::allocate(backend_, size, dtype, function_));
    if (zeroed) backend_.fill(array, 0, function_);
    return array.data();
  }

  Kernel kernel(const std::string_view& text, DType result) const {
    const bool has_mask = operands.mask != nullptr;
    Kernel kernel(text);
    kernel.with("SIZE", shape.size).with("TEAMS", plan.teams).with("STAGES", plan.stages);
    kernel.with("Result", result).with("IS_PACKED", shape.is_packed);
    kernel.with("HAS_MASK", has_mask).with("Mask", has_mask ? operands.mask->dtype : bool_);
    kernel.with("IS_PRESCALED", has_mask || !(fields.scale > 0) || operands.q.dtype == float32);
    kernel.with("HAS_ROUND_SIZES", (operands.q.shape[3] | operands.v.shape[3]) % 4 == 0);
    return kernel.with_tiles(operands.q.dtype, shape.has_wgmma)
        .after(embedded::pipeline)
        .after(embedded::attention_common);
  }

  LaunchShape pipelined(std::int64_t blocks) const {
    return cuda::pipelined(blocks, plan.teams, shape.has_wgmma, plan.shared_bytes);
  }

  std::int64_t items() const { return plan.units * plan.tiles * plan.parts; }
  void launch(const Kernel& kernel, LaunchShape grid) const {
    backend_.launch(kernel, grid, Arguments(fields), function_);
  }

  Fields fields{};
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
  return {.has_kernel = true, .writes_views = true, .splits = static_cast<int>(forward.parts)};
}

KernelSupport CudaBackend::supports(const AttentionGradient& gradient, Arrays inputs) {
  if (!supports(Attention(gradient.function(), gradient.form), inputs)) return {};
  const AttentionShape shape(*this, AttentionOperands(gradient.form, inputs));
  return {.has_kernel = AttentionPlan::backward(shape).stages > 0, .writes_views = true};
}

void CudaBackend::attention(const Attention& attention, Arrays inputs, Arrays outputs) {
  const AttentionForm& form = attention.form;
  Launcher launcher(*this, form, inputs, true, attention.function());
  const Array& result = *outputs[0];
  Fields& fields = launcher.fields;
  fields.outputs[0] = launcher.results_in(
      result.with_layout({sublist(result.shape, 1), sublist(result.strides, 1), result.offset}));
  fields.logarithms = outputs[1]->data();
  fields.rows_in_part = outputs[1]->count() / attention.splits;
  const int blocks = multiprocessors_ * launcher.plan.residents;
  const bool items_differ = form.is_packed || launcher.operands.lengths != nullptr ||
                            (form.causal && fields.window == 0 && fields.tiles > 1);
  if (items_differ && launcher.items() > blocks)
    fields.counter = launcher.allocate({}, int32, true);
  Kernel kernel = launcher.kernel(embedded::attention, result.dtype);
  kernel.with("KEYS", launcher.plan.step).with("QUERY_STAGES", launcher.plan.query_stages);
  kernel.with("IS_STACKED", fields.stacked > 1).with("RESIDENTS", launcher.plan.residents);
  launcher.launch(kernel, launcher.pipelined(std::min<std::int64_t>(launcher.items(), blocks)));
}

void CudaBackend::attention_gradient(const AttentionGradient& gradient, Arrays inputs,
                                     Arrays outputs) {
  enum Stage : std::uint8_t { prepare, accumulate, finish };
  Launcher launcher(*this, gradient.form, inputs, false, gradient.function());
  const AttentionShape& shape = launcher.shape;
  const AttentionOperands& operands = launcher.operands;
  const int queries = launcher.plan.step;
  Fields& fields = launcher.fields;
  fields.result = launcher.describe(operands.by_heads(*operands.result), 0);
  fields.gradient = launcher.describe(operands.by_heads(*operands.cotangent), queries);
  fields.logarithms = operands.lse->data();
  for (int i = 0; i < 3; ++i) fields.outputs[i] = launcher.results_in(*outputs[i]);
  fields.query_tiles = shape.tiles(shape.queries, queries);
  const std::int64_t tiles = shape.batch * shape.heads * fields.query_tiles;
  fields.statistics = launcher.allocate({tiles, 2, queries}, float32);
  fields.query_sums = launcher.allocate({tiles, queries, shape.size}, float32);
  for (const Stage stage : {prepare, accumulate, finish}) {
    Kernel kernel = launcher.kernel(embedded::attention_gradient, outputs[0]->dtype);
    kernel.with("QUERIES", queries).with("STAGE", stage);
    // With one tile of keys at a time, the additions to each query's gradient have one order.
    const bool takes_turns = stage == accumulate && is_deterministic();
    for (int turn = 0; turn < (takes_turns ? fields.tiles : 1); ++turn) {
      fields.only_tile = takes_turns ? turn : -1;
      launcher.launch(
          kernel, stage == accumulate ? launcher.pipelined(launcher.items()) : LaunchShape{tiles});
    }
  }
}

}  // namespace plait::detail::cuda
