// Launches products with a packed weight: the tiled GEMM if its tiles fill the device, and
// otherwise GEMV.

#include "backends/webgpu/gemm/epilogue.hpp"
#include "backends/webgpu/gemm/expert_rows.hpp"
#include "backends/webgpu/gemm/gemm.hpp"
#include "backends/webgpu/gemm/prologue.hpp"
#include "backends/webgpu/packed/packed_layout.hpp"

namespace plait::detail::webgpu {
namespace {

/// With fewer rows for each matrix, most of a tile would be empty.
constexpr std::int64_t least_tiled_rows = 48;
/// The most rows of x that a thread of the GEMV multiplies at once.
constexpr int most_gemv_rows = 8;

/// The names that `packed_weights.wgsl` has for the parts and the encodings.
constexpr PerPart<const char*> wgsl_parts{"codes", "scale", "minimum", "group_scales",
                                          "group_minimums"};

const char* wgsl_name(Encoding encoding) {
  switch (encoding) {
    case Encoding::table:
      return "TABLE";
    case Encoding::power_of_two:
      return "POWER_OF_TWO";
    case Encoding::float8_e4m3fn:
      return "float8_e4m3fn";
    case Encoding::float8_e5m2:
      return "float8_e5m2";
    case Encoding::float16:
      return "float16";
    case Encoding::bfloat16:
      return "bfloat16";
    case Encoding::float32:
      return "float32";
    default:
      return "INTEGER";
  }
}

class PackedLaunch {
 public:
  PackedLaunch(WebGpuBackend& backend, const PackedProduct& product)
      : backend_(backend),
        product_(product),
        shape_(product.shape),
        layout_(shape_),
        kernel_(backend, product.function()),
        lanes_(shape_.out % 4 == 0 ? 4 : 1),
        rows_in_batch_(ceil_div(product.rows(), shape_.experts)) {}

  void run(const ShaderLaunch* row = nullptr) {
    kernel_.start_with(row, shape_.in);
    pass_weight();
    pass_left();
    route();
    pass_results();
    if (rows_in_batch_ >= least_tiled_rows) {
      const GemmTiling tiling(backend_, {batches_,
                                         product_.rows(),
                                         shape_.out,
                                         shape_.in,
                                         {true, true},
                                         {.has_block_loads = true}});
      // It would split K only if there were too few tiles.
      if (tiling.is_tiled() && tiling.splits() == 1) {
        kernel_.define("IS_TILED", true);
        return tiling.run(kernel_, "packed_matmul", 0, lanes_);
      }
    }
    run_gemv();
  }

 private:
  void pass_weight() {
    const WeightFormat& format = *shape_.format;
    const std::int64_t first = layout_.section(part_scale).start;
    layout_.pass(kernel_);
    for (const BlockPart part : all_block_parts) {
      const char* name = wgsl_parts[part];
      kernel_.define({name, "_BITS"}, format.parts[part].bits);
      if (!format.has(part)) continue;
      kernel_.choose({name, "_ENCODING"}, wgsl_name(format.parts[part].encoding));
      kernel_.define({name, "_OFFSET"}, format.parts[part].offset);
      kernel_.define({name, "_SPAN"}, format.span(part));
      kernel_.pass({name, "_items"}, layout_.items(part));
      kernel_.pass({name, "_start"}, layout_.section(part).start - first);
    }
    constexpr std::array rules{"SUBTRACTED", "ADDED", "ZERO_POINT"};
    kernel_.choose("MINIMUM_RULE", rules[static_cast<std::size_t>(format.minimum_rule)]);
    kernel_.pass("table_start", layout_.table().start - first);
    const Array codes = layout_.section(part_codes).of(product_.words);
    kernel_.read("codes", codes, Lanes::along(codes, 0));
    kernel_.read("numbers",
                 PackedLayout::Section{first, layout_.words() - first}.of(product_.words));
  }

  void pass_left() {
    const Array& x = product_.x;
    const Lanes lanes = Lanes::along(x, 2);
    kernel_.define("LEFT_IS_CONTIGUOUS", lanes.is_packed());
    kernel_.pass("rows", product_.rows());
    kernel_.pass("slots", x.shape[1]);
    kernel_.pass("token_stride", x.strides[0]);
    kernel_.pass("slot_stride", x.strides[1]);
    kernel_.read("left", x, lanes);
  }

  void route() {
    const Array* ids = product_.ids;
    if (ids == nullptr) return kernel_.choose("ROUTING", "NONE");
    // Few rows seldom share an expert, and then they need no launch that lists them.
    if (rows_in_batch_ <= 1) {
      kernel_.choose("ROUTING", "BY_ROW");
      kernel_.pass("experts", shape_.experts);
      kernel_.pass_fault_record();
      kernel_.read("ids", *ids);
      batches_ = product_.rows();
      rows_in_batch_ = 1;
      return;
    }
    lists_ = lists_of_rows(backend_, *ids, shape_.experts, product_.function());
    kernel_.choose("ROUTING", "BY_EXPERT");
    kernel_.read("lists", lists_);
    batches_ = shape_.experts;
  }

  void pass_results() {
    SmallVector<const Array*, 8> operands;
    for (const Array& operand : product_.operands) operands.push_back(&operand);
    const std::size_t others = product_.epilogue.program->inputs.size() - 1;
    const Layout results{product_.operands.back().shape, {0, shape_.out, 1}};
    pass_epilogue(kernel_, product_.epilogue, Arrays(operands).first(others),
                  Arrays(operands).subspan(others), results, lanes_);
  }

  void run_gemv() {
    const int rows = threads_for(rows_in_batch_, most_gemv_rows);
    const std::int64_t slices = ceil_div(rows_in_batch_, rows);
    const int threads = workgroup_size;
    // A workgroup has a strip of quads. Narrow strips give a small weight enough workgroups, as
    // long as its rows have a chunk for each thread.
    const int for_device = threads_for(
        ceil_div(batches_ * slices * layout_.quads(), backend_.wanted_workgroups() / 2));
    const int for_rows = threads / threads_for(layout_.chunks(), threads);
    const int strip = std::clamp(std::max(for_device, for_rows), 2, 8);
    const std::int64_t strips = ceil_div(layout_.quads(), strip);
    const int piece = shape_.format->group % 32 == 0 ? 32 : 16;
    kernel_.define("Accumulator", float32);
    kernel_.define("IS_TILED", false);
    kernel_.define("LANES", lanes_);
    kernel_.define("ROWS", rows);
    kernel_.define("PIECE", piece);
    kernel_.define("UNROLL", backend_.unrolling(piece / 4));
    kernel_.pass("k", shape_.in);
    kernel_.pass("slices", slices);
    kernel_.pass("strips", strips);
    kernel_.pass_row_groups(threads / strip, strip);
    kernel_.expect_loop(ceil_div(shape_.in, threads / strip), PackedLayout::quad_rows * (rows + 3));
    kernel_.run("packed_gemv", batches_ * strips * slices, threads);
  }

  WebGpuBackend& backend_;
  const PackedProduct& product_;
  const PackedShape& shape_;
  PackedLayout layout_;
  ShaderLaunch kernel_;
  int lanes_;
  std::int64_t batches_ = 1;
  /// The average over the batches.
  std::int64_t rows_in_batch_;
  Array lists_;
};

}  // namespace

bool packed_matmul_after(WebGpuBackend& backend, const ShaderLaunch& row,
                         const RowProduct& product) {
  const auto& [x, words, shape, ids, epilogue, operands] = product;
  PackedLaunch(backend, {shape, x, words, ids, epilogue, operands}).run(&row);
  return true;
}

void WebGpuBackend::packed_matmul(const PackedProduct& product) {
  PackedLaunch(*this, product).run();
}

}  // namespace plait::detail::webgpu
