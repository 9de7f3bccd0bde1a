// Launches the kernels that bring a weight into the packed layout, and take rows out of it.

#include "backends/webgpu/packed/packed_layout.hpp"

namespace plait::detail::webgpu {
namespace {

/// A launch for the numbers of one part.
ShaderLaunch kernel_for_part(WebGpuBackend& backend, const PackedShape& shape, BlockPart part,
                             const char* function) {
  const PackedLayout layout(shape);
  ShaderLaunch kernel(backend, function);
  layout.pass(kernel);
  kernel.define("IS_CODES", part == part_codes);
  kernel.pass("bits", shape.format->parts[part].bits);
  kernel.pass("items", layout.items(part));
  kernel.pass("numbers", layout.numbers(part));
  return kernel;
}

void pass_fields(ShaderLaunch& kernel, const BlockCoding& coding, BlockPart part) {
  Dims fields;
  for (const StoredField& field : coding.fields[part]) {
    for (const int word : {field.byte, field.bits, field.run, field.shift, field.first, field.count,
                           field.to_bit, field.per_byte()})
      fields.push_back(word);
  }
  kernel.pass_rows("fields", fields);
  kernel.pass("field_count", std::ssize(coding.fields[part]));
  kernel.pass("flip", coding.flips[part]);
  kernel.pass("numbers_in_block", coding.format->block / coding.format->span(part));
  kernel.pass("block_bytes", coding.bytes);
}

void write_section(ShaderLaunch& kernel, const Array& section) {
  kernel.pass("count", section.count());
  kernel.write("section", section);
  kernel.run("pack_weight", ceil_div(section.count(), workgroup_size));
}

}  // namespace

std::int64_t WebGpuBackend::packed_words(const PackedShape& shape) const {
  return PackedLayout(shape).words();
}

void WebGpuBackend::pack_weight(const PackWeight& pack, const Array& blocks, const Array& words) {
  const WeightFormat& format = *pack.shape.format;
  const PackedLayout layout(pack.shape);
  for (const BlockPart part : all_block_parts) {
    if (!format.has(part)) continue;
    ShaderLaunch kernel = kernel_for_part(*this, pack.shape, part, pack.function());
    kernel.define("IS_TABLE", false);
    pass_fields(kernel, *pack.coding, part);
    kernel.pass("blocks", pack.shape.in / format.block);
    kernel.read("blocks", blocks);
    write_section(kernel, layout.section(part).of(words));
  }
  if (layout.table().words == 0) return;
  Dims entries;
  for (const float entry : format.table) entries.push_back(std::bit_cast<std::uint32_t>(entry));
  ShaderLaunch kernel(*this, pack.function());
  kernel.define("IS_TABLE", true);
  kernel.pass_rows("entries", entries);
  write_section(kernel, layout.table().of(words));
}

void WebGpuBackend::unpack_weight(const UnpackWeight& unpack, Arrays inputs, Arrays outputs) {
  const PackedShape& shape = unpack.shape;
  const PackedLayout layout(shape);
  std::size_t next = 0;
  for (const BlockPart part : all_block_parts) {
    if (!shape.format->has(part)) continue;
    const Array y = as_bits(*outputs[next++], unpack.function());
    if (y.count() == 0) return;
    const int lanes = Lanes::along(y, 1).is_packed() ? 4 : 1;
    ShaderLaunch kernel = kernel_for_part(*this, shape, part, unpack.function());
    kernel.define("LANES", lanes);
    kernel.pass("all_rows", shape.experts * shape.out);
    kernel.pass("count", y.count());
    kernel.pass_fault_record();
    kernel.read("section", layout.section(part).of(*inputs[UnpackWeight::words]));
    kernel.read("rows", *inputs[UnpackWeight::rows]);
    kernel.write("y", y, {lanes == 4 ? Access::packed : Access::single, 1});
    kernel.run("unpack_weight", ceil_div(y.count() / lanes, workgroup_size));
  }
}

}  // namespace plait::detail::webgpu
