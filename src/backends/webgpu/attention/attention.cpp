// Launches FlashAttention-2 (Dao, 2023) and its backward pass. With few queries, the keys are split
// among workgroups as in Flash-Decoding. Each of dQ, dK and dV has a launch of its own, so no
// atomics are needed.

#include "primitives/attention.hpp"
#include "backends/webgpu/codegen/shader_launch.hpp"
#include "ir/builder.hpp"

namespace plait::detail::webgpu {
namespace {

/// A thread holds its share of a result's rows in registers, which limits their size. Each of the
/// gradients has more to hold beside that.
constexpr std::int64_t largest_value = 512;
constexpr std::int64_t largest_differentiated_head = 256;
/// How many rows of the other operand a tile meets at once, and how many columns are in one band of
/// the result.
constexpr std::int64_t tile_side = 64;
constexpr std::int64_t least_keys_in_split = 256;
constexpr std::int64_t most_splits = 32;
/// The workgroup memory that the larger tiles need.
constexpr std::uint32_t large_shared_bytes = 26 << 10;

/// The size and the number of the tiles of `attention_tiles.wgsl`.
struct AttentionTiling {
  /// `rows` counts the rows of all packed sequences together, and `size` is the result's width.
  AttentionTiling(WebGpuBackend& backend, const AttentionOperands& operands, std::int64_t rows,
                  std::int64_t size)
      : bands(threads_for(ceil_div(size, tile_side))),
        sequences(operands.is_packed ? operands.query_starts->count() - 1 : 0) {
    const std::int64_t entries = operands.q.shape[0] * operands.k.shape[1];
    const Adapter& adapter = backend.adapter();
    if (bands <= 2 && adapter.limits.maxComputeWorkgroupStorageSize >= large_shared_bytes &&
        rows >= (adapter.is_cpu() ? 1024 : tile_side) * std::max<std::int64_t>(sequences, 1) &&
        entries * rows >= tile_side * backend.wanted_workgroups() / 4) {
      threads = 128;
      quads = 2;
    }
    const std::int64_t own = std::int64_t{threads} / 4 * quads;
    in_entry = operands.is_packed ? rows / own + sequences : ceil_div(rows, own);
    count = entries * in_entry;
  }

  int bands;
  /// The number of packed sequences, or 0 if the batch is not packed.
  std::int64_t sequences;
  int threads = 64;
  int quads = 1;
  /// The number of tiles for each batch entry and K/V head.
  std::int64_t in_entry;
  std::int64_t count;
};

std::int64_t gqa_ratio_of(const AttentionOperands& operands) {
  return operands.q.shape[1] / operands.k.shape[1];
}

std::int64_t pairs_of(const AttentionOperands& operands) {
  return operands.q.shape[2] * gqa_ratio_of(operands);
}

/// The keys of all packed sequences together, or else the most that one sequence can have.
std::int64_t key_count_of(const AttentionOperands& operands) {
  const Array* table = operands.page_table;
  return operands.k.shape[2] * (table != nullptr ? table->shape[1] : 1);
}

bool is_padding_mask(const Array& mask) {
  const auto is_constant = [&](int axis) {
    return mask.shape[axis] == 1 || mask.strides[axis] == 0;
  };
  return is_constant(1) && is_constant(2);
}

class AttentionLaunch {
 public:
  AttentionLaunch(WebGpuBackend& backend, const AttentionForm& form, Arrays inputs,
                  const char* function)
      : backend_(backend),
        form_(form),
        operands_(form, inputs),
        function_(function),
        q_(in_fours(operands_.q)),
        k_(in_fours(operands_.k)),
        v_(in_fours(operands_.v)) {}

  const AttentionOperands& operands() const { return operands_; }

  /// Returns x if its rows can be read four elements at a time, or else a copy padded with zeros.
  Array in_fours(const Array& x) const {
    if (Lanes::along(x, 3).is_packed()) return x;
    Array copy = padded_like(x);
    if (copy.shape != x.shape) backend_.fill(copy, 0, function_);
    backend_.copy(x, unpadded(copy, x), function_);
    return copy;
  }

  ShaderLaunch kernel_for(const char* result, bool owns_queries) const {
    ShaderLaunch kernel(backend_, function_);
    kernel.choose("RESULT", result);
    kernel.define("OWNS_QUERIES", owns_queries);
    kernel.pass("heads", k_.shape[1]);
    kernel.pass("gqa_ratio", gqa_ratio_of(operands_));
    read_rows(kernel, "q", q_);
    read_rows(kernel, "k", k_);
    read_rows(kernel, "v", v_);
    pass_sequences(kernel);
    if (form_.is_paged()) pass_pages(kernel);
    pass_masks(kernel);
    pass_scoring(kernel);
    return kernel;
  }

  /// Binds a dummy buffer in place of an absent operand, so that one shader serves both cases.
  void read_or_dummy(ShaderLaunch& kernel, const char* name, const Array* x, DType dtype) const {
    Array absent = backend_.fault_record().with_layout({});
    absent.dtype = dtype;
    if (x == nullptr) return kernel.read(name, absent);
    kernel.read(name, *x, {Access::single, x->strides.back()});
  }

  static void pass_strides(ShaderLaunch& kernel, const char* name, const Array& x) {
    const int batch = x.rank() - 4;
    kernel.pass({name, "_split"}, x.strides[0]);
    kernel.pass({name, "_batch"}, x.strides[batch]);
    kernel.pass({name, "_head"}, x.strides[batch + 1]);
    kernel.pass({name, "_row"}, x.strides[batch + 2]);
    kernel.pass({name, "_size"}, x.shape.back());
  }

  static void read_rows(ShaderLaunch& kernel, const char* name, const Array& x) {
    pass_strides(kernel, name, x);
    kernel.read(name, x, {Access::packed, 1});
  }

  /// Runs a kernel whose result is [splits, batch, heads, length, size]. The first axis is
  /// optional.
  void run(ShaderLaunch& kernel, const Array& result, std::int64_t rows) const {
    const bool is_padded = !Lanes::along(result, result.rank() - 1).is_packed();
    const Array target = is_padded ? padded_like(result) : result;
    const std::int64_t splits = result.rank() == 5 ? result.shape[0] : 1;
    const AttentionTiling tiles(backend_, operands_, rows, result.shape.back());
    kernel.define("QUADS", tiles.quads);
    kernel.define("BANDS", tiles.bands);
    kernel.define("OWN_LOADS", 2 * tiles.quads);
    kernel.define("OTHER_LOADS", 512 / tiles.threads);
    kernel.define("UNROLL", backend_.unrolling(8));
    kernel.define("STAGED_UNROLL", backend_.unrolling(std::min(8, 32 / tiles.bands)));
    kernel.pass("packed_sequences", tiles.sequences);
    kernel.pass("tiles", tiles.in_entry);
    kernel.pass("splits", splits);
    pass_strides(kernel, "y", target);
    kernel.write("y", target, {Access::packed, 1});
    kernel.run("attention", tiles.count * splits, tiles.threads);
    if (is_padded) backend_.copy(unpadded(target, result), result, function_);
  }

  /// An output of `Attention` as [splits, batch, heads, length, size].
  Array by_splits(const Array& x) const {
    const Array split =
        operands_.by_heads(x.with_layout({sublist(x.shape, 1), sublist(x.strides, 1), x.offset}));
    return x.with_layout(
        {joined({x.shape[0]}, split.shape), joined({x.strides[0]}, split.strides), x.offset});
  }

 private:
  static void pass_float(ShaderLaunch& kernel, const char* name, double value) {
    kernel.pass(name, std::bit_cast<std::uint32_t>(static_cast<float>(value)));
  }

  void read_indices(ShaderLaunch& kernel, const char* name, const Array* x) const {
    kernel.define({name, "_Type"}, x != nullptr ? x->dtype : int64);
    read_or_dummy(kernel, name, x, int64);
  }

  void pass_sequences(ShaderLaunch& kernel) const {
    const Array* lengths = operands_.lengths;
    kernel.pass("queries", q_.shape[2]);
    kernel.pass("keys", key_count_of(operands_));
    kernel.pass("has_lengths", lengths != nullptr);
    kernel.define("IS_PAGED", form_.is_paged());
    read_indices(kernel, "query_starts", operands_.query_starts);
    // No call has both, so they share a binding.
    read_indices(kernel, "key_bounds", lengths != nullptr ? lengths : operands_.key_starts);
    const bool checks = lengths != nullptr && operands_.result == nullptr;
    kernel.define("CHECKS_LENGTHS", checks);
    if (!checks) return;
    kernel.pass("sequences", lengths->count());
    kernel.pass_fault_record();
    kernel.pass_fault_name("lengths", form_.lengths_name());
  }

  void pass_pages(ShaderLaunch& kernel) const {
    kernel.pass("pages", k_.shape[0]);
    kernel.pass("page_shift", std::countr_zero<std::uint64_t>(k_.shape[2]));
    kernel.pass("page_table_row", operands_.page_table->strides[0]);
    read_indices(kernel, "page_table", operands_.page_table);
    kernel.pass_fault_name("pages", page_table_name);
    kernel.pass_fault_name("starts", paged_starts_message);
    pass_float(kernel, "value_scale", form_.value_scale);
    kernel.pass("k_has_scales", operands_.k_scales != nullptr);
    kernel.pass("v_has_scales", operands_.v_scales != nullptr);
    read_or_dummy(kernel, "k_scales", operands_.k_scales, float32);
    read_or_dummy(kernel, "v_scales", operands_.v_scales, float32);
  }

  void pass_masks(ShaderLaunch& kernel) const {
    const std::int64_t unlimited = key_count_of(operands_) + q_.shape[2] + form_.ahead;
    kernel.pass("is_causal", form_.causal);
    kernel.pass("ahead", form_.ahead);
    kernel.pass("window", form_.window > 0 ? form_.window : unlimited);
    const Array* mask = operands_.mask;
    kernel.choose("MASK", mask == nullptr ? "NONE" : mask->dtype == bool_ ? "BOOLEAN" : "ADDED");
    kernel.define("MASK_IS_PADDING", mask != nullptr && is_padding_mask(*mask));
    if (mask == nullptr) return;
    pass_strides(kernel, "mask", *mask);
    kernel.read("mask", *mask, {Access::single, mask->strides[3]});
  }

  void pass_scoring(ShaderLaunch& kernel) const {
    const ScoreProgram& score = form_.score;
    pass_float(kernel, "scale", form_.scale);
    kernel.define("HAS_PROGRAM", score.program != nullptr);
    if (!score) return;
    kernel.define("HAS_DROPOUT", score.has_dropout);
    kernel.define("DERIVATIVE_OUTPUT", score.derivative_output());
    kernel.define_program(*score.program, OutputUse::consumed);
    kernel.pass(score.scalars);
    for (std::size_t i = 0; i < score.offsets.size(); ++i) {
      const std::size_t input = ScoreProgram::first_table + i;
      kernel.define_function({"offset_of_x", input}, *score.offsets[i]);
      kernel.read({"x", input}, *operands_.tables[i]);
    }
  }

  Array padded_like(const Array& x) const {
    Shape shape = x.shape;
    shape.back() = round_up(shape.back(), 4);
    return Array::allocate(backend_, shape, x.dtype, function_);
  }

  static Array unpadded(const Array& padded, const Array& x) {
    return padded.with_layout(padded.sliced(x.rank() - 1, 0, x.shape.back()));
  }

  WebGpuBackend& backend_;
  const AttentionForm& form_;
  AttentionOperands operands_;
  const char* function_;
  Array q_, k_, v_;
};

/// FlashAttention's D: the dot product of each row of the result with that of its cotangent.
Array row_dots(Backend& backend, const Array& y, const Array& dy, const char* function) {
  Builder builder(function);
  const Value first = widen(builder.input(y.dtype));
  const Value second = widen(builder.input(y.dtype));
  const Map products(function, *Program::intern(builder.finish({first * second})), y.shape);
  const AxisSet last(-1, y.rank(), function);
  Array dots = Array::allocate(backend, reduced_shape(y.shape, last, true), float32, function);
  backend.reduce(Reduce(products, Combine::add, last, true, float32), std::array{&y, &dy}, dots);
  return dots;
}

}  // namespace

KernelSupport WebGpuBackend::supports(const Attention& attention, Arrays inputs) {
  const AttentionForm& form = attention.form;
  const AttentionOperands given(form, inputs);
  if (given.v.shape[3] > largest_value) return {};
  const AttentionTiling tiles(*this, given, pairs_of(given), given.v.shape[3]);
  const std::int64_t keys =
      key_count_of(given) / (form.is_paged() ? 1 : std::max<std::int64_t>(tiles.sequences, 1));
  const std::int64_t seen = form.window > 0 ? std::min(form.window, keys) : keys;
  const std::int64_t splits =
      std::min({4 * wanted_workgroups() / tiles.count, seen / least_keys_in_split, most_splits});
  return {.has_kernel = true, .splits = static_cast<int>(std::max<std::int64_t>(splits, 1))};
}

KernelSupport WebGpuBackend::supports(const AttentionGradient& gradient, Arrays inputs) {
  const std::int64_t size = std::max(inputs[0]->shape.back(), inputs[2]->shape.back());
  return {.has_kernel = !gradient.form.is_paged() && size <= largest_differentiated_head};
}

void WebGpuBackend::attention(const Attention& attention, Arrays inputs, Arrays outputs) {
  const AttentionLaunch launch(*this, attention.form, inputs, attention.function());
  ShaderLaunch kernel = launch.kernel_for("ATTENTION", true);
  kernel.pass("has_sinks", launch.operands().sinks != nullptr);
  launch.read_or_dummy(kernel, "sinks", launch.operands().sinks, float32);
  AttentionLaunch::pass_strides(kernel, "statistics", launch.by_splits(*outputs[1]));
  kernel.write("statistics", *outputs[1]);
  launch.run(kernel, launch.by_splits(*outputs[0]), pairs_of(launch.operands()));
}

void WebGpuBackend::attention_gradient(const AttentionGradient& gradient, Arrays inputs,
                                       Arrays outputs) {
  const AttentionLaunch launch(*this, gradient.form, inputs, gradient.function());
  const AttentionOperands& operands = launch.operands();
  const Array delta = row_dots(*this, *operands.result, *operands.cotangent, gradient.function());
  const Array cotangent = launch.in_fours(operands.by_heads(*operands.cotangent));
  constexpr std::array results{"QUERIES_GRADIENT", "KEYS_GRADIENT", "VALUES_GRADIENT"};
  for (std::size_t i = 0; i < results.size(); ++i) {
    ShaderLaunch kernel = launch.kernel_for(results[i], i == 0);
    AttentionLaunch::read_rows(kernel, "dy", cotangent);
    AttentionLaunch::pass_strides(kernel, "statistics", operands.by_heads(*operands.statistics));
    kernel.read("statistics", *operands.statistics);
    kernel.read("delta", delta);
    launch.run(kernel, operands.by_heads(*outputs[i]),
               i == 0 ? pairs_of(operands) : operands.k.shape[2]);
  }
}

}  // namespace plait::detail::webgpu
