#include "primitives/map.hpp"

#include "primitives/backend.hpp"

namespace plait::detail {

std::size_t Map::hash() const {
  auto mixed = reinterpret_cast<std::size_t>(program);
  for (const std::uint64_t bits : scalars) mixed = mixed * 1000003 + bits;
  return mixed;
}

void Map::infer(Arrays /*inputs*/, std::size_t which, Array& output) const {
  output.shape = shape;
  output.dtype = program->outputs[which].dtype;
}

void Map::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.map(*this, inputs, outputs);
}

Loop Map::loop(Arrays inputs, Arrays outputs, bool with_index) const {
  Loop result(shape, inputs.size() + outputs.size() + (with_index ? 1 : 0));
  std::size_t operand = 0;
  for (const Array* input : inputs) result.follow(operand++, *input);
  for (const Array* output : outputs) result.follow(operand++, *output);
  if (with_index) result.follow(operand, Layout::row_major(shape));
  return result;
}

}  // namespace plait::detail
