#include "primitives/matmul.hpp"

#include "ir/builder.hpp"
#include "primitives/backend.hpp"
#include "primitives/map.hpp"

namespace plait::detail {
namespace {

Layout batch_axes(const Layout& matrices) {
  return {sublist(matrices.shape, 0, -2), sublist(matrices.strides, 0, -2)};
}

MatmulShape::Steps matrix_steps(const Layout& matrices) {
  return {matrices.strides[matrices.rank() - 2], matrices.strides.back()};
}

Shape product_shape(const Layout& a, const Layout& b, const char* function) {
  return joined(broadcast(batch_axes(a).shape, batch_axes(b).shape, function),
                {a.shape[a.rank() - 2], b.shape.back()});
}

/// A product with one term, as in the gradient of a dot product, is bound by memory.
const Program& outer_product(DType factors, DType result) {
  Builder builder("matmul");
  const Value a = builder.input(factors);
  const Value b = builder.input(factors);
  return *Program::intern(builder.finish({cast(widen(a) * widen(b) + 0, result)}));
}

}  // namespace

void Matmul::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  output.shape = product_shape(*inputs[0], *inputs[1], function());
  output.dtype = dtype;
}

void Matmul::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  if (inputs[0]->count() == 0) {
    backend.fill(*outputs[0], 0, function());
  } else if (inputs[0]->shape.back() == 1 && !backend.is_host()) {
    backend.map(Map(function(), outer_product(inputs[0]->dtype, dtype), outputs[0]->shape), inputs,
                outputs);
  } else {
    backend.matmul(*this, *inputs[0], *inputs[1], *outputs[0]);
  }
}

void SemiringMatmul::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  output.shape = product_shape(*inputs[0], *inputs[1], function());
  output.dtype = inputs[0]->dtype;
}

void SemiringMatmul::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.semiring_matmul(*this, *inputs[0], *inputs[1], *outputs[0]);
}

MatmulShape::MatmulShape(const Layout& a, const Layout& b, const Layout& output)
    : m(a.shape[a.rank() - 2]),
      n(b.shape.back()),
      k(a.shape.back()),
      a_steps(matrix_steps(a)),
      b_steps(matrix_steps(b)),
      batch(batch_axes(output).shape, 3) {
  batch.follow(left, batch_axes(a));
  batch.follow(right, batch_axes(b));
  batch.follow(result, batch_axes(output));
  batch.merge_axes();

  const bool joins_rows = batch.inner_stride(left) != 0 && batch.inner_stride(right) == 0 &&
                          (m == 1 || batch.inner_stride(left) == m * a_steps.row);
  if (!joins_rows) return;
  if (m == 1) a_steps.row = batch.inner_stride(left);
  m *= batch.inner_size();
  AxisSet innermost;
  innermost.insert(batch.rank() - 1);
  batch = batch.restricted(innermost, false);
  batch.merge_axes();
}

}  // namespace plait::detail
