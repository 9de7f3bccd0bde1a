#include "quant/grouped_weight.hpp"

#include <utility>

#include "nn/compressed_weight.hpp"
#include "ops/blocks/map_builder.hpp"
#include "ops/indexing/selection.hpp"
#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"
#include "quant/column_plan.hpp"

namespace plait::detail {
namespace {

Encoding encoding_of(DType dtype) {
  if (dtype == uint8) return Encoding::unsigned_integer;
  if (dtype == int8) return Encoding::signed_integer;
  if (dtype == float8_e4m3fn) return Encoding::float8_e4m3fn;
  if (dtype == float8_e5m2) return Encoding::float8_e5m2;
  if (dtype == float16) return Encoding::float16;
  return dtype == bfloat16 ? Encoding::bfloat16 : Encoding::float32;
}

/// Scales or zeros in the narrowest dtype that kernels read and that holds them, if any does.
Tensor as_header(const Tensor& x) {
  const DType given = x.dtype();
  if (given == uint8 || given == int8 || given == float16 || given == bfloat16) return x;
  return x.astype(given.itemsize() == 1 ? float16 : float32, {.copy = false});
}

/// Codes side by side, and then the scale and the zero.
struct TightBlock {
  TightBlock(const GroupedWeight& weight, std::int64_t size) {
    layout.codes = {{}, encoding_of(weight.codes.dtype()), weight.offset};
    // Three bits do not divide a byte, so they are two fields.
    for (const int bits : {8, 4, 2, 1}) {
      if ((weight.bits & bits) != 0) layout.codes.fields.push_back(next_field(bits, size));
    }
    layout.scale = next_number(weight.scales.dtype());
    if (weight.zeros) layout.minimum = next_number(weight.zeros->dtype());
  }

  BitField next_field(int bits, std::int64_t count) {
    return {static_cast<int>(std::exchange(bytes, bytes + ceil_div(count * bits, 8))), bits};
  }
  BlockNumbers next_number(DType dtype) {
    return {{next_field(8 * dtype.itemsize(), 1)}, encoding_of(dtype)};
  }

  BlockLayout layout{.minimum_rule = MinimumRule::zero_point};
  std::int64_t bytes = 0;
};

/// `bits` bits of each of codes [..., n], from bit `from`, side by side in bytes. The codes of a
/// byte are read as one word, which makes this one long loop.
Tensor side_by_side(Tensor codes, int from, int bits, const char* function) {
  if (bits == 8) return codes;
  const int per_byte = 8 / bits;
  if (const std::int64_t extra = codes.shape(-1) % per_byte; extra > 0) {
    const Shape missing = joined(sublist(codes.shape(), 0, -1), {per_byte - extra});
    codes = concat({codes, broadcast_zeros(missing, uint8, codes.device())}, {.axis = -1});
  }
  MapBuilder map(function);
  const Value word = map.input(bitcast(codes, bits == 4 ? uint16 : bits == 2 ? uint32 : uint64));
  Value byte = map.constant(0, word.dtype());
  for (int slot = 0; slot < per_byte; ++slot)
    byte = byte | (((word >> (8 * slot + from)) & ((1 << bits) - 1)) << (slot * bits));
  return map.run({cast(byte, uint8)})[0];
}

/// The entries of x [experts, out, n] that `places` [1 or experts, m] name in each row.
Tensor along_rows(const Tensor& x, const Tensor& places, const char* function) {
  if (x.strides().back() == 1)
    return gather(x, select_along_axis(x, expand_dims(places, 1), -1, function));
  // GPTQ's columns are contiguous, and so are copied whole.
  return gather(x.mT(), select_along_axis(x.mT(), expand_dims(places, 2), 1, function)).mT();
}

ColumnPlan plan_columns(const GroupedWeight& weight) {
  std::vector<std::vector<std::int64_t>> in_order(weight.groups_of_columns.empty() ? 1 : 0);
  for (auto& groups : in_order) {
    for (std::int64_t column = 0; column < weight.codes.shape(-1); ++column)
      groups.push_back(column / weight.group);
  }
  return {in_order.empty() ? weight.groups_of_columns : in_order, weight.scales.shape(-1),
          weight.bits,
          weight.scales.dtype().itemsize() + (weight.zeros ? weight.zeros->dtype().itemsize() : 0)};
}

nn::PackedWeight pack_empty(const Shape& shape, Device device) {
  return nn::pack(zeros(shape, {float32, device}));
}

}  // namespace

nn::PackedWeight pack_groups(const GroupedWeight& given, const char* function) {
  const Shape& shape = given.codes.shape();
  const Device device = given.codes.device();
  require_one_device(given.codes, given.scales, function);
  if (given.zeros) require_one_device(given.codes, *given.zeros, function);
  if (given.codes.size() == 0) return pack_empty(shape, device);

  const auto scope = no_grad();
  GroupedWeight weight = given;
  weight.scales = as_header(given.scales);
  if (given.zeros) weight.zeros = as_header(*given.zeros);
  const ColumnPlan plan = plan_columns(weight);
  const TightBlock block(weight, plan.block_size);
  const BlockCoding& coding = BlockCoding::of(block.layout, plan.block_size, block.bytes, function);

  const auto uploaded = [&](const std::vector<std::int64_t>& numbers) -> std::optional<Tensor> {
    if (numbers.empty()) return std::nullopt;
    const auto lists = std::max<std::int64_t>(std::ssize(weight.groups_of_columns), 1);
    return asarray(numbers, {.device = device}).reshape({lists, -1});
  };
  const auto in_blocks = [&](const Tensor& numbers, const std::optional<Tensor>& places,
                             std::int64_t count) {
    Tensor stack = numbers.ndim() == 2 ? expand_dims(numbers, 0) : numbers;
    if (places) stack = along_rows(stack, *places, function);
    return bitcast(stack.reshape({stack.shape(0), stack.shape(1), -1, count}), uint8);
  };
  const std::optional<Tensor> columns = uploaded(plan.columns);
  const std::optional<Tensor> groups = uploaded(plan.groups_of_blocks);
  // Padding meets zeros of x, so any of the row's codes will do for it.
  const Tensor codes = in_blocks(
      weight.codes, columns ? std::optional(minimum(*columns, shape.back() - 1)) : columns,
      plan.block_size);
  Tensors pieces;
  for (const StoredField& field : coding.fields[part_codes])
    pieces.push_back(side_by_side(codes, field.to_bit, field.bits, function));
  pieces.push_back(in_blocks(weight.scales, groups, 1));
  if (weight.zeros) pieces.push_back(in_blocks(*weight.zeros, groups, 1));
  const Tensor bytes = concat(std::exchange(pieces, {}), {.axis = -1});
  return PackedAccess::adopt(CompressedWeight::of(shape, bytes, coding, function, columns));
}

nn::PackedWeight pack_bytes(const Tensor& bytes, const BlockLayout& layout, std::int64_t block_size,
                            const char* function) {
  const Shape shape = joined(sublist(bytes.shape(), 0, -2), {bytes.shape(-2) * block_size});
  if (element_count(shape) == 0) return pack_empty(shape, bytes.device());
  const BlockCoding& coding = BlockCoding::of(layout, block_size, bytes.shape(-1), function);
  return PackedAccess::adopt(CompressedWeight::of(shape, bytes, coding, function));
}

void require_matrices(const Tensor& x, const char* name, const char* function, int rank) {
  if (x.ndim() == rank || x.ndim() == rank + 1) return;
  fail<ValueError>(function, name, " is ", x.shape(), " but must have ", rank,
                   " axes, or one more for the experts");
}

}  // namespace plait::detail
