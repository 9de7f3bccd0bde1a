#include "primitives/experts.hpp"

#include "primitives/backend.hpp"
#include "primitives/indexing.hpp"

namespace plait::detail {

void ExpertMatmul::infer(Arrays inputs, std::size_t which, Array& output) const {
  epilogue.infer(inputs, which, output);
  output.shape = joined(inputs[ids]->shape, {epilogue.shape.back()});
}

void ExpertMatmul::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  if (packed.format == nullptr) return backend.expert_matmul(*this, inputs, outputs);
  backend.packed_matmul({packed, *inputs[x], *inputs[weight], inputs[ids], epilogue,
                         epilogue_operands(inputs, outputs)});
}

std::vector<Array> ExpertMatmul::epilogue_operands(Arrays inputs, Arrays outputs) const {
  const Shape& shape = epilogue.shape;
  std::vector<Array> operands;
  for (const Array* input : inputs.subspan(first_of_epilogue))
    operands.push_back(input->with_layout(input->broadcast(shape)));
  for (const Array* output : outputs)
    operands.push_back(output->with_layout({shape, {0, shape[2], 1}, output->offset}));
  return operands;
}

void ExpertMatmul::finish(Backend& backend, const Array& sums, Arrays inputs,
                          Arrays outputs) const {
  const Array chosen = inputs[ids]->with_layout({sums.shape, {1, 0}, inputs[ids]->offset});
  const Gather of_chosen(function(), {sums.shape, {Selection::indexed, 0, 1}});
  std::vector<Array> operands = epilogue_operands(inputs, outputs);
  SmallVector<const Array*, 8> by_row{&sums};
  for (Array& operand : operands) {
    if (operand.strides[0] == 0) {
      operand = operand.with_layout(operand.entry(0));
    } else {
      Array gathered = Array::allocate(backend, sums.shape, operand.dtype, function());
      backend.gather(of_chosen, operand, std::array{&chosen}, gathered);
      operand = std::move(gathered);
    }
    by_row.push_back(&operand);
  }
  Map pass = epilogue;
  pass.shape = sums.shape;
  backend.map(pass, Arrays(by_row).first(by_row.size() - outputs.size()),
              Arrays(by_row).last(outputs.size()));
}

void ExpertGradient::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  output.shape = {experts, inputs[y]->shape.back(), inputs[x]->shape.back()};
  output.dtype = dtype;
}

void ExpertGradient::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  if (inputs[ids]->count() == 0) {
    backend.fill(*outputs[0], 0, function());
  } else {
    backend.expert_gradient(*this, inputs, *outputs[0]);
  }
}

}  // namespace plait::detail
