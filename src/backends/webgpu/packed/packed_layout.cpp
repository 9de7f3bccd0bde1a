#include "backends/webgpu/packed/packed_layout.hpp"

namespace plait::detail::webgpu {
namespace {

constexpr std::int64_t longest_packed_row = 1 << 24;

}  // namespace

PackedLayout::PackedLayout(const PackedShape& shape) : shape_(shape) {
  if (shape.in > longest_packed_row) {
    fail<ValueError>("pack", "a weight has rows of ", shape.in,
                     " elements, and webgpu packs at most ", longest_packed_row);
  }
  const WeightFormat& format = *shape.format;
  std::int64_t start = 0;
  for (const BlockPart part : all_block_parts) {
    const int item_bits = part == part_codes ? 32 : format.parts[part].bits;
    // Whole vectors keep the next section aligned.
    sections_[part] = {start, 4 * ceil_div(stored_rows() * items(part) * item_bits, 128)};
    start += sections_[part].words;
  }
  const bool has_table = format.parts[part_codes].encoding == Encoding::table;
  table_ = {start, has_table ? std::ssize(format.table) : 0};
}

std::int64_t PackedLayout::items(BlockPart part) const {
  return part == part_codes ? chunks() * shape_.format->parts[part].bits : numbers(part);
}

void PackedLayout::pass(ShaderLaunch& kernel) const {
  kernel.pass("rows_in_expert", shape_.out);
  kernel.pass("stored_in_expert", quads() * quad_rows);
  kernel.pass("stored_rows", stored_rows());
}

}  // namespace plait::detail::webgpu
