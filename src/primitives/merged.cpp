#include "primitives/merged.hpp"

#include "primitives/backend.hpp"

namespace plait::detail {

void Merged::infer(Arrays inputs, std::size_t which, Array& output) const {
  for (const Part& part : parts) {
    if (which < part.outputs)
      return part.primitive->infer(inputs.first(part.inputs), which, output);
    inputs = inputs.subspan(part.inputs);
    which -= part.outputs;
  }
}

void Merged::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  dynamic_cast<MergingBackend&>(backend).run_merged(*this, inputs, outputs);
}

}  // namespace plait::detail
