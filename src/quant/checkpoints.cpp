// Weights from the tensors of quantized checkpoints, as those are stored.

#include <bit>
#include <cmath>
#include <numeric>

#include "core/block_types.hpp"
#include "nn/checks.hpp"
#include "ops/indexing/selection.hpp"
#include "ops/kit/formula.hpp"
#include "plait/checkpoints.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "quant/grouped_weight.hpp"

namespace plait::detail {
namespace {

constexpr int word_bits = 32;

void require_stored_as(const Tensor& x, std::initializer_list<DType> dtypes, const char* name,
                       const char* function) {
  if (std::ranges::count(dtypes, x.dtype()) == 0)
    fail<TypeError>(function, name, " must be ", *dtypes.begin(), ", not ", x.dtype());
}

/// The shape of x with other last axes in place of its last `count`.
Shape ending_in(const Tensor& x, int count, const Shape& last) {
  return joined(sublist(x.shape(), 0, x.ndim() - count), last);
}

/// The `uint8` numbers in words [..., rows, columns], which run down the columns. Number i of each
/// word starts at bit `starts[i]`; numbers of 3 bits are counted through three words.
Tensor numbers_in_words(const Tensor& packed, const Tensor& starts, int bits) {
  static const Formula in_one("unpack", [](Value word, Value start, Value mask) {
    return cast((word >> start) & mask, uint8);
  });
  static const Formula in_three("unpack", [](Value first, Value second, Value third, Value start) {
    const Value low = where(start < word_bits, first, where(start < 2 * word_bits, second, third));
    const Value high = where(start < word_bits, second, third);
    const Value shift = start & (word_bits - 1);
    return cast(((low >> shift) | ((high << 1) << (word_bits - 1 - shift))) & 7, uint8);
  });
  const std::int64_t together = bits == 3 ? 3 : 1;
  const std::int64_t runs = packed.shape(-2) / together;
  const Tensor words = bitcast(packed, uint32)
                           .contiguous()
                           .reshape(ending_in(packed, 2, {runs, together, packed.shape(-1)}));
  const auto word = [&](int which) { return narrow(words, -2, which, 1); };
  const Tensor column = expand_dims(starts, 1);
  const Tensor numbers = bits == 3 ? in_three(word(0), word(1), word(2), column)
                                   : in_one(words, column, (1 << bits) - 1);
  return numbers.reshape(ending_in(packed, 2, {runs * starts.size(), packed.shape(-1)}));
}

/// What GPTQ and AWQ have in common. Returns the number of groups.
std::int64_t check_words(const Tensor& qweight, const Tensor& qzeros, const Tensor& scales,
                         std::int64_t out, int bits, const char* function) {
  require_stored_as(qweight, {int32, uint32}, "qweight", function);
  require_stored_as(qzeros, {int32, uint32}, "qzeros", function);
  require_floating(scales, "scales", function);
  require_matrices(scales, "scales", function);
  const std::int64_t groups = scales.shape(-2);
  require_shape(scales, ending_in(qweight, 2, {groups, out}), "scales", function);
  if (out * bits % word_bits != 0)
    fail<ValueError>(function, "the zeros of ", out, " outputs do not fill whole words");
  require_shape(qzeros, ending_in(qweight, 2, {groups, out * bits / word_bits}), "qzeros",
                function);
  return groups;
}

/// The size of groups that are all equal.
std::int64_t equal_group(std::int64_t in, std::int64_t groups, const char* function) {
  if (groups == 0 ? in > 0 : in % groups != 0)
    fail<ValueError>(function, "the scales' ", groups, " groups do not divide ", in, " inputs");
  return groups == 0 ? 0 : in / groups;
}

/// As above, or else the power of two that leaves only the last group partial.
std::int64_t inferred_group(std::int64_t in, std::int64_t groups, const char* function) {
  if (groups == 0 || in % groups == 0) return equal_group(in, groups, function);
  const auto size = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(ceil_div(in, groups)));
  return ceil_div(in, size) == groups ? size : equal_group(in, groups, function);
}

/// `g_idx` as lists on the host.
std::vector<std::vector<std::int64_t>> read_groups(const Tensor& g_idx, const Tensor& codes,
                                                   std::int64_t groups, const char* function) {
  const std::int64_t in = codes.shape(-1);
  if (!g_idx.dtype().is_integer())
    fail<TypeError>(function, "g_idx must be integers, not ", g_idx.dtype());
  if (g_idx.shape() != Shape{in})
    require_shape(g_idx, ending_in(codes, 2, {in}), "g_idx", function);
  const std::vector<std::int64_t> all = g_idx.to_vector<std::int64_t>();
  for (const std::int64_t group : all) {
    if (group < 0 || group >= groups)
      fail<ValueError>(function, "g_idx has ", group, ", but there are ", groups, " groups");
  }
  std::vector<std::vector<std::int64_t>> lists;
  for (auto first = all.begin(); first != all.end(); first += in)
    lists.emplace_back(first, first + in);
  return lists;
}

/// Neighbouring E2M1 nibbles. As in GGUF's MXFP4 their values are doubled, which makes them
/// integers, so the scale must be halved.
BlockLayout doubled_e2m1_with(BlockNumbers scale) {
  return {.codes = {{{.byte = 0, .bits = 4}}, Encoding::table},
          .scale = std::move(scale),
          .table = block_type(quant::mxfp4).coding->format->table};
}

/// A number or a tensor as a tensor beside `like`.
Tensor as_tensor(const quant::Scale& scale, const Tensor& like) {
  return scale.tensor ? scale.tensor->detach() : full({}, scale.number, {float32, like.device()});
}

}  // namespace
}  // namespace plait::detail

namespace plait::quant {

nn::PackedWeight from_gptq(const Tensor& qweight, const Tensor& qzeros, const Tensor& scales,
                           const GptqOptions& options) {
  using namespace detail;
  constexpr const char* function = "from_gptq";
  const int bits = options.bits;
  if (bits != 2 && bits != 3 && bits != 4 && bits != 8)
    fail<ValueError>(function, "bits is ", bits, " but must be 2, 3, 4 or 8");
  require_matrices(qweight, "qweight", function);
  const std::int64_t groups =
      check_words(qweight, qzeros, scales, qweight.shape(-1), bits, function);
  if (qweight.shape(-2) * word_bits % bits != 0)
    fail<ValueError>(function, "qweight is ", qweight.shape(), ", but 3 bits need rows in threes");

  const Tensor starts = arange(0, std::lcm(bits, word_bits), bits, {uint32, qweight.device()});
  // The zeros are stored less one, and 256 needs more than a byte.
  const Tensor stored_zeros = numbers_in_words(qzeros.mT(), starts, bits);
  GroupedWeight weight{numbers_in_words(qweight, starts, bits).mT(), bits, scales.mT(),
                       stored_zeros.astype(bits == 8 ? float16 : uint8, {.copy = false}) + 1};
  if (options.g_idx) {
    weight.groups_of_columns = read_groups(*options.g_idx, weight.codes, groups, function);
  } else {
    weight.group = inferred_group(weight.codes.shape(-1), groups, function);
  }
  return pack_groups(weight, function);
}

nn::PackedWeight from_awq(const Tensor& qweight, const Tensor& qzeros, const Tensor& scales) {
  using namespace detail;
  constexpr const char* function = "from_awq";
  require_matrices(qweight, "qweight", function);
  const std::int64_t groups =
      check_words(qweight, qzeros, scales, 8 * qweight.shape(-1), 4, function);
  // The nibbles of a word hold the outputs 0, 2, 4, 6, 1, 3, 5 and 7.
  const Tensor starts = asarray({0, 16, 4, 20, 8, 24, 12, 28}, {uint32, qweight.device()});
  return pack_groups({.codes = numbers_in_words(qweight.mT(), starts, 4),
                      .bits = 4,
                      .scales = scales.mT(),
                      .zeros = numbers_in_words(qzeros.mT(), starts, 4),
                      .group = inferred_group(qweight.shape(-2), groups, function)},
                     function);
}

nn::PackedWeight from_mxfp4(const Tensor& blocks, const Tensor& scales) {
  using namespace detail;
  constexpr const char* function = "from_mxfp4";
  require_stored_as(blocks, {uint8}, "blocks", function);
  require_stored_as(scales, {uint8}, "scales", function);
  require_one_device(blocks, scales, function);
  require_matrices(scales, "scales", function);
  const Shape shape = joined(scales.shape(), {16});
  if (blocks.shape() != ending_in(scales, 1, {16 * scales.shape(-1)}))
    require_shape(blocks, shape, "blocks", function);
  const Tensor bytes = concat({blocks.reshape(shape), expand_dims(scales, -1)}, {.axis = -1});
  return pack_bytes(bytes, doubled_e2m1_with({{{.byte = 16}}, Encoding::power_of_two, 128}), 32,
                    function);
}

nn::PackedWeight from_nvfp4(const Tensor& codes, const Tensor& scales, const Scale& global_scale) {
  using namespace detail;
  constexpr const char* function = "from_nvfp4";
  require_stored_as(codes, {uint8}, "codes", function);
  require_stored_as(scales, {float8_e4m3fn, uint8}, "scales", function);
  require_matrices(codes, "codes", function);
  const std::int64_t in = 2 * codes.shape(-1);
  if (in % 16 != 0)
    fail<ValueError>(function, "codes is ", codes.shape(), ", but a group of 16 takes 8 bytes");
  require_shape(scales, ending_in(codes, 1, {in / 16}), "scales", function);
  const Tensor global = as_tensor(global_scale, codes);
  require_floating(global, "global_scale", function);
  require_one_device(codes, scales, function);
  require_one_device(codes, global, function);
  if (global.size() != 1) require_shape(global, ending_in(codes, 2, {}), "global_scale", function);

  // A block is a whole row.
  const Shape each = global.size() == 1 ? Shape{1} : Shape{global.size(), 1, 1};
  const Tensor halved = bitcast((global.astype(float32) / 2).reshape(each), uint8);
  const Tensor rows =
      concat({codes, bitcast(scales, uint8), broadcast_to(halved, ending_in(codes, 1, {4}))},
             {.axis = -1});
  BlockLayout layout = doubled_e2m1_with(
      {{{.byte = static_cast<int>(rows.shape(-1) - 4), .bits = 32}}, Encoding::float32});
  layout.group = 16;
  layout.group_scales = {{{.byte = static_cast<int>(in / 2)}}, Encoding::float8_e4m3fn};
  return pack_bytes(expand_dims(rows, -2), layout, in, function);
}

nn::PackedWeight from_groups(const Tensor& codes, const Tensor& scales,
                             const GroupsOptions& options) {
  using namespace detail;
  constexpr const char* function = "from_groups";
  const int bits = options.bits;
  if ((bits < 1 || bits > 4) && bits != 8)
    fail<ValueError>(function, "bits is ", bits, " but must be 1, 2, 3, 4 or 8");
  require_stored_as(codes, {uint8}, "codes", function);
  require_floating(scales, "scales", function);
  require_matrices(codes, "codes", function);
  require_matrices(scales, "scales", function);
  require_shape(scales, ending_in(codes, 1, {scales.shape(-1)}), "scales", function);
  GroupedWeight weight{codes, bits, scales};
  weight.group = equal_group(codes.shape(-1), scales.shape(-1), function);

  const Scale zero = options.zeros.value_or(0);
  if (zero.tensor) {
    if (zero.tensor->dtype().is_complex())
      fail<TypeError>(function, "zeros must be real, not ", zero.tensor->dtype());
    require_shape(zero.tensor, scales.shape(), "zeros", function);
    weight.zeros = zero.tensor;
  } else if (zero.number >= 0 && zero.number <= 128 && zero.number == std::floor(zero.number)) {
    weight.offset = static_cast<int>(zero.number);
  } else {
    weight.zeros = broadcast_to(as_tensor(zero, codes), scales.shape());
  }
  if (bits < 8 && codes.size() > 0)
    require_all(codes.max() < (1 << bits), "from_groups: a code does not fit in the bits given");
  return pack_groups(weight, function);
}

}  // namespace plait::quant
