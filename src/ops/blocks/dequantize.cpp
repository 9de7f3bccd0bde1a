// From a block's numbers to its elements, in the order of operations that GGUF's formats define.

#include "ops/blocks/map_builder.hpp"
#include "ops/blocks/parts.hpp"
#include "plait/manipulation.hpp"

namespace plait::detail {
namespace {

constexpr const char* dequantize_name = "astype";

/// The entry of a table, by a tree of selections with a level for each bit of the index.
Value looked_up(MapBuilder& map, const Value& index, std::span<const float> table) {
  if (table.size() == 1) return map.constant(table[0], float32);
  const std::size_t half = table.size() / 2;
  return where((index & half) == 0, looked_up(map, index, table.first(half)),
               looked_up(map, index, table.last(half)));
}

/// Built from its bits, which is exact for subnormals too.
Value power_of_two(const Value& exponent) {
  const Value normal = (maximum(exponent, -126) + 127) << 23;
  const Value subnormal = constant_like(exponent, 1) << (minimum(exponent, -126) + 149);
  return bitcast(where(exponent < -126, subnormal, normal), float32);
}

/// Adds a part's stored numbers as an input, and returns their `float32` values.
Value value_of_part(MapBuilder& map, const Tensor& stored, const WeightFormat& format,
                    BlockPart part) {
  const NumberFormat& numbers = format.parts[part];
  const auto integer = [&] {
    const Value bits = convert(map.input(stored), int32);
    return numbers.offset == 0 ? bits : bits - numbers.offset;
  };
  switch (numbers.encoding) {
    case Encoding::unsigned_integer:
      return convert(integer(), float32);
    case Encoding::table:
      return looked_up(map, integer(), std::span(format.table).first(1U << numbers.bits));
    case Encoding::power_of_two:
      return power_of_two(integer());
    case Encoding::float8_e4m3fn:
      return convert(map.input(bitcast(stored, float8_e4m3fn)), float32);
    case Encoding::float8_e5m2:
      return convert(map.input(bitcast(stored, float8_e5m2)), float32);
    default:
      return convert(map.input(stored), float32);
  }
}

/// A part as [blocks, groups, elements of a group], with 1 for the axes that it is constant along.
Tensor by_groups(const BlockParts& parts, const WeightFormat& format, BlockPart part) {
  const std::int64_t span = format.span(part);
  return parts[part].reshape({parts[part_scale].size(), format.block / std::max(span, format.group),
                              span == 1 ? format.group : 1});
}

/// Each group's scale and, if there is one, its minimum. They are stored, so that the work is not
/// repeated for each element.
Tensors group_factors(const BlockParts& parts, const WeightFormat& format) {
  MapBuilder map(dequantize_name);
  const auto value = [&](BlockPart part) {
    return value_of_part(map, by_groups(parts, format, part), format, part);
  };
  const auto product = [&](BlockPart of_block, BlockPart of_group) {
    const Value factor = value(of_block);
    return format.has(of_group) ? factor * value(of_group) : factor;
  };
  Values factors{product(part_scale, part_group_scales)};
  if (format.has(part_minimum)) factors.push_back(product(part_minimum, part_group_minimums));
  return map.run(factors);
}

Value with_minimum(const Value& code, const Value& scale, const Value& minimum, MinimumRule rule) {
  if (rule == MinimumRule::zero_point) return scale * (code - minimum);
  return rule == MinimumRule::added ? scale * code + minimum : scale * code - minimum;
}

}  // namespace

Tensor part_values(const Tensor& stored, const WeightFormat& format, BlockPart part) {
  MapBuilder map(dequantize_name);
  return map.run({value_of_part(map, stored, format, part)})[0];
}

Tensor dequantize(const BlockParts& parts, const WeightFormat& format, DType dtype) {
  const Tensors factors = group_factors(parts, format);
  MapBuilder map(dequantize_name);
  const Tensor codes = by_groups(parts, format, part_codes);
  // The CPU starts each instruction again for each group, so a table's many are a pass of their
  // own.
  const bool looks_up_first =
      format.parts[part_codes].encoding == Encoding::table && codes.device() == Device();
  const Value code = looks_up_first ? map.input(part_values(codes, format, part_codes))
                                    : value_of_part(map, codes, format, part_codes);
  const Value scale = map.input(factors[0]);
  const Value element = format.has(part_minimum)
                            ? with_minimum(code, scale, map.input(factors[1]), format.minimum_rule)
                            : scale * code;
  return map.run({cast(element, dtype)})[0].reshape(parts[part_codes].shape());
}

}  // namespace plait::detail
