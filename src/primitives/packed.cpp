#include "primitives/packed.hpp"

#include "primitives/backend.hpp"

namespace plait::detail {

void PackWeight::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  output.shape = {static_cast<Backend&>(inputs[0]->runtime()).packed_words(shape)};
  output.dtype = uint32;
}

void PackWeight::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.pack_weight(*this, *inputs[0], *outputs[0]);
}

DType part_dtype(const NumberFormat& numbers) {
  if (numbers.bits <= 8) return uint8;
  if (numbers.bits == 32) return float32;
  return numbers.encoding == Encoding::float16 ? float16 : bfloat16;
}

void UnpackWeight::infer(Arrays inputs, std::size_t which, Array& output) const {
  for (const BlockPart part : all_block_parts) {
    if (!shape.format->has(part) || which-- != 0) continue;
    output.shape = {inputs[rows]->count(), shape.in / shape.format->span(part)};
    output.dtype = part_dtype(shape.format->parts[part]);
    return;
  }
}

void UnpackWeight::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.unpack_weight(*this, inputs, outputs);
}

}  // namespace plait::detail
