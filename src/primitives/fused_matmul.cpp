#include "primitives/fused_matmul.hpp"

#include "primitives/backend.hpp"

namespace plait::detail {
namespace {

PackedProduct packed_product(const FusedMatmul& fused, Arrays inputs, Arrays outputs) {
  const Array& a = *inputs[0];
  const Layout in_one_slot{{a.shape[0], 1, a.shape[1]}, {a.strides[0], 0, a.strides[1]}, a.offset};
  PackedProduct product{
      fused.packed, a.with_layout(in_one_slot), *inputs[1], nullptr, fused.epilogue, {}};
  const Shape shape = joined({1}, fused.epilogue.shape);
  for (const Arrays arrays : {inputs.subspan(fused.operands().size()), outputs}) {
    for (const Array* x : arrays) product.operands.push_back(x->with_layout(x->broadcast(shape)));
  }
  return product;
}

}  // namespace

void FusedMatmul::infer(Arrays inputs, std::size_t which, Array& output) const {
  epilogue.infer(inputs, which, output);
}

void FusedMatmul::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  if (form == Form::packed) return backend.packed_matmul(packed_product(*this, inputs, outputs));
  if (inputs[0]->count() > 0) return backend.fused_matmul(*this, inputs, outputs);
  const Array zero = Array::allocate(backend, {}, epilogue.program->inputs[0], function());
  backend.fill(zero, 0, function());
  finish(backend, zero, inputs, outputs);
}

OperandSet<FusedMatmul::Operand> FusedMatmul::operands_of(Form form) {
  using enum Operand;
  if (form == Form::block_scaled) return {a, b, a_scales, b_scales};
  if (form == Form::sparse) return {a, b, metadata};
  return {a, b};
}

void FusedMatmul::finish(Backend& backend, const Array& sums, Arrays inputs, Arrays outputs) const {
  SmallVector<const Array*, 8> all{&sums};
  for (const Array* other : inputs.subspan(operands().size())) all.push_back(other);
  backend.map(epilogue, all, outputs);
}

}  // namespace plait::detail
