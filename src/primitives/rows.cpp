#include "primitives/rows.hpp"

#include "primitives/backend.hpp"

namespace plait::detail {

void Scan::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  output.shape = inputs[0]->shape;
  output.dtype = inputs[0]->dtype;
}

void Scan::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.scan(*this, *inputs[0], *outputs[0]);
}

void Sort::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  output.shape = inputs[0]->shape;
  if (leading) output.shape.back() = *leading;
  output.dtype = result == Result::positions ? int64 : inputs[0]->dtype;
}

void Sort::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.sort(*this, *inputs[0], *outputs[0]);
}

void FindExtreme::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  output.shape = sublist(inputs[0]->shape, 0, -1);
  output.dtype = int64;
}

void FindExtreme::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.find_extreme(*this, *inputs[0], *outputs[0]);
}

void Search::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  output.shape = inputs[1]->shape;
  output.dtype = int64;
}

void Search::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.search(*this, *inputs[0], *inputs[1], *outputs[0]);
}

void CountFlags::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  output.shape = {ceil_div(inputs[0]->count(), tile)};
  output.dtype = int64;
}

void CountFlags::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.count_flags(*this, *inputs[0], *outputs[0]);
}

void LocateFlags::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  output.shape = {count, inputs[0]->rank()};
  output.dtype = int64;
}

void LocateFlags::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.locate_flags(*this, *inputs[0], *inputs[1], *outputs[0]);
}

}  // namespace plait::detail
