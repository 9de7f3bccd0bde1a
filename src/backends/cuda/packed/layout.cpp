#include "backends/cuda/packed/layout.hpp"

#include <bit>
#include <cmath>
#include <numeric>

#include "core/gguf_types.hpp"

namespace plait::detail::cuda {
namespace {

using kernels::chunk_columns;
using kernels::Numbers;
using kernels::panel_columns;

bool is_int8(float x) { return x == std::trunc(x) && x >= -128 && x <= 127; }

Numbers numbers_of(const WeightFormat& format, BlockPart part) {
  switch (format.parts[part].encoding) {
    case Encoding::table:
      if (format.table == doubled_e2m1) return Numbers::doubled_e2m1;
      return std::ranges::all_of(format.table, is_int8) ? Numbers::byte_table : Numbers::table;
    case Encoding::power_of_two:
      return Numbers::power_of_two;
    case Encoding::float8_e4m3fn:
      return Numbers::e4m3;
    case Encoding::float8_e5m2:
      return Numbers::e5m2;
    case Encoding::float16:
      return Numbers::float16;
    case Encoding::bfloat16:
      return Numbers::bfloat16;
    case Encoding::float32:
      return Numbers::float32;
    default:
      return Numbers::integer;
  }
}

/// All that a layout depends on besides the format, so that most sizes share their kernels.
struct Width {
  explicit Width(const PackedShape& shape)
      : header_columns(static_cast<int>(
            std::min<std::int64_t>(round_up(shape.in, chunk_columns), panel_columns))),
        is_one_block(shape.in == shape.format->block) {}

  int header_columns;
  bool is_one_block;
};

kernels::PackedLayout layout_for(const WeightFormat& format, int header_columns,
                                 bool is_one_block) {
  kernels::PackedLayout layout{};
  layout.rule = static_cast<kernels::PackedMinimum>(format.minimum_rule);
  for (const BlockPart part : all_block_parts) {
    if (!format.has(part)) continue;
    const auto [bits, encoding, offset] = format.parts[part];
    const int span = static_cast<int>(format.span(part));
    kernels::PartLayout& own = layout.parts[part];
    own = {bits, numbers_of(format, part), offset, span, 0, layout.header_bytes, 0};
    if (part == part_codes) continue;
    own.bits = static_cast<int>(std::bit_ceil<unsigned>(std::max(bits, 4)));
    own.steady_span =
        is_one_block && span == format.block ? panel_columns : std::gcd(span, panel_columns);
    // A part takes whole vectors of 16 bytes.
    const int groups =
        own.steady_span == panel_columns
            ? 1
            : static_cast<int>(ceil_div(header_columns + span - own.steady_span, span));
    own.slots = static_cast<int>(round_up(groups, ceil_div(8, own.bits)));
    layout.header_bytes += own.slots * kernels::strip_rows * own.bits / 8;
  }
  const bool has_byte_table = layout.parts[part_codes].numbers == Numbers::byte_table;
  if (has_byte_table) layout.parts[part_codes].offset = 128;
  for (int i = 0; i < 16 && format.parts[part_codes].encoding == Encoding::table; ++i) {
    const std::uint32_t bits = has_byte_table
                                   ? static_cast<std::uint32_t>(format.table[i] + 128)
                                   : std::bit_cast<std::uint16_t>(BFloat16(format.table[i]));
    layout.table_bytes[0][i / 4] |= (bits & 255) << i % 4 * 8;
    layout.table_bytes[1][i / 4] |= (bits >> 8) << i % 4 * 8;
  }
  return layout;
}

std::string layout_member(const WeightFormat* format, int header_columns, bool is_one_block) {
  const kernels::PackedLayout layout = layout_for(*format, header_columns, is_one_block);
  std::string parts;
  for (const kernels::PartLayout& part : layout.parts) {
    parts +=
        text('{', part.bits, ", Numbers(", static_cast<int>(part.numbers), "), ", part.offset, ", ",
             part.span, ", ", part.steady_span, ", ", part.start, ", ", part.slots, "}, ");
  }
  std::string table;
  for (const auto& bytes : layout.table_bytes) {
    for (const std::uint32_t word : bytes) table += text(word, "U, ");
  }
  return text("static constexpr PackedLayout layout() { return {{", parts, "}, PackedMinimum(",
              static_cast<int>(layout.rule), "), ", layout.header_bytes, ", {", table, "}}; }\n");
}

}  // namespace

kernels::PackedLayout layout_of(const PackedShape& shape) {
  const Width width(shape);
  return layout_for(*shape.format, width.header_columns, width.is_one_block);
}

kernels::PackedStrips strips_of(const PackedShape& shape, const Array* words) {
  const kernels::PackedLayout layout = layout_of(shape);
  const std::int64_t panels = ceil_div(shape.in, panel_columns);
  return {.data = words != nullptr ? words->data<kernels::uint8>() : nullptr,
          .strip_bytes = panels * layout.header_bytes +
                         ceil_div(shape.in, chunk_columns) * layout.chunk_bytes(),
          .strips = static_cast<int>(ceil_div(shape.out, kernels::strip_rows)),
          .panels = static_cast<int>(panels),
          .out = static_cast<int>(shape.out),
          .in = static_cast<int>(shape.in)};
}

void add_layout(KernelSpec& kernel, const PackedShape& shape) {
  const Width width(shape);
  kernel.with_members<layout_member>(shape.format, width.header_columns, width.is_one_block);
  kernel.with("IS_RAGGED", round_up(shape.in, chunk_columns) % panel_columns != 0);
}

}  // namespace plait::detail::cuda
