// The batching rules of dense products and convolutions. Against a shared operand, the examples
// become more rows of one product.

#include "ops/indexing/selection.hpp"
#include "ops/kit/formula.hpp"
#include "plait/manipulation.hpp"
#include "transforms/vmap/rules.hpp"

namespace plait::detail::batching {
namespace {

/// Fewer columns than this in each example make a poor inner loop.
constexpr std::int64_t least_columns = 64;
/// A dot product of fewer terms than this is faster as a reduction.
constexpr std::int64_t least_terms = 64;

/// The number of axes of one example's product.
std::size_t product_rank(const BatchedCall& call) { return call.outputs[0].shape.size(); }

bool is_shared_matrix(const BatchedCall& call, std::size_t input) {
  return !call.varies(input) && call.shape_of(input).size() == 2;
}

/// All the examples' rows of an input, as one matrix.
Tensor all_rows(const Tensor& stacked) { return stacked.flatten(0, -2); }

/// An epilogue's input for a product whose examples are folded into its `rows`, which are the last
/// axis but one of `rank`.
Tensor by_folded_rows(const BatchedCall& call, std::size_t input, std::size_t rank,
                      std::int64_t rows) {
  Shape shape = call.shape_of(input);
  shape = joined(Shape(rank - shape.size(), 1), shape);
  if (!call.varies(input) && shape[rank - 2] == 1) return call.inputs[input].tensor;
  shape[rank - 2] = rows;
  return fold(broadcast_to(call.aligned(input, rank), joined({call.size}, shape)),
              static_cast<int>(rank) - 2);
}

/// Outer products and short dot products, by element-wise kernels.
Tensor multiply_elementwise(const Matmul& product, const Tensor& a, const Tensor& b) {
  static const Formula outer(
      "matmul", [](Value x, Value y, Value to) { return cast(widen(x) * widen(y), to.dtype()); });
  static const Formula term("matmul", [](Value x, Value y) { return widen(x) * widen(y); });
  if (a.shape(-1) == 1) return outer(a, b, product.dtype);
  const Tensor rows = expand_dims(a, -1);
  const Tensor columns = expand_dims(b, -3);
  const MapCall terms = term.bind(rows, columns);
  const AxisSet inner(-2, static_cast<int>(terms.map.shape.size()), "matmul");
  return terms.reduce(Combine::add, inner, false, product.dtype);
}

/// The sums of a product that the examples share, and then its epilogue for each.
Tensors finish_each(const FusedMatmul& product, const BatchedCall& call) {
  const std::size_t count = product.operands().size();
  const DType dtype = product.epilogue.program->inputs[0];
  FusedMatmul sums = product;
  sums.epilogue = Map(product.function(), cast_program(dtype, dtype), product.epilogue.shape);
  Inputs operands;
  for (const Batched& input : std::span(call.inputs).first(count))
    operands.push_back(&input.tensor);
  BatchedCall finish = call;
  finish.inputs = {{dispatch(sums, no_rules, operands)}};
  std::ranges::copy(std::span(call.inputs).subspan(count), std::back_inserter(finish.inputs));
  return batch_rule(product.epilogue, finish);
}

/// Each example's ids, checked, among the experts of all the examples.
Tensor own_experts(const BatchedCall& call, std::size_t ids, std::int64_t experts,
                   const char* function) {
  const Tensor chosen = call.stacked(ids);
  const Tensor numbers =
      arange(call.size * experts, {.device = chosen.device()}).reshape({call.size, experts});
  return fold(gather(numbers, {{chosen.shape(), {0, Selection::indexed}}, {chosen}, function}), 0);
}

}  // namespace

Tensors batch_rule(const Matmul& product, const BatchedCall& call) {
  const Tensor a = call.aligned(0, product_rank(call));
  const Tensor b = call.aligned(1, product_rank(call));
  if (is_shared_matrix(call, 1)) return call.run(product, {all_rows(a), b});
  if (is_shared_matrix(call, 0) && b.shape(-1) < least_columns) {
    const Tensor turned = call.run(product, {all_rows(b.mT()), a.mT()})[0];
    return {turned.reshape(joined(sublist(b.mT().shape(), 0, -1), {a.shape(0)})).mT()};
  }
  const bool is_short_dot = a.shape(-2) * b.shape(-1) == 1 && a.shape(-1) < least_terms;
  const bool is_wide_outer = a.shape(-1) == 1 && b.shape(-1) >= least_columns;
  if (is_short_dot || is_wide_outer) return {multiply_elementwise(product, a, b)};
  return call.run(product, {a, b});
}

Tensors batch_rule(const SemiringMatmul& product, const BatchedCall& call) {
  return call.run(product, call.all_aligned(0, product_rank(call)));
}

Tensors batch_rule(const FusedMatmul& product, const BatchedCall& call) {
  using enum FusedMatmul::Form;
  const std::size_t count = product.operands().size();
  if (std::ranges::none_of(std::span(call.inputs).first(count), &Batched::varies))
    return finish_each(product, call);

  const auto is_of_a = [&](std::size_t i) {
    return i == 0 || (i == 2 && product.form == block_scaled);
  };
  bool shares_b = product_rank(call) == 2;
  for (std::size_t i = 0; i < count; ++i) shares_b = shares_b && (is_of_a(i) || !call.varies(i));
  FusedMatmul batched = product;
  Tensors operands;
  if (shares_b) {
    const std::int64_t rows = product.epilogue.shape[0];
    batched.epilogue.shape[0] *= call.size;
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      operands.push_back(i >= count   ? by_folded_rows(call, i, 2, rows)
                         : is_of_a(i) ? all_rows(call.stacked(i))
                                      : call.inputs[i].tensor);
    }
    return call.run(batched, operands);
  }
  if (product.form == sparse || product.form == packed) return {};
  batched.epilogue.shape = joined({call.size}, product.epilogue.shape);
  operands = call.all_aligned(0, product_rank(call));
  // The product's shape comes from a and b, even if only a scale varies.
  const Tensor& a = operands[0];
  if (!call.varies(0) && !call.varies(1)) {
    operands[0] = broadcast_to(a, joined(sublist(batched.epilogue.shape, 0, -1), {a.shape(-1)}));
  }
  return call.run(batched, operands);
}

Tensors batch_rule(const ExpertMatmul& product, const BatchedCall& call) {
  using enum ExpertMatmul::Input;
  const std::int64_t experts = product.epilogue.shape[0];
  const std::int64_t rows = product.epilogue.shape[1];
  const bool has_own_experts = call.varies(weight);
  if (has_own_experts && product.packed.format != nullptr) return {};
  Tensors operands{fold(call.stacked(x), 0),
                   has_own_experts ? fold(call.stacked(weight), 0) : call.inputs[weight].tensor,
                   has_own_experts ? own_experts(call, ids, experts, product.function())
                                   : fold(call.stacked(ids), 0).contiguous()};
  for (std::size_t i = first_of_epilogue; i < call.inputs.size(); ++i) {
    const Shape shape = call.shape_of(i);
    const bool is_by_expert = shape.size() == 3 && shape[0] > 1;
    if (!is_by_expert || (!has_own_experts && !call.varies(i))) {
      operands.push_back(by_folded_rows(call, i, 3, rows));
    } else if (has_own_experts && shape[1] == 1) {
      operands.push_back(fold(call.stacked(i), 0));
    } else {
      return {};
    }
  }
  ExpertMatmul batched = product;
  batched.epilogue.shape[0] *= has_own_experts ? call.size : 1;
  batched.epilogue.shape[1] *= call.size;
  return call.run(batched, operands);
}

Tensors batch_rule(const ExpertGradient& product, const BatchedCall& call) {
  using enum ExpertGradient::Input;
  ExpertGradient batched = product;
  batched.experts *= call.size;
  return call.run(batched, {fold(call.stacked(x), 0), fold(call.stacked(y), 0),
                            own_experts(call, ids, product.experts, product.function())});
}

Tensors batch_rule(const Convolution& convolution, const BatchedCall& call) {
  using enum Convolution::Axis;
  const Tensor& x = call.inputs[0].tensor;
  const Tensor& weight = call.inputs[1].tensor;
  if (!call.varies(1)) return call.run(convolution, {fold(x, batch), weight});
  // The weight's axes are [groups, out, in].
  if (!call.varies(0))
    return {unfold(call.run(convolution, {x, fold(weight, 1)})[0], channel, call.size)};
  return {unfold(call.run(convolution, {fold(x, group), fold(weight, 0)})[0], group, call.size)};
}

Tensors sum_rule(const Matmul& product, const BatchedCall& call) {
  const Tensor a = call.stacked(0);
  const Tensor b = call.stacked(1);
  return call.run(product, {fold(a, a.ndim() - 2), fold(b, b.ndim() - 3)});
}

Tensors sum_rule(const ExpertGradient& product, const BatchedCall& call) {
  using enum ExpertGradient::Input;
  return call.run(product, {fold(call.stacked(x), 0), fold(call.stacked(y), 0),
                            fold(call.stacked(ids), 0).contiguous()});
}

Tensors sum_rule(const Convolution& convolution, const BatchedCall& call) {
  constexpr int in = Convolution::channel;
  return call.run(convolution, {fold(call.stacked(0), in), fold(call.stacked(1), in)});
}

}  // namespace plait::detail::batching
