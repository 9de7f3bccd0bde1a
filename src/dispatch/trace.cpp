#include "dispatch/trace.hpp"

#include <utility>

namespace plait::detail {

Trace::Trace() : outer_(std::exchange(current_, this)) {}
Trace::~Trace() { current_ = outer_; }

Tensor Trace::placeholder_like(const Tensor& x) {
  return tensor_of(
      {Layout::row_major(x.shape()), x.dtype(), std::make_shared<Storage>(array_of(x).runtime())});
}

void Trace::add(const Primitive& primitive, const Inputs& inputs, std::span<const Tensor> outputs,
                bool writes_in_place) {
  Step step{
      primitive.clone(), {}, {outputs.begin(), outputs.end()}, writes_in_place, is_grad_enabled()};
  for (const Tensor* input : inputs) step.inputs.push_back(*input);
  steps_.push_back(std::move(step));
}

}  // namespace plait::detail
