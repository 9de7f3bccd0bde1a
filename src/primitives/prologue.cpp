#include "primitives/prologue.hpp"

#include "primitives/backend.hpp"
#include "primitives/experts.hpp"
#include "primitives/fused_matmul.hpp"
#include "primitives/matmul.hpp"

namespace plait::detail {
namespace {

RowProduct row_product(const Primitive& product, Arrays inputs, Arrays outputs) {
  const Array& x = *inputs[0];
  const Array& weight = *inputs[1];
  if (const auto* experts = product.as<ExpertMatmul>()) {
    const bool is_packed = experts->packed.format != nullptr;
    return {x,
            is_packed ? weight : weight.with_layout(weight.permuted({0, 2, 1})),
            experts->packed,
            inputs[ExpertMatmul::ids],
            experts->epilogue,
            experts->epilogue_operands(inputs, outputs)};
  }
  const Array& result = *outputs[0];
  const auto* fused = product.as<FusedMatmul>();
  const auto as_row = [](const Array& y, const Layout& whole) {
    return y.with_layout({{1, 1, whole.shape.back()}, {0, 0, whole.strides.back()}, whole.offset});
  };
  RowProduct row{as_row(x, x),
                 weight,
                 fused != nullptr ? fused->packed : PackedShape(),
                 nullptr,
                 fused != nullptr
                     ? fused->epilogue
                     : Map(product.function(), cast_program(compute_type(x.dtype), result.dtype),
                           result.shape),
                 {}};
  if (row.packed.format == nullptr)
    row.weight = weight.with_layout({joined({1}, sublist(weight.shape, -2)),
                                     joined({0}, sublist(weight.strides, -2)), weight.offset});
  for (const Arrays arrays : {inputs.subspan(2), outputs}) {
    for (const Array* y : arrays) row.operands.push_back(as_row(*y, y->broadcast(result.shape)));
  }
  return row;
}

}  // namespace

void PrologueMatmul::infer(Arrays /*inputs*/, std::size_t /*which*/, Array& /*output*/) const {
  fail<Error>(function(), "a product with a prologue cannot be dispatched");
}

void PrologueMatmul::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  const Prologue first{prologue, inputs.last(prologue.rows->inputs.size()),
                       outputs.last(prologue.rows->outputs.size()), x_output};
  const Array& made = *first.outputs[x_output];
  const Array rows = made.with_layout({x.shape, x.strides, made.offset + x.offset});
  SmallVector<const Array*, 8> factors{&rows};
  for (const Array* other : inputs.first(inputs.size() - first.inputs.size()))
    factors.push_back(other);
  const Arrays results = outputs.first(outputs.size() - first.outputs.size());
  if (backend.matmul_with_prologue(first, row_product(*product, factors, results))) return;
  prologue.run(backend, first.inputs, first.outputs);
  product->run(backend, factors, results);
}

}  // namespace plait::detail
