// Launches FlashAttention-2 (Dao, 2023) and its backward pass, or for a few queries Flash-Decoding.
// Each of dQ, dK and dV has a launch of its own, so no atomics are needed.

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

std::int64_t packed_sequences_of(const AttentionOperands& operands) {
  return operands.is_packed ? operands.query_starts->count() - 1 : 0;
}

/// How many tiles of `own` rows one batch entry and K/V head has. See `first_tile_of`.
std::int64_t tiles_in_entry(const AttentionOperands& operands, std::int64_t rows,
                            std::int64_t own) {
  return operands.is_packed ? rows / own + packed_sequences_of(operands) : ceil_div(rows, own);
}

/// The size and the number of the tiles of `attention_tiles.wgsl`.
struct AttentionTiling {
  /// `rows` counts the rows of all packed sequences together, and `size` is the result's width.
  AttentionTiling(WebGpuBackend& backend, const AttentionOperands& operands, std::int64_t rows,
                  std::int64_t size)
      : bands(threads_for(ceil_div(size, tile_side))) {
    const std::int64_t sequences = packed_sequences_of(operands);
    const std::int64_t entries = operands.q.shape[0] * operands.k.shape[1];
    const Adapter& adapter = backend.adapter();
    if (bands <= 2 && adapter.limits.maxComputeWorkgroupStorageSize >= large_shared_bytes &&
        rows >= (adapter.is_cpu() ? 1024 : tile_side) * std::max<std::int64_t>(sequences, 1) &&
        entries * rows >= tile_side * backend.wanted_workgroups() / 4) {
      threads = 128;
      quads = 2;
    }
    in_entry = tiles_in_entry(operands, rows, std::int64_t{threads} / 4 * quads);
    count = entries * in_entry;
  }

  int bands;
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

/// About how many keys a query sees at most.
std::int64_t seen_keys_of(const AttentionForm& form, const AttentionOperands& operands) {
  const std::int64_t sharing = form.is_paged() ? 1 : packed_sequences_of(operands);
  const std::int64_t keys = key_count_of(operands) / std::max<std::int64_t>(sharing, 1);
  return form.window > 0 ? std::min(form.window, keys) : keys;
}

/// The sizes of `attention_decode.wgsl`.
struct DecodeTiling {
  static constexpr int threads = 128;
  static constexpr std::int64_t own = 4;
  static constexpr std::int64_t keys = threads / 4;

  /// With more pairs, it is better to stage the keys once than to read them for every four.
  static bool suits(const AttentionOperands& operands) {
    constexpr std::int64_t largest_head = 256;
    return pairs_of(operands) <=
               2 * own * std::max<std::int64_t>(packed_sequences_of(operands), 1) &&
           std::max(operands.k.shape[3], operands.v.shape[3]) <= largest_head;
  }

  DecodeTiling(WebGpuBackend& backend, const AttentionForm& form, const AttentionOperands& operands)
      : lanes(std::max(threads_for(ceil_div(operands.v.shape[3], 4)), 4)),
        in_entry(tiles_in_entry(operands, pairs_of(operands), own)),
        slots(operands.q.shape[0] * operands.k.shape[1] * in_entry) {
    // Two tiles take less time than a second dispatch, and 64 splits are as many as merge quickly.
    const std::int64_t tiles = ceil_div(seen_keys_of(form, operands), keys);
    const std::int64_t most = std::min<std::int64_t>(tiles > 2 ? tiles : 1, 64);
    splits = std::clamp<std::int64_t>(4 * backend.wanted_workgroups() / slots, 1, most);
    keys_in_split = ceil_div(tiles, splits) * keys;
  }

  /// How many threads share a row of V.
  int lanes;
  /// The number of tiles of pairs for each batch entry and K/V head, and of all of them.
  std::int64_t in_entry;
  std::int64_t slots;
  std::int64_t splits;
  std::int64_t keys_in_split;
};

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

  /// Runs the tiled kernel, whose result is [splits, batch, heads, length, size]. The first axis is
  /// optional. `rows` are its own, and each meets about `others` of the other operand's.
  void run(ShaderLaunch& kernel, const Array& result, std::int64_t rows,
           std::int64_t others) const {
    const std::int64_t splits = result.rank() == 5 ? result.shape[0] : 1;
    const AttentionTiling tiles(backend_, operands_, rows, result.shape.back());
    kernel.define("QUADS", tiles.quads);
    kernel.define("BANDS", tiles.bands);
    kernel.define("OWN_LOADS", 2 * tiles.quads);
    kernel.define("OTHER_LOADS", 512 / tiles.threads);
    kernel.define("UNROLL", backend_.unrolling(8));
    kernel.define("STAGED_UNROLL", backend_.unrolling(std::min(8, 32 / tiles.bands)));
    kernel.pass("tiles", tiles.in_entry);
    kernel.pass("splits", splits);
    kernel.expect_loop(others / splits, tiles.quads * (k_.shape[3] + v_.shape[3]) / 4);
    run_into(result, kernel, "attention", tiles.count * splits, tiles.threads);
  }

  /// Runs all of `Attention`, as one split.
  void decode(Arrays outputs) const {
    const DecodeTiling tiles(backend_, form_, operands_);
    const auto stage = [&](const char* name) {
      ShaderLaunch kernel = forward_kernel(*outputs[1]);
      kernel.choose("STAGE", name);
      kernel.define("LANES", tiles.lanes);
      kernel.define("TEAMS", DecodeTiling::threads / tiles.lanes);
      kernel.define("K_LOADS", ceil_div(k_.shape[3], 16));
      kernel.define("V_LOADS", tiles.lanes / 4);
      kernel.define("SPLITS_AT_ONCE", backend_.unrolling(4));
      kernel.define("UNROLL", backend_.unrolling(4));
      kernel.pass("tiles", tiles.in_entry);
      kernel.pass("slots", tiles.slots);
      kernel.pass("splits", tiles.splits);
      return kernel;
    };
    const Array result = by_splits(*outputs[0]);
    ShaderLaunch first = stage(tiles.splits == 1 ? "WHOLE" : "SPLIT");
    first.expect_loop(tiles.keys_in_split, (k_.shape[3] + v_.shape[3]) / 4);
    if (tiles.splits == 1)
      return run_into(result, first, "attention_decode", tiles.slots, DecodeTiling::threads);

    const Array partials = Array::allocate(
        backend_, {tiles.slots, tiles.splits, 8 + 16 * tiles.lanes}, float32, function_);
    first.write("partials", partials, {Access::packed, 1});
    first.run("attention_decode", tiles.slots * tiles.splits, DecodeTiling::threads);
    ShaderLaunch second = stage("MERGE");
    second.read("partials", partials, {Access::packed, 1});
    run_into(result, second, "attention_decode", tiles.slots, DecodeTiling::threads);
  }

  /// Runs all of `Attention` in the tiled kernel.
  void attend(const Array& results, const Array& statistics) const {
    ShaderLaunch kernel = forward_kernel(statistics);
    run(kernel, by_splits(results), pairs_of(operands_), seen_keys_of(form_, operands_));
  }

 private:
  ShaderLaunch forward_kernel(const Array& statistics) const {
    ShaderLaunch kernel = kernel_for("ATTENTION", true);
    kernel.pass("has_sinks", operands_.sinks != nullptr);
    read_or_dummy(kernel, "sinks", operands_.sinks, float32);
    pass_strides(kernel, "statistics", by_splits(statistics));
    kernel.write("statistics", statistics);
    return kernel;
  }

  /// An output of `Attention` as [splits, batch, heads, length, size].
  Array by_splits(const Array& x) const {
    const Array split =
        operands_.by_heads(x.with_layout({sublist(x.shape, 1), sublist(x.strides, 1), x.offset}));
    return x.with_layout(
        {joined({x.shape[0]}, split.shape), joined({x.strides[0]}, split.strides), x.offset});
  }

  /// Runs a kernel that stores rows of `y` four elements at a time.
  void run_into(const Array& result, ShaderLaunch& kernel, const char* file,
                std::int64_t workgroups, int threads) const {
    const bool is_padded = !Lanes::along(result, result.rank() - 1).is_packed();
    const Array target = is_padded ? padded_like(result) : result;
    pass_strides(kernel, "y", target);
    kernel.write("y", target, {Access::packed, 1});
    kernel.run(file, workgroups, threads);
    if (is_padded) backend_.copy(unpadded(target, result), result, function_);
  }

  static void pass_float(ShaderLaunch& kernel, const char* name, double value) {
    kernel.pass(name, std::bit_cast<std::uint32_t>(static_cast<float>(value)));
  }

  void read_indices(ShaderLaunch& kernel, const char* name, const Array* x) const {
    kernel.define({name, "_Type"}, x != nullptr ? x->dtype : int64);
    read_or_dummy(kernel, name, x, int64);
  }

  void pass_sequences(ShaderLaunch& kernel) const {
    const Array* lengths = operands_.lengths;
    kernel.pass("packed_sequences", packed_sequences_of(operands_));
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
  // That kernel merges its own splits.
  if (DecodeTiling::suits(given)) return {.has_kernel = true};
  const AttentionTiling tiles(*this, given, pairs_of(given), given.v.shape[3]);
  const std::int64_t seen = seen_keys_of(form, given);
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
  if (attention.splits == 1 && DecodeTiling::suits(launch.operands()))
    return launch.decode(outputs);
  launch.attend(*outputs[0], *outputs[1]);
}

void WebGpuBackend::attention_gradient(const AttentionGradient& gradient, Arrays inputs,
                                       Arrays outputs) {
  const AttentionLaunch launch(*this, gradient.form, inputs, gradient.function());
  const AttentionOperands& operands = launch.operands();
  Array y = *operands.result, statistics = *operands.statistics;
  // The decoding kernel sums a score in another order than the gradients do, and the last bit of a
  // huge score changes its weight. So their statistics come from the tiled kernel.
  if (DecodeTiling::suits(operands)) {
    for (Array* x : {&y, &statistics})
      *x = Array::allocate(*this, x->shape, x->dtype, gradient.function());
    const auto one_split = [](const Array& x) {
      return x.with_layout(Layout::row_major(joined({1}, x.shape)));
    };
    launch.attend(one_split(y), one_split(statistics));
  }
  const Array delta = row_dots(*this, y, *operands.cotangent, gradient.function());
  const Array cotangent = launch.in_fours(operands.by_heads(*operands.cotangent));
  constexpr std::array results{"QUERIES_GRADIENT", "KEYS_GRADIENT", "VALUES_GRADIENT"};
  for (std::size_t i = 0; i < results.size(); ++i) {
    ShaderLaunch kernel = launch.kernel_for(results[i], i == 0);
    AttentionLaunch::read_rows(kernel, "dy", cotangent);
    AttentionLaunch::pass_strides(kernel, "statistics", operands.by_heads(statistics));
    kernel.read("statistics", statistics);
    kernel.read("delta", delta);
    const Array result = operands.by_heads(*outputs[i]);
    // A gradient takes about twice the forward pass's products.
    const std::int64_t seen = 2 * seen_keys_of(gradient.form, operands);
    if (i == 0) {
      launch.run(kernel, result, pairs_of(operands), seen);
    } else {
      const std::int64_t keys = operands.k.shape[2];
      launch.run(kernel, result, keys, seen * pairs_of(operands) / keys);
    }
  }
}

}  // namespace plait::detail::webgpu
