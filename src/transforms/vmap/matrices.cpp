// The batching rules of sparse products and factorizations. Against a shared matrix, the examples
// become more columns.

#include <limits>

#include "ops/products/sparse_tiles.hpp"
#include "plait/index.hpp"
#include "plait/manipulation.hpp"
#include "plait/operators.hpp"
#include "transforms/vmap/rules.hpp"

namespace plait::detail::batching {
namespace {

/// Runs a primitive whose input `dense`, a vector or a matrix, is the only one that varies.
Tensors with_more_columns(const Primitive& primitive, const BatchedCall& call, std::size_t dense) {
  Tensors operands;
  for (const Batched& input : call.inputs) operands.push_back(input.tensor);
  Tensor& x = operands[dense];
  x = fold(x.ndim() == 2 ? expand_dims(x, -1) : x, 1);
  return {unfold(call.run(primitive, operands)[0], 1, call.size)};
}

bool varies_alone(const BatchedCall& call, std::size_t input) {
  return call.varies(input) && std::ranges::count(call.inputs, true, &Batched::varies) == 1;
}

/// The examples' indices one after another, each example's moved on by `step` from the last's.
Tensor joined_indices(const Tensor& stacked, std::int64_t step, DType dtype) {
  const Tensor firsts = arange(stacked.shape(0), {dtype, stacked.device()}) * step;
  return (stacked + expand_dims(firsts, 1)).flatten();
}

/// `dtype`, or `int64` if that is needed for `size` examples of up to `most` indices.
DType index_type_for(DType dtype, std::int64_t size, std::int64_t most) {
  return size * most < std::numeric_limits<std::int32_t>::max() ? dtype : int64;
}

}  // namespace

// The examples' own matrices are the blocks of one block-diagonal matrix.
Tensors batch_rule(const SparseMatmul& product, const BatchedCall& call) {
  using enum SparseMatmul::Input;
  if (varies_alone(call, x)) return with_more_columns(product, call, x);
  const std::int64_t entries = call.shape_of(indices)[0];
  const std::int64_t columns = call.shape_of(x)[0];
  const Tensor own_starts = call.stacked(starts);
  const DType dtype = index_type_for(own_starts.dtype(), call.size,
                                     std::max({entries, columns, own_starts.shape(1)}));
  const Tensor all_starts =
      concat({zeros({1}, {dtype, own_starts.device()}),
              joined_indices(own_starts[{slice(), slice(1)}], entries, dtype)});
  Tensors operands{fold(call.stacked(values), 0), fold(call.stacked(x), 0), all_starts,
                   joined_indices(call.stacked(indices), columns, dtype),
                   tile_rows_of(all_starts, call.size * entries)};
  if (call.inputs.size() > order)
    operands.push_back(joined_indices(call.stacked(order), call.shape_of(values)[0], dtype));
  return call.run(product, operands);
}

Tensors batch_rule(const SampledMatmul& product, const BatchedCall& call) {
  using enum SampledMatmul::Input;
  const DType dtype = index_type_for(call.inputs[rows_of_a].tensor.dtype(), call.size,
                                     std::max(call.shape_of(a)[0], call.shape_of(b)[0]));
  const auto dense = [&](std::size_t i) {
    return call.varies(i) ? fold(call.stacked(i), 0) : call.inputs[i].tensor;
  };
  const auto rows = [&](std::size_t i, std::size_t of) {
    return joined_indices(call.stacked(i), call.varies(of) ? call.shape_of(of)[0] : 0, dtype);
  };
  return call.run(product, {dense(a), dense(b), rows(rows_of_a, a), rows(rows_of_b, b)});
}

Tensors batch_rule(const SparseSolve& solve, const BatchedCall& call) {
  return varies_alone(call, SparseSolve::b) ? with_more_columns(solve, call, SparseSolve::b)
                                            : Tensors();
}

Tensors batch_rule(const Factorization& factorization, const BatchedCall& call) {
  const bool is_solve = factorization.method == Factorization::Method::solve_triangular;
  const int rank = static_cast<int>(call.shape_of(0).size());
  if (is_solve && !call.varies(1)) {
    const Tensors wide{fold(call.stacked(0), rank - 1).contiguous(), call.inputs[1].tensor};
    if (is_supported(factorization, wide)) {
      const Tensors solved = call.run(factorization, wide);
      return {unfold(solved[0], rank - 1, call.size),
              broadcast_to(solved[1], joined({call.size}, solved[1].shape()))};
    }
  }
  Tensors operands;
  while (operands.size() < call.inputs.size()) operands.push_back(call.stacked(operands.size()));
  if (is_solve) {
    // An example may have one matrix for all its systems.
    const Shape stack = sublist(operands[0].shape(), 0, -2);
    operands[1] = broadcast_to(call.aligned(1, rank), joined(stack, sublist(call.shape_of(1), -2)));
  }
  for (Tensor& x : operands) x = x.contiguous();
  return is_supported(factorization, operands) ? call.run(factorization, operands) : Tensors();
}

}  // namespace plait::detail::batching
