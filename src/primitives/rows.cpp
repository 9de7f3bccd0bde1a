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

void Argsort::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  output.shape = inputs[0]->shape;
  output.dtype = int64;
}

void Argsort::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.argsort(*this, *inputs[0], *outputs[0]);
}

}  // namespace plait::detail
