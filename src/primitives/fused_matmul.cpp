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

/// A copy of some matrices that is contiguous along the same axis.
Array widened(Backend& backend, const Array& matrices, DType dtype, const char* function) {
  Dims order = iota(matrices.rank());
  if (matrices.strides.back() != 1) std::swap(order[order.size() - 2], order.back());
  const Array copy =
      backend.copy_as(matrices.with_layout(matrices.permuted(order)), dtype, function);
  return copy.with_layout(copy.permuted(order));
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

void FusedMatmul::in_widened_slabs(Backend& backend, Arrays inputs, Arrays outputs,
                                   const Kernel& kernel) const {
  const Array& a = *inputs[0];
  const Array& b = *inputs[1];
  const std::int64_t columns = b.shape.back();
  const std::int64_t width = columns_in_slab(a, b);
  FusedMatmul slab = *this;
  for (std::int64_t first = 0; first < columns; first += width) {
    const std::int64_t count = std::min(width, columns - first);
    const auto sliced = [&](const Array& x, int axis) {
      if (axis < 0 || x.shape[axis] != columns) return x;
      return x.with_layout(x.sliced(axis, first, count));
    };
    std::vector<Array> arrays{a, widened(backend, sliced(b, b.rank() - 1), a.dtype, function())};
    if (form == Form::sparse) arrays.push_back(sliced(*inputs[2], 0));
    for (const Arrays others : {inputs.subspan(operands().size()), outputs}) {
      for (const Array* x : others) arrays.push_back(sliced(*x, x->rank() - 1));
    }
    SmallVector<const Array*, 8> all;
    for (const Array& x : arrays) all.push_back(&x);
    slab.epilogue.shape.back() = count;
    kernel(slab, Arrays(all).first(inputs.size()), Arrays(all).last(outputs.size()));
  }
}

std::int64_t columns_in_slab(const Array& a, const Array& b) {
  const std::int64_t elements =
      std::clamp<std::int64_t>(std::max(b.count() / 8, a.count()), 1 << 18, 1 << 26);
  return round_up(ceil_div(elements, b.count() / b.shape.back()), 128);
}

}  // namespace plait::detail
