// Launches the kernels of `pack.cuh`.

#include "backends/cuda/packed/layout.hpp"
#include "backends/cuda/packed/pack_params.hpp"
#include "backends/cuda/runtime/backend.hpp"

namespace plait::detail::cuda {
namespace {

constexpr const char* pack_header = "backends/cuda/packed/pack.cuh";
/// Kernels count rows and columns in 32 bits.
constexpr std::int64_t longest_side = 1 << 30;

/// `BlockCoding::read`, with the fields as constants.
std::string reader_members(const BlockCoding* coding) {
  std::string cases;
  for (const BlockPart part : all_block_parts) {
    cases += text("  if (part == ", static_cast<int>(part), ") {\n");
    for (const StoredField& field : coding->fields[part]) {
      const int per_byte = field.per_byte();
      cases += text("    if (const uint32 i = number - ", field.first, "; i < ", field.count,
                    ") bits |= (block[", field.byte, " + i / ", field.run, " / ", per_byte, " * ",
                    field.run, " + i % ", field.run, "] >> (", field.shift, " + i / ", field.run,
                    " % ", per_byte, " * ", field.bits, ") & ", (1 << field.bits) - 1, "U) << ",
                    field.to_bit, ";\n");
    }
    cases += text("    bits ^= ", coding->flips[part], ";\n  }\n");
  }
  return text("static uint32 read(const uint8* block, int part, uint32 number) {\n",
              "  uint32 bits = 0;\n", cases, "  return bits;\n}\n");
}

}  // namespace

std::int64_t CudaBackend::packed_words(const PackedShape& shape) const {
  if (std::max(shape.out, shape.in) > longest_side) return 0;
  const kernels::PackedStrips all = strips_of(shape, nullptr);
  return shape.experts * all.strips * all.strip_bytes / 4;
}

void CudaBackend::pack_weight(const PackWeight& pack, const Array& blocks, const Array& words) {
  KernelSpec kernel(pack_header, "PackKernel");
  add_layout(kernel, pack.shape);
  kernel.with("BLOCK", pack.shape.format->block).with("BLOCK_BYTES", pack.coding->bytes);
  kernel.with_members<reader_members>(pack.coding);
  const kernels::PackedStrips weight = strips_of(pack.shape, &words);
  const kernels::PackParams params{weight, blocks.data<kernels::uint8>(),
                                   pack.shape.experts * weight.strips * weight.panels};
  launch(kernel, {ceil_div(params.panels, threads_in_block / 32)}, Arguments(params),
         pack.function());
}

void CudaBackend::unpack_weight(const UnpackWeight& unpack, Arrays inputs, Arrays outputs) {
  const PackedShape& shape = unpack.shape;
  const Array& rows = *inputs[UnpackWeight::rows];
  kernels::UnpackParams params{.from = strips_of(shape, inputs[UnpackWeight::words]),
                               .rows = rows.data<kernels::int64>(),
                               .count = rows.count(),
                               .all_rows = shape.experts * shape.out,
                               .parts = {},
                               .faults = faults(unpack.function())};
  auto output = outputs.begin();
  for (const BlockPart part : all_block_parts) {
    if (shape.format->has(part)) params.parts[part] = (*output++)->data<kernels::uint8>();
  }
  KernelSpec kernel(pack_header, "UnpackKernel");
  add_layout(kernel, shape);
  const std::int64_t threads = rows.count() * ceil_div(shape.in, kernels::chunk_columns);
  launch(kernel, {ceil_div(threads, threads_in_block)}, Arguments(params), unpack.function());
}

}  // namespace plait::detail::cuda
