// Choosing a primitive's batching rule, and what the rules share.

#include "transforms/vmap/batching.hpp"

#include <utility>

#include "ops/kit/map_call.hpp"
#include "plait/index.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "transforms/vmap/rules.hpp"

namespace plait::detail {

Shape BatchedCall::shape_of(std::size_t input) const {
  return sublist(inputs[input].tensor.shape(), varies(input) ? 1 : 0);
}

bool BatchedCall::any_varies(std::size_t first) const {
  return std::ranges::any_of(std::span(inputs).subspan(first), &Batched::varies);
}

Tensor BatchedCall::stacked(std::size_t input) const {
  const Tensor& x = inputs[input].tensor;
  return varies(input) ? x : broadcast_to(x, joined({size}, x.shape()));
}

Tensor BatchedCall::aligned(std::size_t input, std::size_t rank) const {
  const Tensor& x = inputs[input].tensor;
  if (!varies(input) || std::cmp_equal(x.ndim(), rank + 1)) return x;
  return expand_dims(x, sublist(iota(static_cast<std::int64_t>(rank) + 2 - x.ndim()), 1));
}

Tensors BatchedCall::all_aligned(std::size_t first, std::size_t rank) const {
  Tensors all;
  for (std::size_t i = first; i < inputs.size(); ++i) all.push_back(aligned(i, rank));
  return all;
}

Tensor BatchedCall::summed(std::size_t input) const {
  const Tensor& x = inputs[input].tensor;
  if (varies(input)) return batching::sum_of_examples(x);
  return broadcast_to(batching::without_repeats(x) * size, x.shape());
}

Tensors BatchedCall::run(const Primitive& primitive, const Tensors& operands) const {
  Tensors results(outputs.size());
  dispatch(primitive, no_rules, inputs_of(operands), results);
  return results;
}

Tensors BatchedCall::run_in_place(const Primitive& primitive, const Tensors& operands) const {
  if (destinations.empty()) return run(primitive, operands);
  dispatch_into(primitive, inputs_of(operands), destinations);
  return destinations;
}

namespace batching {

Tensor without_repeats(const Tensor& x) {
  Array array = array_of(x);
  for (int axis = 0; axis < array.rank(); ++axis) {
    if (array.strides[axis] == 0 && array.shape[axis] > 1) array.shape[axis] = 1;
  }
  return tensor_of(std::move(array));
}

Tensor fold(const Tensor& x, int axis, Order order) {
  const Tensor beside = moveaxis(x, 0, order == Order::outer ? axis : axis + 1);
  const Shape& whole = beside.shape();
  Tensor distinct = without_repeats(beside);
  if (distinct.shape(axis) * distinct.shape(axis + 1) != 1) {
    Shape kept = distinct.shape();
    kept[axis] = whole[axis];
    kept[axis + 1] = whole[axis + 1];
    distinct = broadcast_to(distinct, kept);
  }
  Shape folded = sublist(x.shape(), 1);
  folded[axis] *= x.shape(0);
  return broadcast_to(distinct.flatten(axis, axis + 1), folded);
}

Tensor unfold(const Tensor& x, int axis, std::int64_t size, Order order) {
  const std::int64_t own = x.shape(axis) / size;
  const Shape parts = order == Order::outer ? Shape{size, own} : Shape{own, size};
  const Shape shape =
      joined(joined(sublist(x.shape(), 0, axis), parts), sublist(x.shape(), axis + 1));
  return moveaxis(x.reshape(shape), order == Order::outer ? axis : axis + 1, 0);
}

Tensor sum_of_examples(const Tensor& x) { return sum_to_shape(x, sublist(x.shape(), 1)); }

}  // namespace batching

namespace {

using batching::batch_rule;
using batching::sum_rule;

Tensors all_shared(const BatchedCall& call) {
  Tensors operands;
  for (const Batched& input : call.inputs) operands.push_back(input.tensor);
  return operands;
}

/// What `rule` gives for the primitive as the one of these types that it is, or else nothing.
template <class... Types>
Tensors first_rule(const Primitive& primitive, const auto& rule) {
  Tensors outputs;
  (void)((typeid(primitive) == typeid(Types) &&
          (outputs = rule(static_cast<const Types&>(primitive)), true)) ||
         ...);
  return outputs;
}

Tensors by_rule(const Primitive& primitive, const BatchedCall& call) {
  if (const auto* own = primitive.as<Batchable>()) return own->batch(call);
  return first_rule<MapEach, Reduce, RowMap, Gather, Scatter, Overwrite, Concat, Transfer, Scan,
                    Sort, FindExtreme, Search, Fourier, Routine, Matmul, SemiringMatmul,
                    FusedMatmul, ExpertMatmul, ExpertGradient, UnpackWeight, Convolution,
                    SparseMatmul, SampledMatmul, SparseSolve, Factorization, Attention,
                    AttentionGradient>(primitive,
                                       [&](const auto& known) { return batch_rule(known, call); });
}

/// For a user's kernel, and for operands that no kernel takes more than one of.
Tensors one_by_one(const Primitive& primitive, const BatchedCall& call) {
  std::vector<Tensors> parts(call.outputs.size());
  for (std::int64_t example = 0; example < call.size; ++example) {
    Tensors operands;
    for (const auto& [x, varies] : call.inputs) operands.push_back(varies ? x[example] : x);
    const Tensors outputs = call.run(primitive, operands);
    for (std::size_t i = 0; i < parts.size(); ++i) parts[i].push_back(outputs[i]);
  }
  Tensors outputs;
  for (const Tensors& part : parts) outputs.push_back(stack(part));
  return outputs;
}

}  // namespace

Tensors batch(const Primitive& primitive, const BatchedCall& call) {
  if (const auto* map = primitive.as<Map>()) return batch_rule(*map, call);
  if (!call.any_varies()) {
    Tensors outputs = call.run(primitive, all_shared(call));
    for (Tensor& x : outputs) x = broadcast_to(x, joined({call.size}, x.shape()));
    return outputs;
  }
  Tensors outputs = by_rule(primitive, call);
  return outputs.empty() ? one_by_one(primitive, call) : outputs;
}

Flags summable_inputs(const Primitive& primitive, const Flags& varies) {
  Flags summable(varies.size(), false);
  const auto count = std::ranges::count(varies, true);
  if (count == 0) return summable;
  if (const auto* map = primitive.as<Map>())
    return batching::is_linear(*map->program, varies) ? varies : summable;
  if (const auto* reduce = primitive.as<Reduce>()) {
    const bool passes =
        reduce->combine == Combine::add && batching::is_linear(*reduce->prologue.program, varies);
    return passes ? varies : summable;
  }
  if (primitive.as<Overwrite>() != nullptr || primitive.as<Concat>() != nullptr) summable.flip();
  const bool is_product =
      primitive.as<Matmul>() != nullptr || primitive.as<Convolution>() != nullptr;
  if (count == 1 && (is_product || (primitive.as<Gather>() != nullptr && varies[0]))) return varies;
  if (const auto* scatter = primitive.as<Scatter>();
      scatter != nullptr && scatter->combine == Combine::add)
    summable[0] = true;
  return summable;
}

Tensors batch_and_sum(const Primitive& primitive, const BatchedCall& call, const Flags& summable) {
  const bool takes_sums = std::ranges::count(summable, true) > 0;
  if (const auto* scatter = primitive.as<Scatter>(); scatter != nullptr && takes_sums)
    return sum_rule(*scatter, call);
  if (takes_sums) return call.run(primitive, all_shared(call));
  BatchedCall terms = call;
  terms.destinations.clear();
  Tensors outputs;
  if (!call.any_varies()) {
    outputs = call.run(primitive, all_shared(call));
    for (Tensor& x : outputs) x = x * call.size;
    return outputs;
  }
  outputs = first_rule<Map, Reduce, Matmul, ExpertGradient, Convolution>(
      primitive, [&](const auto& known) { return sum_rule(known, terms); });
  if (!outputs.empty()) return outputs;
  outputs = batch(primitive, terms);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    outputs[i] =
        batching::sum_of_examples(outputs[i].reshape(joined({call.size}, call.outputs[i].shape)));
  return outputs;
}

}  // namespace plait::detail
